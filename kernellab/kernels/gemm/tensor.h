// What the tensor-core kernels share. They take float16, bfloat16 and int8, and on Hopper the
// other types of element.h that follow those.
//
// An operand is K-major if neighbours along k are neighbours in memory. On Hopper a step covers
// 128 bytes of k. In shared memory it is slabs of 64 lines of 128 bytes: a line is one row (or column)
// for a K-major operand, else 64 rows (or columns) at one k. The 16-byte chunks of a line are swizzled.
#include "element.h"
#include "../mma.h"

constexpr u32 LINE = 128, SLAB = 64 * LINE;
constexpr u32 STEP_K = LINE / sizeof(element);
static_assert(ELEMENT >= FLOAT16, "tensor cores take narrow types");
static_assert(sizeof(element) == 2 || (A_K_MAJOR && B_K_MAJOR), "only 16-bit operands can be transposed");

#if ELEMENT == INT8
#define SUM_OPERAND "+r"
#else
#define SUM_OPERAND "+f"
#endif

// Chunks are permuted by the line's number, so that eight lines' chunk c are in different banks.
INLINE u32 swizzled(u32 line, u32 chunk) { return line * LINE + ((chunk ^ line % 8) * 16); }

INLINE u32 bits_of(u32 value) { return value; }
INLINE u32 bits_of(float value) { return bits_of_float(value); }

INLINE u32 packed(float low, float high, int type = RESULT) {
  return type == FLOAT16 ? packed_halves(low, high) : packed_bfloats(low, high);
}

// Tiles are numbered down bands of BAND tiles, so that those that run at once share operands in L2.
struct Corner { u32 down, across; };

INLINE Corner tile_corner(u32 number, u32 tiles_down, u32 tiles_across) {
  const u32 first = number / (BAND * tiles_across) * BAND, within = number - first * tiles_across;
  const u32 height = min(tiles_down - first, (u32)BAND), across = within / height;
  // Odd bands run backwards, and so start on the columns that are still in L2.
  return {first + within % height, first / BAND % 2 ? tiles_across - 1 - across : across};
}
