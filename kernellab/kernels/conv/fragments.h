// mma.sync, and the rounding of its sums, in a layer's own 16-bit type.
#include "convolution.h"
#include "../mma.h"

INLINE void multiply(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  if (IS_BFLOAT) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", d, a, b0, b1);
  else multiply_halves(d, a, b0, b1);
}

INLINE u32 packed(float low, float high) { return IS_BFLOAT ? packed_bfloats(low, high) : packed_halves(low, high); }
