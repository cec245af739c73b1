#include "dialect.h"

// out = 2x, with faults to order.
KERNEL void twice(ARRAY(x), ARRAY(out), int size, int first, int count, int spoil_input, int nan_at) {
  if (GLOBAL_ID >= count) return;
  const int i = first + (int)GLOBAL_ID;
  const float value = i >= 0 && i < size ? START(float, x)[i] : 0.0f;
  START(float, out)[i] = 2 * value;
  if (i == nan_at) START(u32, out)[i] = 0x7fc00000;
  if (spoil_input && i == size - 1) START(float, x)[i] = -value;
}
