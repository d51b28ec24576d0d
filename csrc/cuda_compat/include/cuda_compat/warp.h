// CUDA's warp functions with masks of 32 bits.
//
// Names are in parentheses so that a project's macros of the same names do not expand here.
#pragma once
#pragma GCC system_header

#include <cuda_compat/lanes.h>

namespace cuda_compat {

template <class Mask>
using if_mask = std::enable_if_t<sizeof(Mask) <= 4 && std::is_convertible<Mask, unsigned>::value, int>;

// The lanes that differ only in these bits form one segment of a shuffle.
__device__ inline unsigned segment_bits(int width) {
  if (width < 1 || width > 32 || (width & (width - 1))) __builtin_trap();  // Undefined in CUDA.
  return width - 1;
}

// The lanes of a mask, without those that have exited.
__device__ inline unsigned present(unsigned mask) { return mask & ballot(true); }

}  // namespace cuda_compat

// HIP's templates accept a mask of any type, and then assert that it has 64 bits. The enable_if
// attribute is the last tie-breaker of overload resolution. With it these functions win over HIP's,
// but lose to a project's own overloads, which are more specialized.
#define HIPBUILD_PREFERRED __attribute__((enable_if(true, ""))) __device__ inline
#define HIPBUILD_MASKED template <class Mask, cuda_compat::if_mask<Mask> = 0> HIPBUILD_PREFERRED
#define HIPBUILD_MASKED_T \
  template <class Mask, class T, cuda_compat::if_mask<Mask> = 0> HIPBUILD_PREFERRED

// As in PTX, only the low five bits of a lane, a distance or a lane mask count.
HIPBUILD_MASKED_T T (__shfl_sync)(Mask, T value, int source, int width = 32) {
  const unsigned bits = cuda_compat::segment_bits(width);
  return cuda_compat::read_lane(value, (cuda_compat::lane() & ~bits) | (source & bits));
}

HIPBUILD_MASKED_T T (__shfl_up_sync)(Mask, T value, unsigned distance, int width = 32) {
  const unsigned self = cuda_compat::lane(), bits = cuda_compat::segment_bits(width);
  distance &= 31;
  return cuda_compat::read_lane(value, (self & bits) >= distance ? self - distance : self);
}

HIPBUILD_MASKED_T T (__shfl_down_sync)(Mask, T value, unsigned distance, int width = 32) {
  const unsigned self = cuda_compat::lane(), last = self | cuda_compat::segment_bits(width);
  const unsigned source = self + (distance & 31);
  return cuda_compat::read_lane(value, source <= last ? source : self);
}

HIPBUILD_MASKED_T T (__shfl_xor_sync)(Mask, T value, int lane_mask, int width = 32) {
  const unsigned self = cuda_compat::lane(), last = self | cuda_compat::segment_bits(width);
  const unsigned source = self ^ (lane_mask & 31);
  return cuda_compat::read_lane(value, source <= last ? source : self);
}

HIPBUILD_MASKED unsigned (__ballot_sync)(Mask mask, int predicate) {
  return cuda_compat::ballot(predicate) & mask;
}

HIPBUILD_MASKED int (__any_sync)(Mask mask, int predicate) {
  return (cuda_compat::ballot(predicate) & mask) != 0;
}

HIPBUILD_MASKED int (__all_sync)(Mask mask, int predicate) {
  return (cuda_compat::ballot(!predicate) & mask) == 0;
}

HIPBUILD_MASKED int (__uni_sync)(Mask mask, int predicate) {
  const unsigned agreeing = cuda_compat::ballot(predicate) & mask;
  const unsigned present = cuda_compat::present(mask);
  return agreeing == 0 || agreeing == present;
}

HIPBUILD_MASKED void (__syncwarp)(Mask) {
  cuda_compat::uses_warp();
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

HIPBUILD_MASKED_T unsigned (__match_any_sync)(Mask mask, T value) {
  return cuda_compat::match(mask, value);
}

HIPBUILD_MASKED_T unsigned (__match_all_sync)(Mask mask, T value, int* predicate) {
  const unsigned present = cuda_compat::present(mask);
  *predicate = cuda_compat::match(mask, value) == present;
  return *predicate ? present : 0;
}

#define HIPBUILD_REDUCE(name, T, expression)                                                  \
  HIPBUILD_MASKED T (name)(Mask mask, T value) {                                              \
    return cuda_compat::reduce(cuda_compat::present(mask), value,                             \
                               [](T a, T b) -> T { return expression; });                     \
  }
HIPBUILD_REDUCE(__reduce_add_sync, int, unsigned(a) + unsigned(b))
HIPBUILD_REDUCE(__reduce_add_sync, unsigned, a + b)
HIPBUILD_REDUCE(__reduce_min_sync, int, a < b ? a : b)
HIPBUILD_REDUCE(__reduce_min_sync, unsigned, a < b ? a : b)
HIPBUILD_REDUCE(__reduce_max_sync, int, a < b ? b : a)
HIPBUILD_REDUCE(__reduce_max_sync, unsigned, a < b ? b : a)
HIPBUILD_REDUCE(__reduce_and_sync, unsigned, a & b)
HIPBUILD_REDUCE(__reduce_or_sync, unsigned, a | b)
HIPBUILD_REDUCE(__reduce_xor_sync, unsigned, a ^ b)
// HIP has these for int too, and they would be the better match.
HIPBUILD_REDUCE(__reduce_and_sync, int, a & b)
HIPBUILD_REDUCE(__reduce_or_sync, int, a | b)
HIPBUILD_REDUCE(__reduce_xor_sync, int, a ^ b)
