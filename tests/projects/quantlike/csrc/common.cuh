// The wavefront size that the kernels are compiled for.
//
// The recipe's patches have no context, and add their lines at a fixed line
// number. So the choice below has to end where it ends in bitsandbytes:
//
//   version   last line of the choice
//   0.50.1    41
//   0.50.0    33
//
// The tests make the file of 0.50.0 by dropping the first eight lines.
// A patch whose lines land too early is caught: either the choice undoes them,
// or they fall into a branch that is not taken. One whose lines land too late
// is caught as well, since the constant at the end has been set by then.
#pragma once

#ifdef __HIP__
#define BNB_HIP 1
#else
#define BNB_HIP 0
#endif

// These four are all that it knows to have a wavefront of 64. The other gfx9
// parts, such as gfx906, and the gfx8 parts have one too, and get 32.
// So does the host pass, which is harmless: the host asks the device.
#if defined(__gfx908__) || defined(__gfx90a__)
#define IS_CDNA 1
#elif defined(__gfx942__) || defined(__gfx950__)
#define IS_CDNA 1
#else
#define IS_CDNA 0
#endif

#if !BNB_HIP
#define BNB_WARP_SIZE 32
#else
#if IS_CDNA
#define BNB_WARP_SIZE 64
#else
#define BNB_WARP_SIZE 32
#endif
#endif
constexpr int wavefront = BNB_WARP_SIZE;
