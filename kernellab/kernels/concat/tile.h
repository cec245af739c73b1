// A work-group's tile: a band of rows, across several narrow pieces or part of one wide piece.
// A work-group may move several tiles that are laid out alike: further down, or further right.
// tiles.py packs the geometry: each piece's pitch, each piece's place, then five words a strip.
#include "table.h"

// A work-group takes up to `repeats` full bands that are `turn` apart, or, if `turn` is 0, that many
// neighbouring full tiles of a strip. A last, shorter band or tile has a work-group of its own.
#define TILE_PARAMETERS                                                                       \
  u32 count, i64 joined_pitch, u64 rows, u32 band_rows, u32 full_bands, u32 groups_down,      \
  u32 groups_across, u32 strips, u32 repeats, u32 turn

#define PITCH(piece) ((i64)WORD(count + (piece)))
#define PLACE(piece) WORD(2 * count + (piece))
#define PLACE_FIRST_SLOT(place) ((u32)(place) & 0xffff)
#define PLACE_ROW_SLOTS(place) ((u32)(place) >> 16)  // 0 if the piece's rows are one run
#define PLACE_COLUMN(place) ((u32)((place) >> 32) & 0xffff)
#define PLACE_WIDTH(place) ((u32)((place) >> 48))

#define STRIP(strip, word) WORD(3 * count + 5 * (strip) + (word))
#define STRIP_FIRST_GROUP(strip) ((u32)STRIP(strip, 0))
#define STRIP_FIRST_PIECE(strip) ((u32)(STRIP(strip, 0) >> 32) & 0xffff)
#define STRIP_PIECES(strip) ((u32)(STRIP(strip, 0) >> 48))
#define STRIP_COLUMN(strip) STRIP(strip, 1)
#define STRIP_WIDTH(strip) STRIP(strip, 2)
#define STRIP_TILE_WIDTH(strip) ((u32)STRIP(strip, 3))
#define STRIP_FULL_TILES(strip) ((u32)STRIP(strip, 4))
#define STRIP_GROUPS(strip) ((u32)(STRIP(strip, 4) >> 32))

typedef struct {
  GLOBAL u8* corner;  // in the joined array
  i64 row;
  u64 skipped;        // bytes of a wide piece's row to the left of the tile
  u32 height, width, first_piece, pieces;
  u32 repeats;        // how many tiles, each `row_step` rows and `byte_step` bytes after the last
  i64 row_step, byte_step;
} Tile;

#define FIND_TILE(tile)                                                                       \
  Tile tile;                                                                                  \
  {                                                                                           \
    const u32 down = GROUP_ID / groups_across, group = GROUP_ID - down * groups_across;       \
    FIND_LAST(searched, strips == groups_across ? 1 : strips, STRIP_FIRST_GROUP, group)       \
    const u32 strip = strips == groups_across ? group : searched;                             \
    const u32 across = group - STRIP_FIRST_GROUP(strip);                                      \
    const u32 full_tiles = STRIP_FULL_TILES(strip), full_width = STRIP_TILE_WIDTH(strip);     \
    const u32 lane = down & (turn - 1);                                                       \
    const u32 band = down >= groups_down ? full_bands                                         \
                     : turn ? (down - lane) * repeats + lane : down;                          \
    const u32 part = across >= STRIP_GROUPS(strip) ? full_tiles                               \
                     : turn ? across : across * repeats;                                      \
    const u32 further = turn ? (full_bands - band + turn - 1) >> (31 - clz(turn))             \
                             : full_tiles - part;                                             \
    tile.repeats = max(min(further, repeats), 1u);                                            \
    tile.row_step = (i64)turn * band_rows;                                                    \
    tile.byte_step = turn ? 0 : full_width;                                                   \
    tile.row = (i64)band * band_rows;                                                         \
    tile.skipped = (u64)part * full_width;                                                    \
    tile.height = (u32)min(rows - tile.row, (u64)band_rows);                                  \
    tile.width = (u32)min(STRIP_WIDTH(strip) - tile.skipped, (u64)full_width);                \
    tile.first_piece = STRIP_FIRST_PIECE(strip);                                              \
    tile.pieces = STRIP_PIECES(strip);                                                        \
    tile.corner = START(u8, joined) + tile.row * joined_pitch;                                \
    tile.corner += STRIP_COLUMN(strip) + tile.skipped;                                        \
  }
