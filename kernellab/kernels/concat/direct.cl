// Every row of every piece is whole, aligned 16-byte vectors, so nothing needs staging.
// A thread finds the piece of one column once, and moves ROWS vectors down that column.
// Bytes: each read once and written once. FLOPs: none.
//
// Geometry, unless the pieces are ALIKE: each piece's first column, then each piece's pitch.
#include "table.h"

#define FIRST_COLUMN(piece) ((INDEX)WORD(count + (piece)))
#define PITCH(piece) ((i64)WORD(2 * count + (piece)))

KERNEL GROUP_SIZE_IS(THREADS) void direct(
    ARRAY(joined), u32 count, i64 joined_pitch, u64 rows, u64 columns,
    u64 alike_columns, i64 alike_pitch, TABLE) {
  OPEN_TABLE();
  bytes16 held[ITEMS][ROWS];
  GLOBAL u8* target[ITEMS];
  i64 target_pitch[ITEMS];
  u32 height[ITEMS];

  // Start every load before the first store.
  UNROLL for (int k = 0; k < ITEMS; ++k) {
    const INDEX item = ((INDEX)GROUP_ID * ITEMS + k) * THREADS + THREAD_ID;
    const INDEX band = item / (INDEX)columns;
    const INDEX column = item - band * (INDEX)columns;
    const INDEX row = band * ROWS;
    height[k] = row < (INDEX)rows ? (u32)min((INDEX)rows - row, (INDEX)ROWS) : 0;
#if ALIKE
    const u32 piece = column / (INDEX)alike_columns;
    const INDEX first_column = piece * (INDEX)alike_columns;
    const i64 pitch = alike_pitch;
#else
    FIND_LAST(piece, count, FIRST_COLUMN, column)
    const INDEX first_column = FIRST_COLUMN(piece);
    const i64 pitch = PITCH(piece);
#endif
    GLOBAL u8* in_piece = PIECE(piece) + (i64)row * pitch + (u64)(column - first_column) * 16;
    GLOBAL u8* in_joined = START(u8, joined) + (i64)row * joined_pitch + (u64)column * 16;
    target[k] = TARGET(in_piece, in_joined);
    target_pitch[k] = TARGET(pitch, joined_pitch);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const GLOBAL u8* source = SOURCE(in_piece + r * pitch, in_joined + r * joined_pitch);
      if (r < height[k]) held[k][r] = load_once((const GLOBAL bytes16*)source);
    }
  }

  UNROLL for (int k = 0; k < ITEMS; ++k) {
    UNROLL for (int r = 0; r < ROWS; ++r) {
      if (r < height[k]) store_once((GLOBAL bytes16*)(target[k] + r * target_pitch[k]), held[k][r]);
    }
  }
}
