// The types of a portable product. ELEMENT is one of the five below; `sum` is what accumulates.
#include "dialect.h"

#define FLOAT64 1
#define FLOAT32 2
#define FLOAT16 3
#define BFLOAT16 4
#define INT8 5

#if ELEMENT == FLOAT64
#ifndef __CUDACC__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef double element, sum, result;
#elif ELEMENT == FLOAT32
typedef float element, sum, result;
#elif ELEMENT == INT8
typedef signed char element;
typedef u32 sum, result;  // Unsigned, so that overflow wraps as NumPy's int32 does.
#else
typedef u16 element, result;
typedef float sum;
#endif

#if ELEMENT == FLOAT16
#define widened_value(value) half_to_float(value)
#define store_result(to, value) store_half(to, value)
#elif ELEMENT == BFLOAT16
#define widened_value(value) bfloat16_to_float(value)
#define store_result(to, value) (*(to) = float_to_bfloat16(value))
#else
#define widened_value(value) ((sum)(value))
#define store_result(to, value) (*(to) = (value))
#endif
#define widened(from) widened_value(*(from))

// C (m × n) = A (m × k) × B (k × n). Strides are in elements.
#define MATRIX(name) ARRAY(name), i64 name##_row_stride, i64 name##_column_stride
#define PRODUCT MATRIX(a), MATRIX(b), MATRIX(c), u32 m, u32 n, u32 k
#define AT(type, name, row, column) \
  (START(type, name) + (i64)(row) * name##_row_stride + (i64)(column) * name##_column_stride)
#define A(row, column) widened(AT(const element, a, row, column))
#define B(row, column) widened(AT(const element, b, row, column))
#define STORE_C(row, column, value) store_result(AT(result, c, row, column), value)

// The corner of this work-group's tile of C.
#define FIND_CORNER(height, width)                           \
  const u32 tiles_across = (n + (width) - 1) / (width);      \
  const u32 top = GROUP_ID / tiles_across * (height), left = GROUP_ID % tiles_across * (width)
