// Compares a result with its reference where they lie, so that a right one need not be downloaded.
// ACTUAL and EXPECTED name the types. Each thread leaves its largest error, or -1 if any element is
// out of tolerance or not finite, which the host then looks into; and after all those, how many of
// its elements were not exact.
#include "dialect.h"
#ifndef __CUDACC__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define READ_float64(name, i) START(const double, name)[i]
#define READ_float32(name, i) START(const float, name)[i]
#define READ_float16(name, i) load_half(START(const u16, name) + (i))
#define READ_bfloat16(name, i) bfloat16_to_float(START(const u16, name)[i])
#define READ(type, name, i) READ_(type, name, i)
#define READ_(type, name, i) (double)READ_##type(name, i)

KERNEL void largest_error(
    ARRAY(actual), ARRAY(expected), u64 count, double rtol, double atol, ARRAY(errors)) {
  double largest = 0, inexact = 0;
  bool is_close = true;
  for (u64 i = GLOBAL_ID; i < count; i += (u64)GROUP_COUNT * GROUP_SIZE) {
    const double wanted = READ(EXPECTED, expected, i);
    const double error = fabs(READ(ACTUAL, actual, i) - wanted);
    is_close &= error <= atol + rtol * fabs(wanted) && error < 1e308;
    inexact += error != 0;
    largest = fmax(largest, error);
  }
  START(double, errors)[GLOBAL_ID] = is_close ? largest : -1;
  START(double, errors)[GLOBAL_ID + GROUP_COUNT * GROUP_SIZE] = inexact;
}
