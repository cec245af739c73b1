#include "dialect.h"
#include "inc/sign.h"

// A thread negates ITEMS elements.
KERNEL void negate(GLOBAL const float* x, GLOBAL float* out, int n) {
  int first = GLOBAL_ID * ITEMS;
  for (int i = first; i < first + ITEMS && i < n; i++) out[i] = FLIPPED(x[i]);
}
