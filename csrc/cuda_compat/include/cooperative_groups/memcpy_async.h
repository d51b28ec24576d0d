// cooperative_groups::memcpy_async and wait. The copy is synchronous, as on NVIDIA's older GPUs.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime.h>
#include <hip/hip_cooperative_groups.h>

namespace cooperative_groups {

template <class Group, class T>
__device__ inline void memcpy_async(const Group& group, T* to, const T* from, size_t bytes) {
  for (size_t i = group.thread_rank(); i < bytes; i += group.size()) {
    reinterpret_cast<char*>(to)[i] = reinterpret_cast<const char*>(from)[i];
  }
}

template <class Group, class T>
__device__ inline void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  cooperative_groups::memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}

template <class Group>
__device__ inline void wait(const Group& group) { group.sync(); }

template <unsigned Stages, class Group>
__device__ inline void wait_prior(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
