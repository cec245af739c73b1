// Narrow, odd or misaligned pieces. A tile is put together in shared memory, UNIT bytes at a time,
// so that device memory sees aligned 16-byte accesses on both sides whatever the widths are.
// Working out where each unit goes costs ten times more than moving it, so a thread does that
// once, keeps the places in registers, and moves several tiles with the next one's loads in flight.
// Bytes: each read once and written once. FLOPs: none.
//
// A run is a stretch that is contiguous in device memory, and a slot is one aligned vector that
// touches a run. No byte outside a run is read or written. Registers are what limits this
// kernel, so the plan switches off what it does not need: ROW_RUNS (a piece with a run for each
// row), PARTIAL_SLOTS, RAGGED_ENDS (of the joined array's runs) and 64-bit OFFSETs.
#include "tile.h"

typedef BYTES(UNIT) unit;
#define UNITS (16 / UNIT)
STATIC_ASSERT(unit_fits_a_bank, UNIT <= 4);
STATIC_ASSERT(slots_fit_their_fields, THREADS * VECTORS <= 2048);

// One word of padding after every 32, so that neighbouring vectors start in different banks.
#define PADDED(at) ((at) + ((at) >> 7 << 2))
#define STAGE(type, padded) ((SHARED type*)((SHARED u8*)stage + (padded)))
#define FIRST_SLOT(piece) PLACE_FIRST_SLOT(PLACE(tile.first_piece + (piece)))
#define EACH_VECTOR UNROLL for (int k = 0; k < VECTORS; ++k)
#define EACH_UNIT UNROLL for (int u = 0; u < UNITS; ++u)
#define EACH_FURTHER_END \
  NO_UNROLL for (u32 number = THREADS + THREAD_ID; number < end_units; number += THREADS)
#define JOINED(type, access) (*(GLOBAL type*)(corner + (access).offset))
#define WORD_OF(u) ((u) * UNIT / 4)
#define SHIFT_OF(u) ((u) * UNIT % 4 * 8)
#define VECTOR_OF(words) make_uint4(words[0], words[1], words[2], words[3])

// a / b, exact while a < 2^20.
INLINE u32 small_quotient(u32 a, u32 b) { return (u32)rough_divide((float)a + 0.5f, (float)b); }

// The tile's runs in the joined array. The stage mirrors their alignment, row by row.
typedef struct {
  u32 count, bytes;
  u32 origin, stage_pitch;
} Runs;

INLINE Runs find_runs(Tile tile, i64 joined_pitch) {
  const bool is_one_run = joined_pitch == tile.width;
  Runs runs;
  runs.count = is_one_run ? 1 : tile.height;
  runs.bytes = is_one_run ? tile.height * tile.width : tile.width;
  runs.origin = (u32)(u64)tile.corner & 15;
  runs.stage_pitch = tile.width + (((u32)joined_pitch - tile.width) & 15);
  return runs;
}

// One access to the joined array, if `exists`.
typedef struct {
  bool exists;
  OFFSET offset;  // from the tile's corner
  u32 staged;
} Access;

INLINE Access in_run(Runs runs, i64 joined_pitch, u32 run, u32 offset, bool exists) {
  Access access;
  access.exists = exists && run < runs.count;
  access.offset = (OFFSET)run * (OFFSET)joined_pitch + offset;
  access.staged = PADDED(runs.origin + run * runs.stage_pitch + offset);
  return access;
}

INLINE u32 head_bytes(Runs runs, u32 run) {
  return min(-(runs.origin + run * runs.stage_pitch) & 15, runs.bytes);
}

INLINE Access whole_vector(Runs runs, i64 joined_pitch, u32 number) {
  const u32 per_run = max(runs.bytes / 16, 1u), run = small_quotient(number, per_run);
  const u32 offset = head_bytes(runs, run) + (number - run * per_run) * 16;
  return in_run(runs, joined_pitch, run, offset, offset + 16 <= runs.bytes);
}

// What is left at both ends of each run gets a thread for each unit, so that it coalesces.
INLINE Access end_unit(Runs runs, i64 joined_pitch, u32 number) {
  const u32 run = number / (2 * UNITS), head = head_bytes(runs, run);
  const bool is_tail = number / UNITS % 2;
  const u32 offset = number % UNITS * UNIT + (is_tail ? head + ((runs.bytes - head) & ~15u) : 0);
  return in_run(runs, joined_pitch, run, offset, offset < (is_tail ? runs.bytes : head));
}

// A slot in a piece.
typedef struct {
  GLOBAL u8* address;
  OFFSET step;
  u32 inside;  // a bit for each unit that belongs to the run
  u32 staged[UNITS];
} Slot;
#define IS_WHOLE(slot) ((slot).inside == (1u << UNITS) - 1)
#define IS_PARTIAL(slot) (PARTIAL_SLOTS && (slot).inside)

