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
#define PIXELS (ROWS * COLUMNS)
#define LONGER (FILTERS > PIXELS ? FILTERS : PIXELS)
#define SHORTER (FILTERS * PIXELS / LONGER)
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
STATIC_ASSERT(whole_turns, UNROLLED == 1 || (WHOLE_STEPS && CHANNELS % (SPLIT * UNROLLED) == 0));
STATIC_ASSERT(a_team_covers_the_tile, TEAM >= CEIL_DIV(PIXEL_THREADS, 2) * 2 * DEEP);

// The patch is fetched in pieces of PIECE floats. A small one is shared out by channel as well,
// among FETCHERS sets of threads.
#define PIECES (PLANE / PIECE)
#define PLACES CEIL_DIV(PIECES, THREADS)
#define TAP_TURNS CEIL_DIV(TILE_K, THREADS / 8)

typedef struct __attribute__((aligned(16))) { float at[4]; } Quad;
typedef PACK(STORED) Stored;

// Starts copying `count` elements if `wanted`. Only CUDA can do so without waiting for them.
#if __CUDA_ARCH__ >= 800 && !IS_HALF
#define FETCH(count, to, from, wanted)                                                        \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], %2; }" \
               :: "r"((u32)__cvta_generic_to_shared(stages) + 4 * (to)), "l"(from),           \
                  "n"(4 * (count)), "r"((int)(wanted)) : "memory")
#else
#define FETCH(count, to, from, wanted) if (wanted) FOR(e, count) stages[(to) + e] = widened((from)[e])
#endif

