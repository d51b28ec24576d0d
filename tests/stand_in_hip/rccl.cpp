#include <cstring>

#include "fault.h"

extern "C" {

int ncclGetVersion(int* version) { return *version = 1, 0; }

// As on a GPU whose firmware is old, or cannot be read.
int ncclCommInitAll(void**, int, const int*) {
  const char* const setting = getenv("HSA_NO_SCRATCH_RECLAIM");
  if (setting && strcmp(setting, "1") == 0) return 0;
  fputs("[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set\n", stderr);
  return 2;  // ncclSystemError
}

// Of floats on one GPU, which is a copy.
int ncclAllReduce(const float* from, float* to, size_t count, ...) {
  memcpy(to, from, (count - (fault_at("reduce", 0) == "wrong" ? 3 : 0)) * sizeof(float));
  return 0;
}
}