INLINE Slot find_slot(Tile tile, Runs runs, GLOBAL u8* piece, i64 pitch, u64 place, u32 number) {
  const u32 width = min(PLACE_WIDTH(place), tile.width), row_slots = ROW_RUNS ? PLACE_ROW_SLOTS(place) : 0;
  const u32 in_piece = number - PLACE_FIRST_SLOT(place);
  const u32 run = row_slots ? small_quotient(in_piece, row_slots) : 0;
  GLOBAL u8* start = piece + (tile.row + run) * pitch + tile.skipped;
  const int offset = (int)(in_piece - run * row_slots) * 16 - (PARTIAL_SLOTS ? (int)(u64)start & 15 : 0);
  const int length = run < tile.height ? (row_slots ? width : width * tile.height) : 0;
  const int before = max(-offset, 0) / UNIT, through = min(max(length - offset, 0), 16) / UNIT;

  Slot slot;
  slot.address = start + offset;
  slot.step = (OFFSET)tile.row_step * (OFFSET)pitch + (OFFSET)tile.byte_step;
  slot.inside = ((1u << through) - 1) >> before << before;
  const u32 rows_down = small_quotient(max(offset, 0), width);
  const u32 row_at = runs.origin + (run + rows_down) * runs.stage_pitch + PLACE_COLUMN(place);
  u32 at = row_at + offset - rows_down * width, row_end = row_at + width;
  EACH_UNIT {
    slot.staged[u] = PADDED(at);
    KEEP_IN_REGISTER(slot.staged[u]);
    at += UNIT;
    if (at == row_end) row_end += runs.stage_pitch, at = row_end - width;
  }
  return slot;
}

KERNEL GROUP_SIZE_IS(THREADS) void staged(ARRAY(joined), TILE_PARAMETERS, TABLE) {
  SHARED_ARRAY u32 stage[STAGE_BYTES / 4 + STAGE_BYTES / 128 + 1];
  OPEN_TABLE();
  FIND_TILE(tile)
  const Runs runs = find_runs(tile, joined_pitch);
  const bool has_ends = (runs.origin | runs.bytes | (runs.count > 1 ? runs.stage_pitch : 0)) & 15;
  const u32 end_units = RAGGED_ENDS && has_ends ? runs.count * 2 * UNITS : 0;
  const OFFSET joined_step = (OFFSET)tile.row_step * (OFFSET)joined_pitch + (OFFSET)tile.byte_step;
  GLOBAL u8* corner = tile.corner;

  // Work out this thread's accesses.
  Access vectors[VECTORS];
  Slot slots[VECTORS];
  Access first_end = end_unit(runs, joined_pitch, THREAD_ID);
  first_end.exists &= RAGGED_ENDS;
  EACH_VECTOR {
    const u32 number = k * THREADS + THREAD_ID;
    vectors[k] = whole_vector(runs, joined_pitch, number);
    FIND_LAST(found, tile.pieces, FIRST_SLOT, number)
    const u32 piece = tile.first_piece + found;
    slots[k] = find_slot(tile, runs, PIECE(piece), PITCH(piece), PLACE(piece), number);
  }

  bytes16 held[VECTORS];
#if SPLIT
  unit held_end;
#define LOAD_TILE()                                                         \
  EACH_VECTOR if (vectors[k].exists) held[k] = JOINED(bytes16, vectors[k]); \
  if (first_end.exists) held_end = JOINED(unit, first_end)

  LOAD_TILE();
  for (u32 left = tile.repeats; left; --left) {
    // Joined array to stage, and on with the next tile's loads.
    EACH_VECTOR if (vectors[k].exists) {
      SHARED u32* words = STAGE(u32, vectors[k].staged);
      words[0] = held[k].x, words[1] = held[k].y, words[2] = held[k].z, words[3] = held[k].w;
    }
    if (first_end.exists) *STAGE(unit, first_end.staged) = held_end;
    EACH_FURTHER_END {
      const Access end = end_unit(runs, joined_pitch, number);
      if (end.exists) *STAGE(unit, end.staged) = JOINED(unit, end);
    }
    corner += joined_step;
    if (left > 1) { LOAD_TILE(); }
    BARRIER();

    // Stage to pieces.
    EACH_VECTOR {
      if (IS_WHOLE(slots[k])) {
        u32 words[4] = {0, 0, 0, 0};
        EACH_UNIT words[WORD_OF(u)] |= (u32)*STAGE(unit, slots[k].staged[u]) << SHIFT_OF(u);
        *(GLOBAL bytes16*)slots[k].address = VECTOR_OF(words);
      } else if (IS_PARTIAL(slots[k])) {
        EACH_UNIT if (slots[k].inside >> u & 1)
          ((GLOBAL unit*)slots[k].address)[u] = *STAGE(unit, slots[k].staged[u]);
      }
      slots[k].address += slots[k].step;
    }
    BARRIER();
  }
#else
#define LOAD_TILE() EACH_VECTOR if (IS_WHOLE(slots[k])) held[k] = *(GLOBAL bytes16*)slots[k].address

  LOAD_TILE();
  for (u32 left = tile.repeats; left; --left) {
    // Pieces to stage, and on with the next tile's loads.
    EACH_VECTOR {
      if (IS_WHOLE(slots[k])) {
        const u32 words[4] = {held[k].x, held[k].y, held[k].z, held[k].w};
        EACH_UNIT *STAGE(unit, slots[k].staged[u]) = (unit)(words[WORD_OF(u)] >> SHIFT_OF(u));
      } else if (IS_PARTIAL(slots[k])) {
        EACH_UNIT if (slots[k].inside >> u & 1)
          *STAGE(unit, slots[k].staged[u]) = ((const GLOBAL unit*)slots[k].address)[u];
      }
      slots[k].address += slots[k].step;
    }
    if (left > 1) { LOAD_TILE(); }
    BARRIER();

    // Stage to joined array.
    EACH_VECTOR if (vectors[k].exists) {
      SHARED u32* words = STAGE(u32, vectors[k].staged);
      JOINED(bytes16, vectors[k]) = VECTOR_OF(words);
    }
    if (first_end.exists) JOINED(unit, first_end) = *STAGE(unit, first_end.staged);
    EACH_FURTHER_END {
      const Access end = end_unit(runs, joined_pitch, number);
      if (end.exists) JOINED(unit, end) = *STAGE(unit, end.staged);
    }
    corner += joined_step;
    BARRIER();
  }
#endif
}
