// rocBLAS's calls as cuBLAS's, which has the same conventions for a GEMM.
#include <cublas_v2.h>

extern "C" {

int rocblas_create_handle(cublasHandle_t* handle) { return cublasCreate(handle); }
int rocblas_destroy_handle(cublasHandle_t handle) { return cublasDestroy(handle); }

int rocblas_sgemm(cublasHandle_t handle, int op_a, int op_b, int m, int n, int k, const float* alpha,
                  const float* a, int lda, const float* b, int ldb, const float* beta, float* c,
                  int ldc) {
  const auto op = [](int rocblas) { return rocblas == 111 ? CUBLAS_OP_N : CUBLAS_OP_T; };
  return cublasSgemm(handle, op(op_a), op(op_b), m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}
}
