// Convert between HIP's cooperative groups and the lanes of a warp of 32.
#pragma once
#pragma GCC system_header

#include <cuda_compat/lanes.h>
#include <hip/hip_cooperative_groups.h>

namespace cuda_compat {

// The constructor and the mask of a coalesced_group are protected.
struct Group : cooperative_groups::coalesced_group {
  __device__ explicit Group(unsigned members)
      : coalesced_group(static_cast<unsigned long long>(members) << first_lane()) {}
  __device__ explicit Group(const coalesced_group& group) : coalesced_group(group) {}

  __device__ unsigned members() const {
    const unsigned long long wavefront = coalesced_info.member_mask;
    const unsigned warp = wavefront >> first_lane();
    // Only a group that HIP made can span both warps of a wavefront.
    if (__builtin_popcount(warp) != __builtin_popcountll(wavefront)) __builtin_trap();
    return warp;
  }
};

__device__ inline unsigned members_of(const cooperative_groups::coalesced_group& group) {
  return Group(group).members();
}

template <unsigned Size, class Parent>
__device__ inline unsigned members_of(const cooperative_groups::thread_block_tile<Size, Parent>&) {
  static_assert(Size <= 32, "tiles of more than one warp need a port");
  return (~0u >> (32 - Size) << (lane() & ~(Size - 1))) & ballot(true);
}

}  // namespace cuda_compat

namespace cooperative_groups {
template <class = void>
__device__ inline coalesced_group coalesced_threads_of_warp() {
  return cuda_compat::Group(cuda_compat::ballot(true));
}
}  // namespace cooperative_groups

// HIP's spans the wavefront. A file that includes this header does not compile without the layer.
#define coalesced_threads coalesced_threads_of_warp
