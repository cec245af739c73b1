// What the convolution kernels share. The filter is R × S, and it, the strides and the dilations
// are compile-time constants. IS_HALF: the arrays are float16. Sums are always float32.
#include "dialect.h"

// PoCL and Oclgrind print a count of warnings. Conditions on a plan's constants are meant,
// vectorising is only a request, and no vector is passed to code that was compiled apart.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"
#endif

#if IS_HALF
typedef u16 element;
#define widened(value) half_to_float(value)
#define narrowed(value) float_to_half(value)
#else
typedef float element;
#define widened(value) (value)
#define narrowed(value) (value)
#endif

// Offset is int, unless an array reaches further than that.
typedef OFFSET Offset;

// Strides are in elements. `channels` and `filters` are those of one group.
#define TENSOR(name, a, b, c, d) \
  ARRAY(name), Offset name##_##a, Offset name##_##b, Offset name##_##c, Offset name##_##d
#define CONVOLUTION                                                                           \
  TENSOR(x, image, channel, row, column), TENSOR(w, filter, channel, row, column),            \
  TENSOR(y, image, channel, row, column), ARRAY(bias), int images, int groups, int channels,  \
  int filters, int height, int width, int out_height, int out_width, int pad_top, int pad_left

#define BIAS(filter) (HAS_BIAS ? widened(START(const element, bias)[filter]) : 0.0f)
#define IS_INSIDE(row, column) ((u32)(row) < (u32)height && (u32)(column) < (u32)width)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// How many input rows or columns this many outputs read.
#define ROWS_READ(outputs) (((outputs) - 1) * STRIDE_H + (R - 1) * DILATION_H + 1)
#define COLUMNS_READ(outputs) (((outputs) - 1) * STRIDE_W + (S - 1) * DILATION_W + 1)

// Gives *rest % count, and leaves *rest / count.
INLINE int take(u32* rest, u32 count) {
  const u32 quotient = *rest / count, remainder = *rest - quotient * count;
  *rest = quotient;
  return remainder;
}

// Neighbouring elements that move in one access.
#define PACK(count) struct __attribute__((aligned((count) * sizeof(element)))) { element at[count]; }
#define FOR(index, count) UNROLL for (int index = 0; index < (count); ++index)
#define VECTORISE _Pragma("clang loop vectorize(assume_safety)")

// A large filter's taps are not unrolled, or the code would outgrow the instruction cache.
#if R * S <= 25
#define FOR_FILTER_ROWS(r) FOR(r, R)
#else
#define FOR_FILTER_ROWS(r) NO_UNROLL for (int r = 0; r < R; ++r)
#endif
#if S <= 11
#define FOR_FILTER_COLUMNS(s) FOR(s, S)
#else
#define FOR_FILTER_COLUMNS(s) NO_UNROLL for (int s = 0; s < S; ++s)
#endif
