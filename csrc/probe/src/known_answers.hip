#include <hip/hip_runtime.h>

#include "device.h"

namespace probe {
namespace {

constexpr int block_size = 256;
constexpr int blocks = 8;
constexpr int threads = blocks * block_size;

__global__ void saxpy_kernel(float a, const float* x, float* y, std::size_t count) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) {
    y[i] += a * x[i];
  }
}

// Each thread reads what a thread of another wavefront wrote.
__global__ void reverse_kernel(int* values) {
  __shared__ int tile[block_size];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = values[i];
  __syncthreads();
  values[i] = tile[block_size - 1 - threadIdx.x];
}

// Every lane ends with the sum of its wavefront.
__global__ void wavefront_sum_kernel(int* values) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  int sum = values[i];
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor(sum, distance);
  }
  values[i] = sum;
}

}  // namespace

std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y, int device) {
  if (x.size() != y.size()) {
    throw std::invalid_argument("x and y differ in length");
  }
  check(hipSetDevice(device), "hipSetDevice");
  if (y.empty()) {
    return y;
  }
  const OnDevice device_x(x), device_y(y);
  const unsigned grid = (y.size() + block_size - 1) / block_size;
  saxpy_kernel<<<grid, block_size>>>(a, device_x.get(), device_y.get(), y.size());
  check(hipGetLastError(), "the arithmetic kernel");
  return device_y.to_host();
}

void check_arithmetic(int device) {
  const float a = 2.5f;
  // Not a multiple of the block size, so that the last block is partly idle.
  const auto x = sample<float>(threads - 3, 1), y = sample<float>(threads - 3, 2);
  auto expected = y;
  for (std::size_t i = 0; i < y.size(); ++i) {
    expected[i] += a * x[i];
  }
  expect("the arithmetic kernel", saxpy(a, x, y, device), expected);
}

void check_shared_memory(int device) {
  const auto input = sample<int>(threads, 3);
  std::vector<int> expected(threads);
  for (int i = 0; i < threads; ++i) {
    expected[i] = input[i / block_size * block_size + block_size - 1 - i % block_size];
  }
  check(hipSetDevice(device), "hipSetDevice");
  const OnDevice values(input);
  reverse_kernel<<<blocks, block_size>>>(values.get());
  check(hipGetLastError(), "the shared memory kernel");
  expect("the shared memory kernel", values.to_host(), expected);
}

// The host uses the device's wavefront size and the kernel the compiler's, so a mismatch fails.
void check_wavefront(int device) {
  const int width = devices().at(device).wavefront_size;
  if (width <= 0 || block_size % width != 0) {
    throw WrongAnswer("the device reports a wavefront of " + std::to_string(width));
  }
  const auto input = sample<int>(threads, 4);
  std::vector<int> expected(threads);
  for (int i = 0; i < threads; ++i) {
    for (int lane = 0; lane < width; ++lane) {
      expected[i] += input[i / width * width + lane];
    }
  }
  check(hipSetDevice(device), "hipSetDevice");
  const OnDevice values(input);
  wavefront_sum_kernel<<<blocks, block_size>>>(values.get());
  check(hipGetLastError(), "the wavefront kernel");
  expect("the wavefront kernel", values.to_host(), expected);
}

}  // namespace probe
