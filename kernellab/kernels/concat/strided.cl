// Pieces that are not rows of contiguous bytes. One launch moves all that share a layout.
// Bytes: each read once and written once, plus what the memory system fetches around a stride.
//
// Geometry: each piece's offset in the joined array, then three words an axis, fastest first.
#include "table.h"

typedef BYTES(UNIT) unit;

#define LENGTH(axis) ((INDEX)WORD(2 * count + 3 * (axis)))
#define SOURCE_STRIDE(axis) ((i64)WORD(2 * count + 3 * (axis) + 1))
#define TARGET_STRIDE(axis) ((i64)WORD(2 * count + 3 * (axis) + 2))

#define FIND_ENDS(piece)                                            \
  GLOBAL u8* in_joined = START(u8, joined) + WORD(count + (piece)); \
  const GLOBAL u8* source = SOURCE(PIECE(piece), in_joined);        \
  GLOBAL u8* target = TARGET(PIECE(piece), in_joined)

// Steps `source` and `target` to position `index` of the axes from `first` on.
#define SEEK(index, first, source, target)                                  \
  UNROLL for (int axis = first; axis < RANK; ++axis) {                      \
    const INDEX above = axis == RANK - 1 ? 0 : index / LENGTH(axis);        \
    const i64 position = index - above * LENGTH(axis);                      \
    source += position * SOURCE_STRIDE(axis);                               \
    target += position * TARGET_STRIDE(axis);                               \
    index = above;                                                          \
  }

// Threads follow the target's memory order.
KERNEL GROUP_SIZE_IS(THREADS) void gather(
    ARRAY(joined), u32 count, u32 piece_groups, u64 units, TABLE) {
  OPEN_TABLE();
  const u32 piece = GROUP_ID / piece_groups;
  const INDEX first = (INDEX)(GROUP_ID - piece * piece_groups) * (THREADS * ITEMS) + THREAD_ID;
  FIND_ENDS(piece);
  unit held[ITEMS];
  GLOBAL u8* to[ITEMS];
  UNROLL for (int k = 0; k < ITEMS; ++k) {
    INDEX index = min(first + k * THREADS, (INDEX)units - 1);
    const GLOBAL u8* from = source;
    to[k] = target;
    SEEK(index, 0, from, to[k])
    held[k] = *(const GLOBAL unit*)from;
  }
  UNROLL for (int k = 0; k < ITEMS; ++k) {
    if (first + k * THREADS < (INDEX)units) *(GLOBAL unit*)to[k] = held[k];
  }
}

#ifdef SIDE
STATIC_ASSERT(threads_cover_whole_lines, THREADS % SIDE == 0 && SIDE * SIDE % THREADS == 0);

// Axis 0 is the target's fastest and axis 1 the source's. A square of the two turns in shared
// memory, so that both sides are read and written along their own fastest axis.
// If PACK > 1, a unit holds that many elements, and a step on either axis is a block of PACK × PACK
// elements, which turns in registers.
#define PACKED_BITS (32 / PACK)
KERNEL GROUP_SIZE_IS(THREADS) void transpose(ARRAY(joined), u32 count, u32 piece_groups, TABLE) {
  SHARED_ARRAY unit square[PACK][SIDE][SIDE + (UNIT < 4 ? 4 / UNIT : 1)];
  OPEN_TABLE();
  const u32 piece = GROUP_ID / piece_groups;
  const INDEX squares0 = (LENGTH(0) + SIDE - 1) / SIDE, squares1 = (LENGTH(1) + SIDE - 1) / SIDE;
  INDEX index = GROUP_ID - piece * piece_groups;
  const INDEX corner0 = index % squares0 * SIDE, corner1 = index / squares0 % squares1 * SIDE;
  index = index / squares0 / squares1;
  FIND_ENDS(piece);
  SEEK(index, 2, source, target)

  const u32 along = THREAD_ID % SIDE;
  unit held[SIDE * SIDE / THREADS][PACK];
#define EACH_LINE UNROLL for (u32 k = 0; k < SIDE * SIDE / THREADS; ++k)
#define LINE (k * (THREADS / SIDE) + THREAD_ID / SIDE)
#define EACH_PACKED(p) UNROLL for (int p = 0; p < PACK; ++p)
  EACH_LINE {
    // Past the edge, something valid is loaded and never stored.
    const i64 at0 = min(corner0 + LINE, LENGTH(0) - 1), at1 = min(corner1 + along, LENGTH(1) - 1);
    const GLOBAL u8* from = source + at0 * SOURCE_STRIDE(0) + at1 * SOURCE_STRIDE(1);
    EACH_PACKED(p) held[k][p] = *(const GLOBAL unit*)(from + p * (SOURCE_STRIDE(0) / PACK));
  }
  EACH_LINE EACH_PACKED(p) {
#if PACK == 1
    const unit turned = held[k][0];
#else
    u32 turned = 0;
    EACH_PACKED(q) turned |= (held[k][q] >> p * PACKED_BITS & ((1u << PACKED_BITS) - 1)) << q * PACKED_BITS;
#endif
    square[p][along][LINE] = turned;
  }
  BARRIER();
  EACH_LINE {
    const i64 at0 = corner0 + along, at1 = corner1 + LINE;
    GLOBAL u8* to = target + at0 * TARGET_STRIDE(0) + at1 * TARGET_STRIDE(1);
    if (at0 < LENGTH(0) && at1 < LENGTH(1))
      EACH_PACKED(p) *(GLOBAL unit*)(to + p * (TARGET_STRIDE(1) / PACK)) = square[p][LINE][along];
  }
}
#endif
