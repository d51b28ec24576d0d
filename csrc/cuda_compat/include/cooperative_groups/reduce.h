// cooperative_groups::reduce.
#pragma once
#pragma GCC system_header

#include <cuda_compat/groups.h>
#include <cuda_compat/operators.h>

namespace cooperative_groups {

template <class T, class Operator>
__device__ inline auto reduce(const coalesced_group& group, T value, Operator&& op) {
  std::decay_t<decltype(op(value, value))> start = value;
  return cuda_compat::reduce(cuda_compat::members_of(group), start, op);
}

// The order of the operations is CUDA's, so that a sum of floats is rounded in the same way.
template <unsigned Size, class Parent, class T, class Operator>
__device__ inline auto reduce(const thread_block_tile<Size, Parent>&, T value, Operator&& op) {
  static_assert(Size <= 32, "tiles of more than one warp need a port");
  std::decay_t<decltype(op(value, value))> result = value;
  for (unsigned distance = Size / 2; distance; distance /= 2) {
    result = op(result, cuda_compat::read_lane(result, cuda_compat::lane() ^ distance));
  }
  return result;
}

}  // namespace cooperative_groups
