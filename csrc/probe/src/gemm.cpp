// rocBLAS is opened when it is needed, so that the probe builds and loads without it.
#include <dlfcn.h>

#include "device.h"

namespace probe {
namespace {

using Handle = void*;
constexpr int no_transpose = 111;

template <class... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  if (!function) {
    throw HipError(dlerror());
  }
  if (const int status = function(arguments...)) {
    throw HipError(std::string(name) + " failed with status " + std::to_string(status));
  }
}

}  // namespace

void check_gemm(const std::string& rocblas_library, int device) {
  // The sizes differ, so that a transposed matrix is detected. Matrices are column-major.
  constexpr int m = 48, n = 32, k = 40;
  const auto a = sample<float>(m * k, 5), b = sample<float>(k * n, 6);
  std::vector<float> expected(m * n);
  for (int column = 0; column < n; ++column) {
    for (int row = 0; row < m; ++row) {
      for (int i = 0; i < k; ++i) {
        expected[column * m + row] += a[i * m + row] * b[column * k + i];
      }
    }
  }
  void* const library = dlopen(rocblas_library.c_str(), RTLD_NOW);
  if (!library) {
    throw HipError(dlerror());
  }
  check(hipSetDevice(device), "hipSetDevice");
  const OnDevice device_a(a), device_b(b), device_c(std::vector<float>(m * n));
  const float alpha = 1, beta = 0;
  Handle handle = nullptr;
  call(library, "rocblas_create_handle", &handle);
  call(library, "rocblas_sgemm", handle, no_transpose, no_transpose, m, n, k, &alpha,
       device_a.get(), m, device_b.get(), k, &beta, device_c.get(), m);
  const auto actual = device_c.to_host();
  call(library, "rocblas_destroy_handle", handle);
  expect("rocblas_sgemm", actual, expected);
}

}  // namespace probe
