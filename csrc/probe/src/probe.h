// The probe without Python or HIP in its interface, so that each side is compiled only once.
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

// Empty where the runtime finds no GPU.
std::vector<Device> devices();

// a * x + y, computed on the GPU.
std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y, int device);

// Each compares a GPU's answer with one computed on the host, and throws if they differ.
void check_arithmetic(int device);
void check_shared_memory(int device);
void check_wavefront(int device);
void check_cuda_layer(int device);
void check_gemm(const std::string& rocblas_library, int device);

// Has the runtime load a bundle or a code object, and find each kernel in it. None is launched.
void load_code(std::string_view image, const std::vector<std::string>& kernels, int device);

}  // namespace probe
