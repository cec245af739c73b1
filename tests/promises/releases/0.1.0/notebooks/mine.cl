// out = a * x + y, in two ways. This text compiles as CUDA and as OpenCL, through the few macros of
// dialect.h. Plain CUDA or plain OpenCL works here too, on a device of that kind.
//
// A kernel gets the comparison's arguments, then out, then the number of out's elements.
#include "dialect.h"

// A thread for each element.
KERNEL void before(float a, GLOBAL const float* x, GLOBAL const float* y, GLOBAL float* out, u64 n) {
  const u64 i = GLOBAL_ID;
  if (i < n) out[i] = a * x[i] + y[i];
}

#ifndef ITEMS
#define ITEMS 4
#endif

// A thread for ITEMS elements, with all its loads before its first store.
KERNEL void after(float a, GLOBAL const float* x, GLOBAL const float* y, GLOBAL float* out, u64 n) {
  const u64 first = (u64)GROUP_ID * GROUP_SIZE * ITEMS + THREAD_ID;
  float results[ITEMS];
  UNROLL for (int k = 0; k < ITEMS; ++k) {
    const u64 i = first + k * GROUP_SIZE;
    results[k] = i < n ? a * x[i] + y[i] : 0;
  }
  UNROLL for (int k = 0; k < ITEMS; ++k) {
    const u64 i = first + k * GROUP_SIZE;
    if (i < n) out[i] = results[k];
  }
}
