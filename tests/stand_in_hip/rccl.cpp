#include <cstring>

#include "fault.h"

extern "C" {

int ncclGetVersion(int* version) { return *version = 1, 0; }
int ncclCommInitAll(void**, int, const int*) { return 0; }

// Of floats on one GPU, which is a copy.
int ncclAllReduce(const float* from, float* to, size_t count, ...) {
  memcpy(to, from, (count - (fault_at("reduce", 0) == "wrong" ? 3 : 0)) * sizeof(float));
  return 0;
}
}
