// Wide pieces whose rows are whole, aligned 16-byte vectors: a thread moves one vector.
// More vectors a thread, or cache hints, spread the addresses in flight and were slower on an H100.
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
  const INDEX vector = (INDEX)GROUP_ID * THREADS + THREAD_ID;
  const INDEX row = rows == 1 ? vector >= (INDEX)columns : vector / (INDEX)columns;
  const INDEX column = vector - row * (INDEX)columns;
  if (row >= (INDEX)rows) return;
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
  *(GLOBAL bytes16*)TARGET(in_piece, in_joined) = *(GLOBAL bytes16*)SOURCE(in_piece, in_joined);
}
