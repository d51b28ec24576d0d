#include "fault.h"

extern "C" {

int rocblas_create_handle(void**) { return 0; }
int rocblas_destroy_handle(void*) { return 0; }

int rocblas_sgemm(void*, int, int, int m, int n, int k, const float* alpha, const float* a, int lda,
                  const float* b, int ldb, const float* beta, float* c, int ldc) {
  const bool wrong = fault_at("gemm", 0) == "wrong";
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      float sum = 0;
      for (int l = wrong; l < k; ++l) sum += a[i + l * lda] * b[l + j * ldb];
      c[i + j * ldc] = *alpha * sum + *beta * c[i + j * ldc];
    }
  }
  return 0;
}
}
