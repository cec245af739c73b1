// A work-group keeps a patch of the input, with its halo, and a slice of the filters in shared
// memory, CHANNELS at a time. A thread has ROWS × COLUMNS pixels of FILTERS filters in registers,
// so an input that it loads serves every tap and filter that meets it. Each filter's weights are
// contiguous. With SPLIT > 1, that many teams share the channels, which fills a device that a small
// layer would leave idle.
// FLOPs: 2 · outputs · channels · R · S. Bytes: x once for each TILE_K filters, plus the halos.
#include "convolution.h"

// A team is ACROSS × DOWN × IMAGES threads for pixels, times DEEP for filters.
#define TILE_W (ACROSS * COLUMNS)
#define TILE_H (DOWN * ROWS)
#define TILE_K (DEEP * FILTERS)
#define PIXEL_THREADS (ACROSS * DOWN * IMAGES)
#define TEAM (THREADS / SPLIT)
// A thread's rows are neighbours if they share inputs. If not, neighbouring threads' rows are.
#define ROW_OF(thread, i) (R > 1 ? (thread) * ROWS + (i) : (thread) + (i) * DOWN)

#define PATCH_H ROWS_READ(TILE_H)
#define PLANE (IMAGES * PATCH_H * PITCH)
#define TAP_PITCH (TILE_K + 4)
#define TAPS_START (CEIL_DIV(CHANNELS * PLANE, 4) * 4)
#define STAGE (TAPS_START + CHANNELS * R * S * TAP_PITCH)
#define HANDOVER (SPLIT > 1 ? TEAM * ROWS * COLUMNS * FILTERS : 0)
STATIC_ASSERT(filters_come_in_fours, FILTERS % 4 == 0 && THREADS % 8 == 0);
STATIC_ASSERT(a_team_covers_the_tile, TEAM >= CEIL_DIV(PIXEL_THREADS, 2) * 2 * DEEP);

// The patch is fetched in pieces of PIECE floats. A small one is shared out by channel as well.
#define PIECES (PLANE / PIECE)
#define FETCHERS (PIECES < THREADS ? THREADS / PIECES : 1)
#define PLACES CEIL_DIV(PIECES, THREADS)

typedef struct __attribute__((aligned(16))) { float at[4]; } Quad;
typedef PACK(STORED) Stored;

// Starts copying `count` elements, or zeros. Only CUDA can do so without waiting for them.
#if __CUDA_ARCH__ >= 800 && !IS_HALF
#define FETCH(count, to, from, exists)                                                        \
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"                                \
               :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "n"(4 * (count)),        \
                  "r"((exists) ? 4 * (count) : 0) : "memory")
#define WAIT_FOR_FETCHES() asm volatile("cp.async.wait_all;" ::: "memory")
#else
#define FETCH(count, to, from, exists) FOR(e, count) (to)[e] = (exists) ? widened((from)[e]) : 0.0f
#define WAIT_FOR_FETCHES()
#endif

