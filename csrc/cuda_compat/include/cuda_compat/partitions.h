// cooperative_groups::labeled_partition, and binary_partition where HIP has none.
#pragma once
#pragma GCC system_header

#include <cuda_compat/groups.h>

namespace cooperative_groups {

template <class Parent, class Label>
__device__ inline coalesced_group labeled_partition(const Parent& parent, Label label) {
  return cuda_compat::Group(cuda_compat::match(cuda_compat::members_of(parent), label));
}

// HIP's own overloads are more specialized.
template <class Parent>
__device__ inline coalesced_group binary_partition(const Parent& parent, bool predicate) {
  return cooperative_groups::labeled_partition(parent, predicate);
}

}  // namespace cooperative_groups
