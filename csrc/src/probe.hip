#include "probe.h"

#include <hip/hip_runtime.h>

#include <memory>

namespace probe {
namespace {

constexpr unsigned block_size = 256;

void check(hipError_t status, const char* call) {
  if (status != hipSuccess) {
    throw HipError(std::string(call) + ": " + hipGetErrorString(status));
  }
}

struct FreeOnDevice {
  void operator()(float* data) const { static_cast<void>(hipFree(data)); }
};

std::unique_ptr<float, FreeOnDevice> to_device(const std::vector<float>& values) {
  const std::size_t bytes = values.size() * sizeof(float);
  float* data = nullptr;
  check(hipMalloc(&data, bytes), "hipMalloc");
  std::unique_ptr<float, FreeOnDevice> owned(data);
  check(hipMemcpy(data, values.data(), bytes, hipMemcpyHostToDevice), "hipMemcpy");
  return owned;
}

__global__ void saxpy_kernel(float a, const float* x, float* y, std::size_t count) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) {
    y[i] += a * x[i];
  }
}

}  // namespace

int runtime_version() {
  int version = 0;
  check(hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
  return version;
}

std::vector<Device> devices() {
  int count = 0;
  const hipError_t status = hipGetDeviceCount(&count);
  if (status == hipErrorNoDevice) {
    return {};
  }
  check(status, "hipGetDeviceCount");
  std::vector<Device> found;
  for (int index = 0; index < count; ++index) {
    hipDeviceProp_t p;
    check(hipGetDeviceProperties(&p, index), "hipGetDeviceProperties");
    found.push_back({index, p.name, p.gcnArchName, p.warpSize, p.totalGlobalMem});
  }
  return found;
}

std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y, int device) {
  if (x.size() != y.size()) {
    throw std::invalid_argument("x and y differ in length");
  }
  check(hipSetDevice(device), "hipSetDevice");
  if (y.empty()) {
    return y;
  }
  const auto device_x = to_device(x);
  const auto device_y = to_device(y);
  const unsigned blocks = (y.size() + block_size - 1) / block_size;
  saxpy_kernel<<<blocks, block_size>>>(a, device_x.get(), device_y.get(), y.size());
  check(hipGetLastError(), "saxpy_kernel");
  check(hipMemcpy(y.data(), device_y.get(), y.size() * sizeof(float), hipMemcpyDeviceToHost),
        "hipMemcpy");
  return y;
}

}  // namespace probe