KERNEL GROUP_SIZE_AND_RESIDENTS(THREADS, RESIDENTS) void tiled(CONVOLUTION) {
  SHARED_ARRAY float stages[2 * STAGE > HANDOVER ? 2 * STAGE : HANDOVER];
  u32 rest = GROUP_ID;
  const int first_filter = take(&rest, CEIL_DIV(filters, TILE_K)) * TILE_K;
  const int left = take(&rest, CEIL_DIV(out_width, TILE_W)) * TILE_W;
  const int top = take(&rest, CEIL_DIV(out_height, TILE_H)) * TILE_H;
  const int group = take(&rest, groups), first_image = rest * IMAGES;

  // What this thread fetches: the same places of every channel, and every eighth tap of some filters.
  const int fetcher = FETCHERS > 1 ? THREAD_ID / PIECES : 0;
  const int first_piece = FETCHERS > 1 ? THREAD_ID % PIECES : THREAD_ID;
  Offset places[PLACES];
  bool exists[PLACES];
  FOR(i, PLACES) {
    rest = (first_piece + i * THREADS) * PIECE;
    const int column = left * STRIDE_W - pad_left + take(&rest, PITCH);
    const int row = top * STRIDE_H - pad_top + take(&rest, PATCH_H), image = first_image + rest;
    exists[i] = IS_INSIDE(row, column) && image < images;
    places[i] = exists[i] ? image * x_image + row * x_row + column * x_column : 0;
  }
  const GLOBAL element* planes = START(const element, x) + group * channels * x_channel;
  const GLOBAL element* taps = START(const element, w) + group * filters * w_filter + THREAD_ID % 8;

#define FETCH_STEP(first, stage)                                                              \
  FOR(turn, CEIL_DIV(CHANNELS, FETCHERS)) {                                                   \
    const int c = turn * FETCHERS + fetcher;                                                  \
    const GLOBAL element* plane = planes + ((first) + c) * x_channel;                         \
    if (c < min(CHANNELS, channels - (first)) && fetcher < FETCHERS) FOR(i, PLACES) {         \
      SHARED float* to = (stage) + c * PLANE + (first_piece + i * THREADS) * PIECE;           \
      if (first_piece + i * THREADS < PIECES) { FETCH(PIECE, to, plane + places[i], exists[i]); } \
    }                                                                                         \
  }                                                                                           \
  FOR(turn, CEIL_DIV(TILE_K, THREADS / 8)) {                                                  \
    const int k = turn * (THREADS / 8) + THREAD_ID / 8;                                       \
    const GLOBAL element* from = taps + min(first_filter + k, filters - 1) * w_filter + (first) * R * S; \
    SHARED float* to = (stage) + TAPS_START + THREAD_ID % 8 * TAP_PITCH + k;                  \
    const int count = min(CHANNELS, channels - (first)) * R * S - THREAD_ID % 8;              \
    if (k < TILE_K) FOR(j, CEIL_DIV(CHANNELS * R * S, 8)) {                                   \
      if (j * 8 < count) { FETCH(1, to + j * 8 * TAP_PITCH, from + j * 8, true); }            \
    }                                                                                         \
  }

  // What it computes. Pairs of threads read the same inputs and pairs the same weights, which
  // halves the cost of a 16-byte read of shared memory.
  const int team = THREAD_ID / TEAM, member = THREAD_ID % TEAM, deep = member / 2 % DEEP;
  const int pixel = member / (2 * DEEP) * 2 + member % 2;
  rest = min(pixel, PIXEL_THREADS - 1);
  const int across = take(&rest, ACROSS), down = take(&rest, DOWN), image = rest;
  const int window = (image * PATCH_H + ROW_OF(down, 0) * STRIDE_H) * PITCH + across * COLUMNS * STRIDE_W;

  float totals[ROWS][COLUMNS][FILTERS] = {{{0}}};
  FETCH_STEP(0, stages);
  int buffer = 0;
  NO_UNROLL for (int first = 0; first < channels; first += CHANNELS, buffer ^= 1) {
    WAIT_FOR_FETCHES();
    BARRIER();
    if (first + CHANNELS < channels) { FETCH_STEP(first + CHANNELS, stages + (buffer ^ 1) * STAGE); }

#define MULTIPLY(c)                                                                           \
  FOR_FILTER_ROWS(r) FOR_FILTER_COLUMNS(s) {                                                  \
    const int tap = TAPS_START + (((c) * R + r) * S + s) * TAP_PITCH + deep * 4;              \
    const int corner = (c) * PLANE + window + r * DILATION_H * PITCH + s * DILATION_W;        \
    Quad weights[FILTERS / 4];                                                                \
    FOR(k, FILTERS / 4) weights[k] = *(SHARED Quad*)&stages[buffer * STAGE + tap + k * 4 * DEEP]; \
    FOR(i, ROWS) FOR(j, COLUMNS) {                                                            \
      const float value = stages[buffer * STAGE + corner + ROW_OF(0, i) * STRIDE_H * PITCH + j * STRIDE_W]; \
      FOR(along, FILTERS) {                                                                   \
        const int k = (i * COLUMNS + j) % 2 ? FILTERS - 1 - along : along; /* Reuses an operand. */ \
        totals[i][j][k] += value * weights[k / 4].at[k % 4];                                  \
      }                                                                                       \
    }                                                                                         \
  }
    const int count = min(CHANNELS, channels - first);
    if (R * S == 1 && count == CHANNELS) {  // One channel would be too short a loop body.
      FOR(turn, CHANNELS / SPLIT) { MULTIPLY(turn * SPLIT + team) }
    } else {
      NO_UNROLL for (int c = team; c < count; c += SPLIT) { MULTIPLY(c) }
    }
  }

#define EACH_TOTAL FOR(i, ROWS) FOR(j, COLUMNS) FOR(k, FILTERS)
#define HANDED stages[((i * COLUMNS + j) * FILTERS + k) * TEAM + member]
  BARRIER();  // PoCL needs this one even with a single team.
  NO_UNROLL for (int giver = 1; giver < SPLIT; ++giver) {
    if (team == giver) EACH_TOTAL HANDED = totals[i][j][k];
    BARRIER();
    if (team == 0) EACH_TOTAL totals[i][j][k] += HANDED;
    BARRIER();
  }
  if (team > 0 || pixel >= PIXEL_THREADS || first_image + image >= images) return;

  // STORED neighbours go out together: filters if CHANNELS_LAST, else columns.
  const int column = left + across * COLUMNS;
  GLOBAL element* to = START(element, y) + (first_image + image) * y_image + column * y_column;
#define FILTER_OF(k) (first_filter + (k) / 4 * 4 * DEEP + deep * 4 + (k) % 4)
  FOR(k, FILTERS) {
    const float shift = BIAS(group * filters + min(FILTER_OF(k), filters - 1));
    if (HAS_BIAS) FOR(i, ROWS) FOR(j, COLUMNS) totals[i][j][k] += shift;
  }
  EACH_TOTAL {
    const int row = top + ROW_OF(down, i);
    if ((CHANNELS_LAST ? k : j) % STORED) continue;
    Stored results;
    FOR(e, STORED) results.at[e] = narrowed(CHANNELS_LAST ? totals[i][j][k + e] : totals[i][j + e][k]);
    if (row < out_height && column + j < out_width && FILTER_OF(k) < filters)
      *(GLOBAL Stored*)(to + (group * filters + FILTER_OF(k)) * y_channel + row * y_row + j * y_column) = results;
  }
}
