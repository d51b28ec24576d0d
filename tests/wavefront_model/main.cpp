// Run the probe's CUDA questions through the compatibility layer, on a CPU model of a wavefront.
// Usage: model LANES. It prints the answers in the format of cuda_answers.inc.
//
// Each lane is a coroutine that runs until it needs the other lanes. The lanes that wait at the
// earliest place in the program then execute that operation together, and the others are inactive.
// That is how a GPU diverges and reconverges. A place is a call stack, so compile this with -O0.
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct __half { unsigned short bits; };
struct __half2 { __half x, y; };
struct __hip_bfloat16 { unsigned short bits; };
struct __hip_bfloat162 { __hip_bfloat16 x, y; };
using Bfloat16 = __hip_bfloat16;
using Bfloat162 = __hip_bfloat162;
namespace c10 { struct Half { unsigned short bits; }; }

// Add two positive 16-bit floats, whose mantissa is `shift` bits shorter than a float's.
unsigned short add_as_floats(unsigned a, unsigned b, int shift) {
  union { unsigned bits; float value; } sum{a << shift}, other{b << shift};
  sum.value += other.value;
  return (sum.bits + (1 << (shift - 1)) - 1 + (sum.bits >> shift & 1)) >> shift;  // Ties to even.
}
__half __hadd(__half a, __half b) { return {add_as_floats(a.bits, b.bits, 13)}; }
Bfloat16 __hadd(Bfloat16 a, Bfloat16 b) { return {add_as_floats(a.bits, b.bits, 16)}; }
template <class Pair>
Pair __hadd2(Pair a, Pair b) { return {__hadd(a.x, b.x), __hadd(a.y, b.y)}; }

#include <cuda_compat/half_shuffles.h>

#include "cuda_with_layer.h"

using namespace cuda_questions;

Index threadIdx;
int warpSize;

namespace {

struct Lane {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 16);
  std::vector<void*> place;
  enum { running, in_wavefront, at_barrier, exited } state = running;
  int value, source;
  int shuffled;
  unsigned long long votes;
};

Lane lanes[threads];
ucontext_t scheduler;
unsigned checksums[count], scratch[threads];
void** outermost_frame[threads];

Lane& wait(decltype(Lane::state) state, int value, int source) {
  Lane& lane = lanes[threadIdx.x];
  lane.state = state, lane.value = value, lane.source = source;
  lane.place.clear();
  auto frame = static_cast<void**>(__builtin_frame_address(0));
  for (; frame != outermost_frame[threadIdx.x]; frame = static_cast<void**>(frame[0])) {
    lane.place.insert(lane.place.begin(), frame[1]);
  }
  swapcontext(&lane.context, &scheduler);
  return lane;
}

// CUDA has no such shuffles any more. They must do to a c10::Half what HIP's do to an int.
void check_plain_shuffles() {
  const c10::Half half{static_cast<unsigned short>(threadIdx.x)};
  const int word = half.bits;
  int differences = __shfl(half, 21).bits != __shfl(word, 21);
  differences += __shfl_up(half, 3).bits != __shfl_up(word, 3);
  differences += __shfl_down(half, 3, 16).bits != __shfl_down(word, 3, 16);
  differences += __shfl_xor(half, 9).bits != __shfl_xor(word, 9);
  if (differences) std::exit(1);
}

void run_lane() {
  outermost_frame[threadIdx.x] = static_cast<void**>(__builtin_frame_address(0));
  cuda_questions_kernel(checksums, scratch);
  check_plain_shuffles();
  lanes[threadIdx.x].state = Lane::exited;
}

void execute_earliest_operation(Lane* wavefront, int size) {
  std::vector<int> active;
  for (int i = 0; i < size; ++i) {
    if (wavefront[i].state != Lane::in_wavefront) continue;
    if (!active.empty() && wavefront[i].place < wavefront[active[0]].place) active.clear();
    if (active.empty() || wavefront[i].place == wavefront[active[0]].place) active.push_back(i);
  }
  unsigned long long votes = 0;
  for (int i : active) votes |= static_cast<unsigned long long>(wavefront[i].value != 0) << i;
  for (int i : active) {
    Lane& lane = wavefront[i];
    const bool is_active = std::count(active.begin(), active.end(), lane.source);
    lane.shuffled = is_active ? wavefront[lane.source].value : 0;  // As ds_bpermute does.
    lane.votes = votes;
    lane.state = Lane::running;
  }
}

bool every_lane_is(decltype(Lane::state) state) {
  return std::all_of(lanes, lanes + threads, [=](Lane& lane) { return lane.state == state; });
}

}  // namespace

unsigned long long __ballot(int predicate) { return wait(Lane::in_wavefront, predicate, 0).votes; }

int __shfl(int value, int source, int width) {
  const int lane = (source & (width - 1)) + (__lane_id() & ~(width - 1));
  return wait(Lane::in_wavefront, value, lane).shuffled;
}

void __syncthreads() { wait(Lane::at_barrier, 0, 0); }

int main(int, char** arguments) {
  warpSize = std::atoi(arguments[1]);
  for (Lane& lane : lanes) {
    getcontext(&lane.context);
    lane.context.uc_stack = {lane.stack.data(), 0, lane.stack.size()};
    lane.context.uc_link = &scheduler;
    makecontext(&lane.context, run_lane, 0);
  }
  while (!every_lane_is(Lane::exited)) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      if (lanes[threadIdx.x].state == Lane::running) swapcontext(&scheduler, &lanes[threadIdx.x].context);
    }
    for (int first = 0; first < threads; first += warpSize) {
      execute_earliest_operation(lanes + first, std::min<int>(warpSize, threads - first));
    }
    if (every_lane_is(Lane::at_barrier)) {
      for (Lane& lane : lanes) lane.state = Lane::running;
    }
  }
#define ANSWER(name, checksum) std::printf("ANSWER(%s, 0x%08xu)\n", #name, checksums[name]);
#include "cuda_answers.inc"
}
