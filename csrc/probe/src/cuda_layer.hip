#include <hip/hip_runtime.h>
// HIP 5 needs the runtime's header before these.
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

#if HIP_VERSION_MAJOR < 7
#define BEFORE_HIP_7
using Bfloat16 = hip_bfloat16;
#else
#include <hip/hip_bf16.h>
using Bfloat16 = __hip_bfloat16;
using Bfloat162 = __hip_bfloat162;
#endif

#include "cuda_with_layer.h"
#include "device.h"

namespace probe {

void check_cuda_layer(int device) {
  namespace questions = cuda_questions;
  check(hipSetDevice(device), "hipSetDevice");
  const OnDevice checksums(std::vector<unsigned>(questions::count, 0));
  const OnDevice scratch(std::vector<unsigned>(questions::threads, 0));
  questions::cuda_questions_kernel<<<1, questions::threads>>>(checksums.get(), scratch.get());
  check(hipGetLastError(), "the CUDA kernel");
  const std::vector<unsigned> found = checksums.to_host();
  std::string wrong;
#define ANSWER(name, checksum) \
  if (questions::name < questions::asked && found[questions::name] != checksum) wrong += " " #name;
#include "cuda_answers.inc"
  if (!wrong.empty()) {
    throw WrongAnswer("the CUDA compatibility layer differs from an NVIDIA GPU in:" + wrong);
  }
}

}  // namespace probe
