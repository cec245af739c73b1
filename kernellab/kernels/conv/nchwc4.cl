// The published experiment: a direct 3 × 3 convolution, with stride 1 and padding 1, of one image in
// NCHWC4. A work-item has one column, ROWS rows and BLOCKS blocks of four filters. Sixteen weights
// join four channels to four filters, and FORM is how that step is written.
// FLOPs: outputs · (2 · channels · 9 + 1). Loads: ROWS + 2 pixels and 3 · BLOCKS steps' weights for
// every 3 · ROWS · BLOCKS steps.
#include "dialect.h"
#ifdef __CUDACC__
#error "this kernel is for OpenCL alone"
#endif

#define SUMMED 1
#define UNROLLED 2
#define VECTOR_MAD 3

#if IS_HALF && HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 real4;
typedef half16 real16;
#define LOAD(count, name, at) START(const half##count, name)[at]
#define STORE_4(value, name, at) START(half4, name)[at] = value
#if !HALF_FUNCTIONS
#undef mad
#define mad(a, b, c) ((a) * (b) + (c))
#endif
#else
typedef float4 real4;
typedef float16 real16;
#if IS_HALF  // Storage only.
#define LOAD(count, name, at) vload_half##count(at, START(const half, name))
#define STORE_4(value, name, at) vstore_half4_rte(value, at, START(half, name))
#else
#define LOAD(count, name, at) START(const float##count, name)[at]
#define STORE_4(value, name, at) START(float4, name)[at] = value
#endif
#endif

// An image's border gives the padding.
#if FROM_IMAGE
__constant sampler_t bordered = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define INPUT __read_only image3d_t x
#if !(IS_HALF && HALF_ARITHMETIC)
#define PIXEL(block, row, column) read_imagef(x, bordered, (int4)(column, row, block, 0))
#elif HALF_FUNCTIONS
#define PIXEL(block, row, column) read_imageh(x, bordered, (int4)(column, row, block, 0))
#else
INLINE half4 as_halves(float4 v) { return (half4)((half)v.x, (half)v.y, (half)v.z, (half)v.w); }
#define PIXEL(block, row, column) as_halves(read_imagef(x, bordered, (int4)(column, row, block, 0)))
#endif
#else
#define INPUT ARRAY(x)
#define PIXEL(block, row, column)                              \
  ((u32)(row) < (u32)height && (u32)(column) < (u32)width      \
       ? LOAD(4, x, ((block) * height + (row)) * width + (column)) : (real4)0)
#endif

// Weight 4f + c joins channel c to filter f.
INLINE real4 step_4x4(real4 c, real4 a, real16 b) {
  // [forms]
#if FORM == SUMMED
  c.x += (a.x * b.s0 + a.y * b.s1 + a.z * b.s2 + a.w * b.s3);
  c.y += (a.x * b.s4 + a.y * b.s5 + a.z * b.s6 + a.w * b.s7);
  c.z += (a.x * b.s8 + a.y * b.s9 + a.z * b.sa + a.w * b.sb);
  c.w += (a.x * b.sc + a.y * b.sd + a.z * b.se + a.w * b.sf);
#elif FORM == UNROLLED
  c.x += a.x * b.s0; c.x += a.y * b.s1; c.x += a.z * b.s2; c.x += a.w * b.s3;
  c.y += a.x * b.s4; c.y += a.y * b.s5; c.y += a.z * b.s6; c.y += a.w * b.s7;
  c.z += a.x * b.s8; c.z += a.y * b.s9; c.z += a.z * b.sa; c.z += a.w * b.sb;
  c.w += a.x * b.sc; c.w += a.y * b.sd; c.w += a.z * b.se; c.w += a.w * b.sf;
#else  // Its weights are packed the other way round: 4c + f.
  c = mad(a.xxxx, b.s0123, c);
  c = mad(a.yyyy, b.s4567, c);
  c = mad(a.zzzz, b.s89ab, c);
  c = mad(a.wwww, b.scdef, c);
#endif
  // [end]
  return c;
}

// w is [filter block][channel block][column][row][16].
KERNEL void nchwc4(
    INPUT, ARRAY(w), ARRAY(bias), ARRAY(y), int channel_blocks, int filter_blocks, int height, int width) {
  const int column = get_global_id(0), top = get_global_id(1) * ROWS, first = get_global_id(2) * BLOCKS;
  if (column >= width || top >= height || first >= filter_blocks) return;

  real4 totals[BLOCKS][ROWS];
  UNROLL for (int b = 0; b < BLOCKS; ++b)
    UNROLL for (int i = 0; i < ROWS; ++i) totals[b][i] = LOAD(4, bias, min(first + b, filter_blocks - 1));
  NO_UNROLL for (int block = 0; block < channel_blocks; ++block) {
    NO_UNROLL for (int s = 0; s < 3; ++s) {
      real4 pixels[ROWS + 2];
      UNROLL for (int i = 0; i < ROWS + 2; ++i) pixels[i] = PIXEL(block, top + i - 1, column + s - 1);
      UNROLL for (int b = 0; b < BLOCKS; ++b) {
        const int filter_block = min(first + b, filter_blocks - 1);
        UNROLL for (int r = 0; r < 3; ++r) {
          const real16 weights = LOAD(16, w, ((filter_block * channel_blocks + block) * 3 + s) * 3 + r);
          UNROLL for (int i = 0; i < ROWS; ++i) totals[b][i] = step_4x4(totals[b][i], pixels[i + r], weights);
        }
      }
    }
  }
  UNROLL for (int b = 0; b < BLOCKS; ++b)
    UNROLL for (int i = 0; i < ROWS; ++i)
      if (first + b < filter_blocks && top + i < height)
        STORE_4(totals[b][i], y, ((first + b) * height + top + i) * width + column);
}
