// Narrow, odd or misaligned pieces. A tile is put together in shared memory, UNIT bytes at a time,
// so that device memory sees aligned 16-byte accesses on both sides whatever the widths are.
// Bytes: each read once and written once. FLOPs: none.
//
// A run is a stretch that is contiguous in device memory, and a slot is one aligned vector that
// touches a run. No byte outside a run is read or written.
#include "tile.h"

typedef BYTES(UNIT) unit;
#define UNITS (16 / UNIT)
STATIC_ASSERT(unit_fits_a_bank, UNIT <= 4);
STATIC_ASSERT(slots_fit_their_fields, THREADS * VECTORS <= 2048);

// One word of padding after every 32, so that neighbouring vectors start in different banks.
#define STAGE(type, at) (*(SHARED type*)((SHARED u8*)stage + (at) + ((at) >> 7 << 2)))

// a / b, exact while a < 2^20.
INLINE u32 small_quotient(u32 a, u32 b) { return (u32)ROUGH_DIVIDE((float)a + 0.5f, (float)b); }

// A slot on the pieces' side, and the walk of its units through the stage.
typedef struct {
  GLOBAL u8* address;
  u32 begin, end;  // which of its 16 bytes belong to the run
  u32 at;          // where byte `begin` is staged
  u32 row_end;     // where that row of the piece ends in the stage
  u32 width;
} Slot;

INLINE u32 next_unit(Slot* slot, u32 stage_pitch) {
  const u32 at = slot->at;
  slot->at += UNIT;
  if (slot->at == slot->row_end) {
    slot->row_end += stage_pitch;
    slot->at = slot->row_end - slot->width;
  }
  return at;
}

#define IS_WHOLE(slot) ((slot).end - (slot).begin == 16)
#define FIRST_SLOT(piece) PLACE_FIRST_SLOT(PLACE(tile.first_piece + (piece)))

