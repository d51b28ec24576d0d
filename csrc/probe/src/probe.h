// The probe's interface. It includes neither Python nor HIP, so each side is compiled only once.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace probe {

// A call to HIP or rocBLAS failed.
struct HipError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Every call succeeded, and the numbers are wrong.
struct WrongAnswer : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Device {
  int index;
  std::string name;
  std::string target;
  std::string pci;
  int compute_units;
  int wavefront_size;
  std::size_t memory_bytes;
};

int runtime_version();

// Empty if the runtime finds no GPU.
std::vector<Device> devices();

// a * x + y, computed on the GPU.
std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y, int device);

// Each compares a GPU's result with one computed on the host, and throws if they differ.
void check_arithmetic(int device);
void check_shared_memory(int device);
void check_wavefront(int device);
void check_cuda_layer(int device);
void check_gemm(const std::string& rocblas_library, int device);

// Load a bundle or a code object and look up each kernel in it, without launching any.
void load_code(std::string_view image, const std::vector<std::string>& kernels, int device);

}  // namespace probe
