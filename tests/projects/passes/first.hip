// It starts with the common header, and has another that only one device pass includes.
#include "common.h"
#ifdef __gfx1100__
#include "rdna.h"
#else
#define BONUS 0
#endif

__global__ void scale(int* x) { *x = *x * FACTOR + BONUS; }
void first(int* x) { scale<<<1, 1>>>(x); place<<<1, 1>>>(x); }