#ifdef MIN_BLOCKS
KERNEL __launch_bounds__(THREADS, MIN_BLOCKS)
#else
KERNEL GROUP_SIZE_IS(THREADS)
#endif
void staged(ARRAY(joined), TILE_PARAMETERS, TABLE) {
  SHARED_ARRAY u32 stage[STAGE_BYTES / 4 + STAGE_BYTES / 128 + 1];
  OPEN_TABLE();
  FIND_TILE(tile)

  // The stage mirrors the joined array's alignment, row by row.
  const u32 origin = (u32)(u64)tile.corner & 15;
  const u32 stage_pitch = tile.width + (((u32)joined_pitch - tile.width) & 15);
  const bool is_one_run = joined_pitch == tile.width;
  const u32 runs = is_one_run ? 1 : tile.height;
  const u32 run_bytes = is_one_run ? tile.height * tile.width : tile.width;
  const u32 run_vectors = max(run_bytes / 16, 1u);

  // Sets `offset` in the run, `run`, and whether joined vector k is whole.
#define FIND_JOINED_VECTOR(k)                                                              \
  const u32 vector = (k) * THREADS + THREAD_ID, run = small_quotient(vector, run_vectors); \
  const u32 run_at = origin + run * stage_pitch;                                           \
  const u32 offset = (-run_at & 15) + (vector - run * run_vectors) * 16;                   \
  const bool is_whole = run < runs && offset + 16 <= run_bytes;                            \
  GLOBAL bytes16* in_joined = (GLOBAL bytes16*)(tile.corner + run * joined_pitch + offset)

  // The joined runs' ragged ends get a thread for each unit, so that their accesses coalesce.
#define MOVE_JOINED_ENDS()                                                                 \
  if ((origin | run_bytes | (runs > 1 ? stage_pitch : 0)) & 15) {                          \
    for (u32 i = THREAD_ID; i < runs * 2 * UNITS; i += THREADS) {                          \
      const u32 run = i / (2 * UNITS), run_at = origin + run * stage_pitch;                \
      const u32 head = min(-run_at & 15, run_bytes);                                       \
      const bool is_tail = i / UNITS % 2;                                                  \
      const u32 offset = i % UNITS * UNIT + (is_tail ? head + ((run_bytes - head) & ~15u) : 0); \
      GLOBAL unit* in_joined = (GLOBAL unit*)(tile.corner + run * joined_pitch + offset);  \
      if (offset < (is_tail ? run_bytes : head)) MOVE_END(in_joined, run_at + offset);     \
    }                                                                                      \
  }

  bytes16 held[VECTORS];
#if SPLIT
  // Joined array to stage.
  UNROLL for (int k = 0; k < VECTORS; ++k) {
    FIND_JOINED_VECTOR(k);
    if (is_whole) held[k] = load_once(in_joined);
  }
#define MOVE_END(in_joined, at) STAGE(unit, at) = *(in_joined)
  MOVE_JOINED_ENDS()
  UNROLL for (int k = 0; k < VECTORS; ++k) {
    FIND_JOINED_VECTOR(k);
    if (!is_whole) continue;
    SHARED u32* words = &STAGE(u32, run_at + offset);
    words[0] = held[k].x, words[1] = held[k].y, words[2] = held[k].z, words[3] = held[k].w;
  }
  BARRIER();
#endif

  // Find this thread's slots among the pieces.
  Slot slots[VECTORS];
  UNROLL for (int k = 0; k < VECTORS; ++k) {
    const u32 number = k * THREADS + THREAD_ID;
    FIND_LAST(found, tile.pieces, FIRST_SLOT, number)
    const u32 piece = tile.first_piece + found;
    const u64 place = PLACE(piece);
    const u32 width = min(PLACE_WIDTH(place), tile.width), row_slots = PLACE_ROW_SLOTS(place);
    const u32 in_piece = number - PLACE_FIRST_SLOT(place);
    const u32 run = row_slots ? small_quotient(in_piece, row_slots) : 0;
    GLOBAL u8* start = PIECE(piece) + (tile.row + run) * PITCH(piece) + tile.skipped;
    const int offset = (int)(in_piece - run * row_slots) * 16 - (int)((u32)(u64)start & 15);
    const int length = run < tile.height ? (row_slots ? width : width * tile.height) : 0;
    const u32 first = max(offset, 0), rows_down = small_quotient(first, width);
    const u32 row_at = origin + (run + rows_down) * stage_pitch + PLACE_COLUMN(place);
    slots[k].address = start + offset;
    slots[k].begin = first - offset;
    slots[k].end = max(min(length - offset, 16), (int)slots[k].begin);
    slots[k].at = row_at + first - rows_down * width;
    slots[k].row_end = row_at + width;
    slots[k].width = width;
#if !SPLIT
    if (IS_WHOLE(slots[k])) held[k] = load_once((const GLOBAL bytes16*)slots[k].address);
#endif
  }

  // Between the pieces and the stage.
  UNROLL for (int k = 0; k < VECTORS; ++k) {
    Slot slot = slots[k];
    if (IS_WHOLE(slot)) {
#if SPLIT
      u32 words[4] = {0, 0, 0, 0};
      UNROLL for (int u = 0; u < UNITS; ++u) {
        const u32 at = next_unit(&slot, stage_pitch);
        words[u * UNIT / 4] |= (u32)STAGE(unit, at) << (u * UNIT % 4 * 8);
      }
      store_once((GLOBAL bytes16*)slot.address, make_uint4(words[0], words[1], words[2], words[3]));
#else
      const u32 words[4] = {held[k].x, held[k].y, held[k].z, held[k].w};
      UNROLL for (int u = 0; u < UNITS; ++u) {
        const u32 at = next_unit(&slot, stage_pitch);
        STAGE(unit, at) = (unit)(words[u * UNIT / 4] >> (u * UNIT % 4 * 8));
      }
#endif
    } else {
      for (u32 byte = slot.begin; byte < slot.end; byte += UNIT) {
        const u32 at = next_unit(&slot, stage_pitch);
        GLOBAL unit* in_piece = (GLOBAL unit*)(slot.address + byte);
#if SPLIT
        *in_piece = STAGE(unit, at);
#else
        STAGE(unit, at) = *in_piece;
#endif
      }
    }
  }

#if !SPLIT
  // Stage to joined array.
  BARRIER();
  UNROLL for (int k = 0; k < VECTORS; ++k) {
    FIND_JOINED_VECTOR(k);
    if (!is_whole) continue;
    SHARED u32* words = &STAGE(u32, run_at + offset);
    store_once(in_joined, make_uint4(words[0], words[1], words[2], words[3]));
  }
#define MOVE_END(in_joined, at) *(in_joined) = STAGE(unit, at)
  MOVE_JOINED_ENDS()
#endif
}
