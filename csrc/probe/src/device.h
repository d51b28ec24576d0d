// Memory on a GPU, and HIP's errors as exceptions.
#pragma once

#include <hip/hip_runtime_api.h>

#include <memory>
#include <sstream>

#include "probe.h"

namespace probe {

inline void check(hipError_t status, const std::string& call) {
  if (status != hipSuccess) {
    throw HipError(call + ": " + hipGetErrorString(status));
  }
}

template <class T>
class OnDevice {
 public:
  explicit OnDevice(const std::vector<T>& values) : size_(values.size()) {
    void* memory = nullptr;
    check(hipMalloc(&memory, bytes()), "hipMalloc");
    memory_.reset(memory);
    check(hipMemcpy(memory, values.data(), bytes(), hipMemcpyHostToDevice), "hipMemcpy");
  }

  T* get() const { return static_cast<T*>(memory_.get()); }

  // Waits for previously launched kernels.
  std::vector<T> to_host() const {
    std::vector<T> values(size_);
    check(hipMemcpy(values.data(), get(), bytes(), hipMemcpyDeviceToHost), "hipMemcpy");
    return values;
  }

 private:
  struct Free {
    void operator()(void* memory) const { static_cast<void>(hipFree(memory)); }
  };

  std::size_t bytes() const { return size_ * sizeof(T); }

  std::size_t size_;
  std::unique_ptr<void, Free> memory_;
};

// The comparison is exact: the inputs are chosen so that no sum or product is rounded.
template <class T>
void expect(const char* what, const std::vector<T>& actual, const std::vector<T>& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] != expected[i]) {
      std::ostringstream text;
      text << what << " gave " << actual[i] << " instead of " << expected[i] << ", at index " << i;
      throw WrongAnswer(text.str());
    }
  }
}

// Small integers with no short period, so that a misplaced value is detected.
template <class T>
std::vector<T> sample(std::size_t count, unsigned seed) {
  std::vector<T> values(count);
  for (T& value : values) {
    seed = seed * 1664525u + 1013904223u;
    value = static_cast<T>(static_cast<int>(seed >> 26) - 32);
  }
  return values;
}

}  // namespace probe
