// The shape of HIP's cooperative groups. As there, a coalesced group is a mask of the wavefront.
#pragma once

#include <hip/hip_runtime.h>

namespace cooperative_groups {

struct thread_block {
  unsigned size() const { return 96; }
  unsigned thread_rank() const { return threadIdx.x; }
  void sync() const { __syncthreads(); }
};

template <unsigned Size, class Parent>
struct thread_block_tile {
  unsigned size() const { return Size; }
  unsigned thread_rank() const { return threadIdx.x % Size; }
  template <class T> T shfl(T value, int rank) const { return __shfl(value, rank, Size); }
  template <class T> T shfl_up(T value, unsigned by) const { return __shfl_up(value, by, Size); }
  template <class T> T shfl_down(T value, unsigned by) const { return __shfl_down(value, by, Size); }
  template <class T> T shfl_xor(T value, unsigned mask) const { return __shfl_xor(value, mask, Size); }
};

class coalesced_group {
 protected:
  explicit coalesced_group(unsigned long long mask) : coalesced_info{mask} {}
  struct { unsigned long long member_mask; } coalesced_info;

 public:
  unsigned size() const { return __builtin_popcountll(coalesced_info.member_mask); }
  unsigned thread_rank() const {
    return __builtin_popcountll(coalesced_info.member_mask & ((1ull << __lane_id()) - 1));
  }
};

inline thread_block this_thread_block() { return {}; }

template <unsigned Size>
thread_block_tile<Size, thread_block> tiled_partition(const thread_block&) { return {}; }

}  // namespace cooperative_groups
