// For CPUs, whose cache is the stage: one thread moves a whole tile, piece by piece, while the
// tile's rows of the joined array stay in L1. Unaligned moves cost a CPU little.
// Bytes: each read once and written once. FLOPs: none.
#include "tile.h"

#define EACH_ROW for (u32 r = 0; r < tile.height; ++r, source += source_pitch, target += target_pitch)
#define MOVE(size, at)                                                 \
  {                                                                    \
    typedef struct { u8 bytes[size]; } Chunk;                          \
    *(GLOBAL Chunk*)(target + (at)) = *(const GLOBAL Chunk*)(source + (at)); \
  }
// Each row in chunks of `size`. The last chunk steps back to end with the row.
#define MOVE_ROWS(size)                                                \
  if (width == size) EACH_ROW MOVE(size, 0)                            \
  else EACH_ROW {                                                      \
    NO_UNROLL for (u32 at = 0; at < width - size; at += size) MOVE(size, at) \
    MOVE(size, width - size)                                           \
  }

KERNEL GROUP_SIZE_IS(1) void blocked(ARRAY(joined), TILE_PARAMETERS, TABLE) {
  OPEN_TABLE();
  FIND_TILE(tile)
  for (u32 piece = tile.first_piece; piece < tile.first_piece + tile.pieces; ++piece) {
    const u32 width = min(PLACE_WIDTH(PLACE(piece)), tile.width);
    const i64 pitch = PITCH(piece);
    GLOBAL u8* in_piece = PIECE(piece) + tile.row * pitch + tile.skipped;
    GLOBAL u8* in_joined = tile.corner + PLACE_COLUMN(PLACE(piece));
    const GLOBAL u8* source = SOURCE(in_piece, in_joined);
    GLOBAL u8* target = TARGET(in_piece, in_joined);
    const i64 source_pitch = SOURCE(pitch, joined_pitch), target_pitch = TARGET(pitch, joined_pitch);
    if (width >= 64) { MOVE_ROWS(64) }
    else if (width >= 16) { MOVE_ROWS(16) }
    else if (width >= 8) { MOVE_ROWS(8) }
    else if (width >= 4) { MOVE_ROWS(4) }
    else if (width >= 2) { MOVE_ROWS(2) }
    else { MOVE_ROWS(1) }
  }
}
