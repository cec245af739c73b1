// A work-group's tile: a band of rows, across several narrow pieces or part of one wide piece.
// tiles.py packs the geometry: each piece's pitch, each piece's place, then four words a strip.
#include "table.h"

#define TILE_PARAMETERS \
  u32 count, i64 joined_pitch, u64 rows, u32 band_rows, u32 band_tiles, u32 strips

#define PITCH(piece) ((i64)WORD(count + (piece)))
#define PLACE(piece) WORD(2 * count + (piece))
#define PLACE_FIRST_SLOT(place) ((u32)(place) & 0xffff)
#define PLACE_ROW_SLOTS(place) ((u32)(place) >> 16)  // 0 if the piece's rows are one run
#define PLACE_COLUMN(place) ((u32)((place) >> 32) & 0xffff)
#define PLACE_WIDTH(place) ((u32)((place) >> 48))
#define STRIP(strip, word) WORD(3 * count + 4 * (strip) + (word))
#define STRIP_FIRST_TILE(strip) ((u32)STRIP(strip, 0))

typedef struct {
  GLOBAL u8* corner;  // in the joined array
  i64 row;
  u64 skipped;        // bytes of a wide piece's row to the left of this tile
  u32 height, width, first_piece, pieces;
} Tile;

#define FIND_TILE(tile)                                                               \
  Tile tile;                                                                          \
  {                                                                                   \
    const u32 band = GROUP_ID / band_tiles, across = GROUP_ID - band * band_tiles;    \
    FIND_LAST(searched, strips == band_tiles ? 1 : strips, STRIP_FIRST_TILE, across)  \
    const u32 strip = strips == band_tiles ? across : searched;                       \
    const u32 full_width = (u32)STRIP(strip, 3);                                      \
    tile.row = (i64)band * band_rows;                                                 \
    tile.skipped = (u64)(across - STRIP_FIRST_TILE(strip)) * full_width;              \
    tile.height = (u32)min(rows - tile.row, (u64)band_rows);                          \
    tile.width = (u32)min(STRIP(strip, 2) - tile.skipped, (u64)full_width);           \
    tile.first_piece = (u32)(STRIP(strip, 0) >> 32) & 0xffff;                         \
    tile.pieces = (u32)(STRIP(strip, 0) >> 48);                                       \
    tile.corner = START(u8, joined) + tile.row * joined_pitch + STRIP(strip, 1) + tile.skipped; \
  }
