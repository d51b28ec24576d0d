// The probe without Python or HIP in its interface, so that each side is compiled only once.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

namespace probe {

struct HipError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Device {
  int index;
  std::string name;
  std::string target;
  int wavefront_size;
  std::size_t memory_bytes;
};

int runtime_version();

// Empty where the runtime finds no GPU.
std::vector<Device> devices();

// a * x + y, computed on the GPU.
std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y, int device);

}  // namespace probe
