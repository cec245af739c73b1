// How double_buffered.cl brings an operand x to shared memory, four neighbours at a time: DECLARE
// what this thread loads, LOAD a step of it into registers, and STAGE that into x_tile[buffer][k][side].
// Past C's edge a thread loads something valid, whose products are dropped.
//
// A_K_MAJOR, B_K_MAJOR: the operand's quads run along k, and not across it.
// WHOLE_QUADS: the lines of A, B and C are contiguous, aligned and whole fours. C's are its rows.
// WHOLE_STEPS: DEPTH divides k.
#include "element.h"

#define QUAD(type) struct __attribute__((aligned(sizeof(type) < 4 ? 4 * sizeof(type) : 16)))
typedef QUAD(element) { element at[4]; } Elements;
typedef QUAD(sum) { sum at[4]; } Sums;
typedef QUAD(finished) { finished at[4]; } Finished;
#define EACH_OF_4 UNROLL for (int q = 0; q < 4; ++q)

// Four neighbours in a line, of which `count` exist. The others are zero.
INLINE Elements load_quad(const GLOBAL element* from, i64 stride, int count) {
  Elements quad = {{0, 0, 0, 0}};
#if WHOLE_QUADS && ELEMENT == INT8 && !defined(__CUDACC__)
  if (count > 0) {  // Copying a struct of bytes from global memory crashes Mesa's compiler.
    const char4 four = *(const GLOBAL char4*)from;
    quad.at[0] = four.x, quad.at[1] = four.y, quad.at[2] = four.z, quad.at[3] = four.w;
  }
#elif WHOLE_QUADS
  if (count > 0) quad = *(const GLOBAL Elements*)from;
#else
  EACH_OF_4 if (q < count) quad.at[q] = from[q * stride];
#endif
  return quad;
}

#define QUADS(SIDE) (SIDE * DEPTH / 4 / THREADS)
#define EACH_QUAD(SIDE) UNROLL for (int i = 0; i < QUADS(SIDE); ++i)

// Quads along k are transposed on their way into shared memory.
#define LINE_OF(x, i) (x##_line + (i) * (THREADS / (DEPTH / 4)))
#define DECLARE_ALONG(x, SIDE, first, length, side_stride, k_stride)                                    \
  const u32 x##_line = THREAD_ID / (DEPTH / 4), x##_inner = THREAD_ID % (DEPTH / 4) * 4;                \
  const i64 x##_along = k_stride;                                                                       \
  const GLOBAL element* x##_from[QUADS(SIDE)];                                                          \
  EACH_QUAD(SIDE) x##_from[i] = START(const element, x) +                                               \
      (i64)min(first + LINE_OF(x, i), length - 1) * side_stride + (i64)x##_inner * k_stride;            \
  Elements x##_held[QUADS(SIDE)]

#define LOAD_ALONG(x, SIDE, left_of_k)                                                                  \
  EACH_QUAD(SIDE) {                                                                                     \
    x##_held[i] = load_quad(x##_from[i], x##_along, WHOLE_STEPS ? 4 : (left_of_k) - (int)x##_inner);    \
    x##_from[i] += WHOLE_QUADS ? DEPTH : DEPTH * x##_along;                                             \
  }

#define STAGE_ALONG(x, SIDE, buffer)                                                                    \
  EACH_QUAD(SIDE)                                                                                       \
    EACH_OF_4 x##_tile[buffer][x##_inner + q][LINE_OF(x, i)] = widened_value(x##_held[i].at[q])

// Quads across k stay whole.
#define FURTHER(SIDE, i) ((i) * (THREADS / (SIDE / 4)))
#define DECLARE_ACROSS(x, SIDE, first, length, side_stride, k_stride)                                   \
  const u32 x##_inner = THREAD_ID / (SIDE / 4), x##_line = THREAD_ID % (SIDE / 4) * 4;                  \
  const u32 x##_at = first + x##_line < length ? first + x##_line : 0;                                  \
  const int x##_count = WHOLE_QUADS ? 4 : min(length - x##_at, 4u);                                     \
  const i64 x##_along = k_stride, x##_across = side_stride;                                             \
  const GLOBAL element* x##_from =                                                                      \
      START(const element, x) + (i64)x##_inner * k_stride + (i64)x##_at * side_stride;                  \
  Elements x##_held[QUADS(SIDE)]

#define LOAD_ACROSS(x, SIDE, left_of_k)                                                                 \
  EACH_QUAD(SIDE) {                                                                                     \
    const bool exists = WHOLE_STEPS || (int)(x##_inner + FURTHER(SIDE, i)) < (left_of_k);               \
    const GLOBAL element* from = x##_from + FURTHER(SIDE, i) * x##_along;                               \
    x##_held[i] = load_quad(from, x##_across, exists ? x##_count : 0);                                  \
  }                                                                                                     \
  x##_from += DEPTH * x##_along

#define STAGE_ACROSS(x, SIDE, buffer)                                                                   \
  EACH_QUAD(SIDE) {                                                                                     \
    Sums quad;                                                                                          \
    EACH_OF_4 quad.at[q] = widened_value(x##_held[i].at[q]);                                            \
    *(SHARED Sums*)&x##_tile[buffer][x##_inner + FURTHER(SIDE, i)][x##_line] = quad;                    \
  }

#if A_K_MAJOR
#define FOR_A(verb) verb##_ALONG
#else
#define FOR_A(verb) verb##_ACROSS
#endif
#if B_K_MAJOR
#define FOR_B(verb) verb##_ALONG
#else
#define FOR_B(verb) verb##_ACROSS
#endif
