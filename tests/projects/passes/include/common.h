// In place of HIP's headers, which take most of a small file's compile time.
#pragma once
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void* = 0);

#ifndef OFFSET
#define OFFSET 0
#endif
template <class T> static __global__ void place(T* x) {
  // Machine code contains the distance to .rodata. Without the alignment, that would depend on
  // the length of clang's unit ID, a hash of the build directory with no leading zeros.
  alignas(4096) static const char file[] = __FILE__;
  *x = file[*x] + OFFSET;
}
