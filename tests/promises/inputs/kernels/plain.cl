#include "inc/sign.h"

// A work-item negates ITEMS elements.
__kernel void negate(__global const float* x, __global float* out, int n) {
  int first = get_global_id(0) * ITEMS;
  for (int i = first; i < first + ITEMS && i < n; i++) out[i] = FLIPPED(x[i]);
}
