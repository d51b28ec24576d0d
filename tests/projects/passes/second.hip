// The common header means something else here.
#define OFFSET 7
#include "common.h"

void second(int* x) { place<<<1, 1>>>(x); }
