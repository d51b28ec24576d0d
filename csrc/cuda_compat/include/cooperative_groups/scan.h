// cooperative_groups::inclusive_scan and exclusive_scan.
#pragma once
#pragma GCC system_header

#include <cuda_compat/groups.h>
#include <cuda_compat/operators.h>

namespace cooperative_groups {

template <class Group, class T, class Operator = plus<T>>
__device__ inline auto inclusive_scan(const Group& group, T value, Operator op = {}) {
  std::decay_t<decltype(op(value, value))> start = value;
  return cuda_compat::inclusive_scan(cuda_compat::members_of(group), start, op);
}

// The first thread gets a value-initialized result, whatever the operator.
template <class Group, class T, class Operator = plus<T>>
__device__ inline auto exclusive_scan(const Group& group, T value, Operator op = {}) {
  const unsigned members = cuda_compat::members_of(group), rank = cuda_compat::rank_in(members);
  auto scanned = cooperative_groups::inclusive_scan(group, value, op);
  scanned = cuda_compat::read_lane(scanned, cuda_compat::lane_of_rank(members, rank ? rank - 1 : 0));
  return rank ? scanned : decltype(scanned){};
}

}  // namespace cooperative_groups
