// Let device code call std::array::at and the like, as nvcc does. An index out of range traps.
// These overloads must be declared before the libstdc++ templates that call them.
#pragma once
#pragma GCC system_header

#include_next <bits/functexcept.h>

#ifdef __HIP_DEVICE_COMPILE__
namespace std {
template <class... Arguments>
[[noreturn]] __attribute__((device)) void __throw_out_of_range_fmt(const char*, Arguments...) {
  __builtin_trap();
}
}  // namespace std
#endif
