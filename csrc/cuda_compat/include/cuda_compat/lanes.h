// CUDA's warp of 32 lanes, on a wavefront of 32 or 64.
//
// A wavefront of 64 is treated as two warps. Lane numbers and masks are relative to the calling
// thread's own warp, and no value crosses between the two. Only __lane_id, __ballot and the
// __shfl of an int are taken from HIP, since every version has them.
#pragma once
#pragma GCC system_header

#include <hip/hip_runtime.h>

#include <type_traits>

// The launcher defines HIPBUILD_REFUSE_* for a file whose meaning it cannot show to be kept. The
// compile then fails only if a kernel really reaches the function in question.
extern "C" {
__device__ __attribute__((error("this file mixes warps of 32 lanes with wavefronts of 64")))
void hipbuild_refuses_warps();
__device__ __attribute__((error("this file assumes another wavefront size than its target's")))
void hipbuild_refuses_wavefronts();
}

namespace cuda_compat {

__device__ inline void uses_warp() {
#ifdef HIPBUILD_REFUSE_WARPS
  hipbuild_refuses_warps();
#endif
}

__device__ inline void uses_wavefront() {
#ifdef HIPBUILD_REFUSE_WAVEFRONTS
  hipbuild_refuses_wavefronts();
#endif
}

// The position of this warp in its wavefront: 0 or 32.
__device__ inline unsigned first_lane() {
  uses_warp();
  return __lane_id() & 32;
}

__device__ inline unsigned lane() { return __lane_id() - first_lane(); }

__device__ inline unsigned ballot(bool predicate) {
  return static_cast<unsigned>(__ballot(predicate) >> first_lane());
}

// Apply `move` to each 32-bit word of a value of any type.
template <class T, class Move>
__device__ inline T move_words(T value, Move move) {
  // As threadIdx.x is in HIP 5. Each lane would convert it to its own number afterwards.
  static_assert(!std::is_empty<T>::value, "convert this value to a number before shuffling it");
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (int& word : words) word = move(word);
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

template <class T>
__device__ inline T read_lane(T value, unsigned source) {
  const int in_wavefront = first_lane() + source;
  return move_words(value, [=](int word) { return __shfl(word, in_wavefront); });
}

// The lanes among `members` whose value has the same bits as this lane's.
template <class T>
__device__ inline unsigned match(unsigned members, T value) {
  static_assert(sizeof(T) <= 8 && !std::is_empty<T>::value, "CUDA matches numbers of up to 64 bits");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  unsigned same = 0;
  // Each round removes the lanes that have the value of the first remaining one.
  for (unsigned remaining = members & ballot(true); remaining;) {
    const unsigned first = __builtin_ctz(remaining);
    const bool is_same = read_lane(bits, first) == bits;
    const unsigned found = ballot(is_same) & remaining;
    if (is_same) same = found;
    remaining &= ~found;
  }
  return same;
}

// How many of `members` come before this lane.
__device__ inline unsigned rank_in(unsigned members) {
  return __builtin_popcount(members & ((1u << lane()) - 1));
}

// The lane that has `rank` among `members`.
__device__ inline unsigned lane_of_rank(unsigned members, unsigned rank) {
  unsigned found = 0;
  for (unsigned step = 16; step; step /= 2) {
    const unsigned before = __builtin_popcount(members & ((1u << (found + step)) - 1));
    if (before <= rank) found += step;
  }
  return found;
}

template <class T, class Operator>
__device__ inline T inclusive_scan(unsigned members, T value, Operator&& op) {
  const unsigned rank = rank_in(members), size = __builtin_popcount(members);
  for (unsigned distance = 1; distance < size; distance *= 2) {
    const bool has_source = rank >= distance;
    const T earlier = read_lane(value, lane_of_rank(members, has_source ? rank - distance : rank));
    if (has_source) value = op(value, earlier);
  }
  return value;
}

template <class T>
__device__ inline T read_last(unsigned members, T value) {
  return read_lane(value, 31 - __builtin_clz(members));
}

template <class T, class Operator>
__device__ inline T reduce(unsigned members, T value, Operator&& op) {
  return read_last(members, cuda_compat::inclusive_scan(members, value, op));
}

}  // namespace cuda_compat
