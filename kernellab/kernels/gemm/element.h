// The types of a product. ELEMENT is A's, B_ELEMENT is B's and RESULT is C's; `sum` is what accumulates.
// BATCH_AXES: how many axes, up to three, number the products of a batch.
// PARTIAL: split-K. C is a workspace for each slice's sums, which add_slices.cl then adds up.
#include "epilogue.h"

#define FLOAT64 1
#define FLOAT32 2
#define FLOAT16 3
#define BFLOAT16 4
#define INT8 5
// For Hopper's pipeline alone. HALF_PAIRS is float32 as split_floats.cl leaves it, and
// BFLOAT16_TRIPLES as conv/triples.cl does.
#define FLOAT8_E4M3FN 6
#define FLOAT8_E5M2 7
#define HALF_PAIRS 8
#define BFLOAT16_TRIPLES 9

#ifndef B_ELEMENT
#define B_ELEMENT ELEMENT
#endif
#ifndef RESULT
#define RESULT ELEMENT
#endif
#define IS_FLOAT8 (ELEMENT == FLOAT8_E4M3FN || ELEMENT == FLOAT8_E5M2)

#if ELEMENT == FLOAT64
#ifndef __CUDACC__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef double element, sum;
#elif ELEMENT == FLOAT32 || ELEMENT == HALF_PAIRS
typedef float element, sum;
#elif IS_FLOAT8
typedef u8 element;
typedef float sum;
#elif ELEMENT == INT8
typedef signed char element;
typedef u32 sum;  // Unsigned, so that overflow wraps as NumPy's int32 does.
#else
typedef u16 element;
typedef float sum;
#endif

#if ELEMENT == FLOAT16
#define widened_value(value) half_to_float(value)
#elif ELEMENT == BFLOAT16
#define widened_value(value) bfloat16_to_float(value)
#else
#define widened_value(value) ((sum)(value))
#endif
#define widened(from) widened_value(*(from))

#define NARROW_RESULT (!PARTIAL && (RESULT == FLOAT16 || RESULT == BFLOAT16))
#if !NARROW_RESULT
#if WITH_EPILOGUE && RESULT == FLOAT32
typedef float result;
#else
typedef sum result;
#endif
#define store_result(to, value) (*(to) = (value))
#elif RESULT == FLOAT16
typedef u16 result;
#if WITH_EPILOGUE  // A CPU's compiler can vectorise this one.
#define store_result(to, value) (*(to) = float_to_half(value))
#else
#define store_result(to, value) store_half(to, value)
#endif
#else
typedef u16 result;
#define store_result(to, value) (*(to) = float_to_bfloat16(value))
#endif

// C (m × n) = A (m × k) × B (k × n). Strides are in elements.
#define MATRIX(name) ARRAY(name), i64 name##_row_stride, i64 name##_column_stride
#define AT(type, name, row, column) \
  (START(type, name) + (i64)(row) * name##_row_stride + (i64)(column) * name##_column_stride)
#define A(row, column) widened(AT(const element, a, row, column))
#define B(row, column) widened(AT(const element, b, row, column))
#define STORE_C(row, column, value) store_result(AT(result, c, row, column), C_VALUE(row, column, value))

// C_VALUE is what to store for a sum. C_VALUE_ANYWHERE also takes a place outside C, so that no
// branch keeps a thread's loads from being in flight together. Long functions keep their branch,
// or their temporaries would spill.
#if WITH_EPILOGUE
#if BATCH_AXES
#define IN_BATCH in_batch % batch_x, in_batch / batch_x % batch_y, in_batch / batch_x / batch_y
#else
#define IN_BATCH 0, 0, 0
#endif
#define PLACE(row, column) place_at(IN_BATCH, row, column)
#define C_VALUE(row, column, value) finished_at(THE_EPILOGUE, PLACE(row, column), PLACE(row, column), value)
#define C_VALUE_ANYWHERE(row, column, value)       \
  (CALLS_LIBRARY && ((row) >= m || (column) >= n) ? 0 \
   : finished_at(THE_EPILOGUE, PLACE(row, column), PLACE(min(row, m - 1), min(column, n - 1)), value))
typedef epilogue_value finished;
#else
#define C_VALUE(row, column, value) (value)
#define C_VALUE_ANYWHERE C_VALUE
typedef sum finished;
#endif

// An exact epilogue turns CUDA's contraction off for the whole kernel, and a product needs it.
#if WITH_EPILOGUE && defined(__CUDACC__) && ELEMENT != INT8
#define MULTIPLY_ADD(total, a, b) (total = fma(a, b, total))
#else
#define MULTIPLY_ADD(total, a, b) (total += (a) * (b))
#endif

// A batch's axes, the fastest first. The slowest one's length is not needed.
#define BATCH_LENGTHS u32 batch_x, u32 batch_y
#define BATCH_STRIDES(name) i64 name##_x_stride, i64 name##_y_stride, i64 name##_z_stride
#define BATCH_OFFSET(name, number)                                                                \
  (BATCH_AXES == 0 ? 0 : BATCH_AXES == 1 ? (number) * name##_x_stride                             \
   : (number) % batch_x * name##_x_stride + (number) / batch_x % batch_y * name##_y_stride +      \
     (number) / batch_x / batch_y * name##_z_stride)

// FIND_TILE gives this work-group its `tile_number`, and moves A, B, C and k to its product of the
// batch and its slice of k. What follows it sees one plain product.
#if BATCH_AXES || PARTIAL
#define PRODUCT MATRIX(a), MATRIX(b), MATRIX(c), u32 m, u32 n, u32 k, u32 slices, u32 slice_k,    \
                BATCH_LENGTHS, BATCH_STRIDES(a), BATCH_STRIDES(b), BATCH_STRIDES(c) EPILOGUE_PARAMETERS
#define FIND_TILE(tiles)                                                                          \
  const u32 tile_number = GROUP_ID % (tiles), share = GROUP_ID / (tiles);                         \
  const u32 in_batch = PARTIAL ? share / slices : share, slice = PARTIAL ? share % slices : 0;    \
  const u32 first_k = slice * slice_k;                                                            \
  a_offset += (BATCH_OFFSET(a, in_batch) + first_k * a_column_stride) * sizeof(element);          \
  b_offset += (BATCH_OFFSET(b, in_batch) + first_k * b_row_stride) * sizeof(element);             \
  c_offset += (BATCH_OFFSET(c, in_batch) + slice * (m * c_row_stride)) * sizeof(result);          \
  if (PARTIAL) k = min(k - first_k, slice_k)
#else
#define PRODUCT MATRIX(a), MATRIX(b), MATRIX(c), u32 m, u32 n, u32 k EPILOGUE_PARAMETERS
#define FIND_TILE(tiles) const u32 tile_number = GROUP_ID
#endif

// STANDBY: the kernel stands in for an emulated product, and leaves at once unless that was refused.
#if STANDBY
#define AND_VERDICT , ARRAY(refused)
#define LEAVE_UNLESS_NEEDED if (!*START(const u32, refused)) return
#else
#define AND_VERDICT
#define LEAVE_UNLESS_NEEDED
#endif

// The corner of this work-group's tile of C.
#define FIND_CORNER(height, width)                           \
  const u32 tiles_across = (n + (width) - 1) / (width);      \
  FIND_TILE((m + (height) - 1) / (height) * tiles_across);   \
  const u32 top = tile_number / tiles_across * (height), left = tile_number % tiles_across * (width)
