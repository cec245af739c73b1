// What the convolution kernels share. The filter is R × S, and it, the strides and the dilations
// are compile-time constants. IS_HALF: the arrays are float16, or with IS_BFLOAT bfloat16.
// Sums are always float32.
#include "dialect.h"
#include "finish.h"

// PoCL and Oclgrind print a count of warnings. Conditions on a plan's constants are meant,
// vectorising is only a request, and no vector is passed to code that was compiled apart.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"
#endif

#if IS_BFLOAT
typedef u16 element;
#define widened(value) bfloat16_to_float(value)
#elif IS_HALF
typedef u16 element;
#define widened(value) half_to_float(value)
#else
typedef float element;
#define widened(value) (value)
#endif

#define PARTIAL (SLICES > 1)
#if PARTIAL || !IS_HALF
typedef float result;
#define narrowed(value) (value)
#elif IS_BFLOAT
typedef u16 result;
#define narrowed(value) float_to_bfloat16(value)
#else
typedef u16 result;
#define narrowed(value) float_to_half(value)
#endif

// Offset is int, unless an array reaches further than that.
typedef OFFSET Offset;

// Strides are in elements. `channels` and `filters` are those of one group. The pixels of a
// 1 × 1 layer may come in rows of any width, and `layer_width` is the layer's own.
#define TENSOR(name, a, b, c, d) \
  ARRAY(name), Offset name##_##a, Offset name##_##b, Offset name##_##c, Offset name##_##d
#define CONVOLUTION                                                                           \
  TENSOR(x, image, channel, row, column), TENSOR(w, filter, channel, row, column),            \
  TENSOR(y, image, channel, row, column), ARRAY(bias), int images, int groups, int channels,  \
  int filters, int height, int width, int out_height, int out_width, int pad_top, int pad_left, \
  int layer_width, i64 slice_stride EPILOGUE_PARAMETERS

// A split sum: moves x, w and `channels` to this work-group's SLICE_LENGTH channels of a group,
// and y to that slice's part of the workspace.
#define TAKE_SLICE(rest)                                                                      \
  const int group_channels = channels;                                                        \
  if (PARTIAL) {                                                                              \
    const int slice = take(&rest, SLICES);                                                    \
    x_offset += (i64)(slice * SLICE_LENGTH) * x_channel * (i64)sizeof(element);               \
    w_offset += (i64)(slice * SLICE_LENGTH) * w_channel * (i64)sizeof(element);               \
    y_offset += slice * slice_stride * (i64)sizeof(result);                                   \
    channels = min(channels - slice * SLICE_LENGTH, SLICE_LENGTH);                            \
  }

// For finish.h.
#define LAYER_FILTER(filter) min((int)(filter), groups * filters - 1)
#define LAYER_PIXEL(row, column, count) min((i64)(row) * out_width + (column), (i64)out_height * out_width - (count))
#define LAYER_ROW(row, column, count) (int)(LAYER_PIXEL(row, column, count) / layer_width)
#define LAYER_COLUMN(row, column, count) (int)(LAYER_PIXEL(row, column, count) % layer_width)
#define BIAS(filter) (HAS_BIAS ? widened(START(const element, bias)[LAYER_FILTER(filter)]) : 0.0f)
#define PLACED(value, image, filter, row, column) \
  EPILOGUE(value, min((int)(image), images - 1), LAYER_FILTER(filter), LAYER_ROW(row, column, 1), LAYER_COLUMN(row, column, 1))

// One lane of `count` neighbours that are stored together: filters if `deep`, else columns. The place
// is the first's. CUDA loads the epilogue's arrays as widely, if their layout allows.
#define PLACED_APART(value, lane, deep, image, filter, row, column) \
  PLACED(value, image, (filter) + (deep) * (lane), row, (column) + !(deep) * (lane))
#if HAS_EPILOGUE && defined(__CUDACC__)
#if R * S == 1
#define KEEPS_ROWS 0
#else
#define KEEPS_ROWS 1  // They are the layer's own, so a place takes no division.
#endif
#define FIRST_OF_RUN(depth, width, image, filter, row, column)                                \
  OUTPUT_AT(min((int)(image), images - 1), min((int)(filter), groups * filters - (depth)),    \
            KEEPS_ROWS ? min(row, out_height - 1) : LAYER_ROW(row, column, width),            \
            KEEPS_ROWS ? ((column) < out_width ? (column) : 0) : LAYER_COLUMN(row, column, width))
#define PLACED_LANE(value, lane, count, deep, ...)                                            \
  (((deep) ? RUN_ACROSS : RUN_DOWN) % (count) ? PLACED_APART(value, lane, deep, __VA_ARGS__)  \
   : finished_in_run<count, deep>(THE_EPILOGUE, FIRST_OF_RUN((deep) ? count : 1, (deep) ? 1 : count, __VA_ARGS__), lane, value))
#else
#define PLACED_LANE(value, lane, count, deep, image, filter, row, column) \
  PLACED_APART(value, lane, deep, image, filter, row, column)
#endif

// OpenCL's vectors, whose sums have their bias already. Lane e is `e * deep` filters and
// `e * along` columns from the first.
#define STORE_VECTOR(count, values, to, image, filter, row, column, deep, along)              \
  if (HAS_EPILOGUE || IS_BFLOAT) {                                                            \
    float lanes[count];                                                                       \
    vstore##count(values, 0, lanes);                                                          \
    FOR(lane, count)                                                                          \
      (to)[lane] = narrowed(PLACED(lanes[lane], image, (filter) + lane * (deep), row, (column) + lane * (along))); \
  } else if (IS_HALF) {                                                                       \
    vstore_half##count##_rte(values, 0, (GLOBAL half*)(to));                                  \
  } else {                                                                                    \
    vstore##count(values, 0, (GLOBAL float*)(to));                                            \
  }

#if __CUDA_ARCH__ >= 800 && !IS_HALF
#define WAIT_FOR_FETCHES() asm volatile("cp.async.wait_all;" ::: "memory")
#else
#define WAIT_FOR_FETCHES()
#endif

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

// Neighbouring results that move in one access.
#define PACK(count) struct __attribute__((aligned((count) * sizeof(result)))) { result at[count]; }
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