KERNEL GROUP_SIZE_AND_RESIDENTS(THREADS, RESIDENTS) void tiled(CONVOLUTION) {
  SHARED_ARRAY float stages[2 * STAGE > HANDOVER ? 2 * STAGE : HANDOVER];
  u32 rest = GROUP_ID;
  const int first_filter = take(&rest, CEIL_DIV(filters, TILE_K)) * TILE_K;
  const int left = take(&rest, CEIL_DIV(out_width, TILE_W)) * TILE_W;
  const int top = take(&rest, CEIL_DIV(out_height, TILE_H)) * TILE_H;
  TAKE_SLICE(rest);
  const int group = take(&rest, groups), first_image = rest * IMAGES;

  // What this thread fetches: the same places of every channel, and every eighth tap of some filters.
  const int fetcher = FETCHERS > 1 ? THREAD_ID / PIECES : 0;
  const int first_piece = FETCHERS > 1 ? THREAD_ID % PIECES : THREAD_ID;
  const GLOBAL element* planes = START(const element, x) + (group * group_channels + fetcher) * x_channel;
  const int piece_place = fetcher * PLANE + first_piece * PIECE;
  const GLOBAL element* pieces[PLACES];
  bool exists[PLACES];
  FOR(i, PLACES) {
    rest = (first_piece + i * THREADS) * PIECE;
    const bool is_mine = rest < PLANE && fetcher < FETCHERS;
    const int column = left * STRIDE_W - pad_left + take(&rest, PITCH);
    const int row = top * STRIDE_H - pad_top + take(&rest, PATCH_H), image = first_image + rest;
    exists[i] = is_mine && IS_INSIDE(row, column) && image < images;
    pieces[i] = planes + (exists[i] ? image * x_image + row * x_row + column * x_column : 0);
    if (is_mine && !exists[i])  // Padding is written once.
      FOR(stage, 2) FOR(turn, CHANNELS / FETCHERS) FOR(e, PIECE)
        stages[stage * STAGE + turn * FETCHERS * PLANE + piece_place + i * THREADS * PIECE + e] = 0;
  }
  const int tap_place = TAPS_START + THREAD_ID % 8 * TAP_PITCH + THREAD_ID / 8;
  const GLOBAL element* taps[TAP_TURNS];
  FOR(turn, TAP_TURNS) {
    const int filter = min(first_filter + turn * (THREADS / 8) + (int)THREAD_ID / 8, filters - 1);
    taps[turn] = START(const element, w) + (group * filters + filter) * w_filter + THREAD_ID % 8;
  }

  // The next `count` channels. WHOLE_STEPS says that there are always CHANNELS of them.
#define FETCH_STEP(count, stage)                                                              \
  FOR(turn, CHANNELS / FETCHERS) FOR(i, PLACES) {                                             \
    FETCH(PIECE, (stage) + turn * FETCHERS * PLANE + piece_place + i * THREADS * PIECE, pieces[i], \
          exists[i] && (WHOLE_STEPS || turn * FETCHERS + fetcher < (count)));                 \
    pieces[i] += FETCHERS * x_channel;                                                        \
  }                                                                                           \
  FOR(turn, TAP_TURNS) {                                                                      \
    FOR(j, CEIL_DIV(CHANNELS * R * S, 8))                                                     \
      FETCH(1, (stage) + tap_place + j * 8 * TAP_PITCH + turn * (THREADS / 8), taps[turn] + j * 8, \
            turn * (THREADS / 8) + THREAD_ID % THREADS / 8 < TILE_K &&                        \
            j * 8 + THREAD_ID % 8 < (WHOLE_STEPS ? CHANNELS : min(CHANNELS, count)) * R * S); \
    taps[turn] += CHANNELS * R * S;                                                           \
  }

  // What it computes. Pairs of threads read the same inputs and pairs the same weights, which
  // halves the cost of a 16-byte read of shared memory.
  const int team = SPLIT > 1 ? THREAD_ID / TEAM : 0, member = THREAD_ID % TEAM;
  int deep = member / 2 % DEEP;
  const int pixel = member / (2 * DEEP) * 2 + member % 2;
  rest = min(pixel, PIXEL_THREADS - 1);
  const int across = take(&rest, ACROSS), down = take(&rest, DOWN), image = rest;
  const int window = (image * PATCH_H + ROW_OF(down, 0) * STRIDE_H) * PITCH + across * COLUMNS * STRIDE_W;

  float totals[ROWS][COLUMNS][FILTERS] = {{{0}}};
  FETCH_STEP(channels, 0);
  int buffer = 0;
  NO_UNROLL for (int first = 0; first < channels; first += CHANNELS, buffer ^= 1) {
    WAIT_FOR_FETCHES();
    BARRIER();
    if (first + CHANNELS < channels) { FETCH_STEP(channels - first - CHANNELS, (buffer ^ 1) * STAGE); }

    const int count = WHOLE_STEPS ? CHANNELS : min(CHANNELS, channels - first);
    NO_UNROLL for (int next = team; next < count; next += SPLIT * UNROLLED) FOR(turn, UNROLLED) {
      const int c = next + turn * SPLIT;
      FOR_FILTER_ROWS(r) FOR_FILTER_COLUMNS(s) {
        const int tap = buffer * STAGE + TAPS_START + ((c * R + r) * S + s) * TAP_PITCH + deep * 4;
        const int corner = buffer * STAGE + c * PLANE + window + r * DILATION_H * PITCH + s * DILATION_W;
        Quad weights[FILTERS / 4];
        FOR(k, FILTERS / 4) weights[k] = *(SHARED Quad*)&stages[tap + k * 4 * DEEP];
        // Zigzag across the shorter side, so that each product shares a register with the last.
        FOR(outer, LONGER) FOR(along, SHORTER) {
          const int inner = outer % 2 ? SHORTER - 1 - along : along;
          const int k = FILTERS > PIXELS ? outer : inner, at = FILTERS > PIXELS ? inner : outer;
          const int i = at / COLUMNS, j = at % COLUMNS;
          const float value = stages[corner + ROW_OF(0, i) * STRIDE_H * PITCH + j * STRIDE_W];
          totals[i][j][k] += value * weights[k / 4].at[k % 4];
        }
      }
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
  GLOBAL result* to = START(result, y) + (first_image + image) * y_image + column * y_column;
#define FILTER_OF(k) (first_filter + (k) / 4 * 4 * DEEP + deep * 4 + (k) % 4)
  FOR(k, FILTERS) FOR(i, ROWS) FOR(j, COLUMNS) totals[i][j][k] = BIASED(totals[i][j][k], group * filters + FILTER_OF(k));
  EACH_TOTAL {
    const int row = top + ROW_OF(down, i);
    if ((CHANNELS_LAST ? k : j) % STORED) continue;
    // A row at a time: behind each store's branch a load would wait alone, and all rows' would spill.
    if (HAS_EPILOGUE && !j && !k) {
      KEEP_IN_REGISTER(deep);  // Or every filter's address would be kept beside the sums.
      FOR(c, COLUMNS) FOR(f, FILTERS) {
        const int lane = (CHANNELS_LAST ? f : c) % STORED, filter = FILTER_OF(f - CHANNELS_LAST * lane);
        totals[i][c][f] = PLACED_LANE(totals[i][c][f], lane, STORED, CHANNELS_LAST, first_image + image,
                                      group * filters + filter, row, column + c - !CHANNELS_LAST * lane);
      }
    }
    Stored results;
    FOR(e, STORED) results.at[e] = narrowed(CHANNELS_LAST ? totals[i][j][k + e] : totals[i][j + e][k]);
    if (row < out_height && column + j < out_width && FILTER_OF(k) < filters)
      *(GLOBAL Stored*)(to + (group * filters + FILTER_OF(k)) * y_channel + row * y_row + j * y_column) = results;
  }
}
