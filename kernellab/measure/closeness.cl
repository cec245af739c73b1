// Compares a result with its reference where they lie, so that a right one need not be downloaded.
// ACTUAL and EXPECTED name the types. Each thread leaves a column of `found`: its largest error,
// absolute and relative, how many elements are beyond the tolerance, and rounding.py's `Errors`.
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
    ARRAY(actual), ARRAY(expected), u64 count, double rtol, double atol, double smallest_normal,
    double fills_above, ARRAY(found)) {
  const u64 threads = (u64)GROUP_COUNT * GROUP_SIZE;
  double largest = 0, worst = 0, beyond = 0, inexact = 0, total = 0, noise = 0, signal = 0;
  double fitted = 0, error_squares = 0, products = 0, value_squares = 0;
  for (u64 i = GLOBAL_ID; i < count; i += threads) {
    const double got = READ(ACTUAL, actual, i), wanted = READ(EXPECTED, expected, i);
    const double error = fabs(got - wanted), allowed = atol + rtol * fabs(wanted);
    const double scale = allowed / rtol;
    if (got != wanted && (got == got || wanted == wanted)) {
      const bool is_finite = error < 1e308;
      inexact += 1;
      beyond += !(is_finite && error <= allowed);
      largest = fmax(largest, error);
      worst = fmax(worst, is_finite && scale < 1e308 ? error / scale : 1e308);
      total += error / scale;
      if (fabs(wanted) <= fills_above) {
        noise += (error / fills_above) * (error / fills_above);
        signal += (wanted / fills_above) * (wanted / fills_above);
      }
    }
    if (error < 1e308 && fabs(wanted) >= smallest_normal && fabs(wanted) <= fills_above) {
      const double relative = (got - wanted) / scale, value = wanted / scale;
      fitted += 1;
      error_squares += relative * relative;
      products += relative * value;
      value_squares += value * value;
    }
  }
#define LEAVE(row, value) START(double, found)[row * threads + GLOBAL_ID] = value
  LEAVE(0, largest);
  LEAVE(1, worst);
  LEAVE(2, beyond);
  LEAVE(3, inexact);
  LEAVE(4, total);
  LEAVE(5, noise);
  LEAVE(6, signal);
  LEAVE(7, fitted);
  LEAVE(8, error_squares);
  LEAVE(9, products);
  LEAVE(10, value_squares);
}
