#ifdef WITH_HIP
#include <hipblas/hipblas.h>
#include <hipblaslt/hipblaslt.h>
#include <rocblas/rocblas.h>

extern "C" void* get_context() {
  static hipblasHandle_t blas;
  static hipblasLtHandle_t lt;
  hipblasCreate(&blas);
  hipblasLtCreate(&lt);
  return &blas;
}
#endif

extern "C" int answer() { return 42; }
