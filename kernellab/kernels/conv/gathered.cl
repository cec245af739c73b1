// An implicit GEMM without tensor cores: filters × terms times terms × pixels, where a term is one
// tap of one channel and the pixels run through all images. Each step gathers DEPTH terms of a tile's
// pixels, so no stride, dilation, filter or image size wastes anything. A filter's weights are dense.
// FLOPs: 2 · outputs · channels · R · S. Bytes from L2: each window once for each TILE_K filters.
#include "convolution.h"

// A warp is 4 threads for filters by 8 for pixels. A thread has FILTERS × PIXELS sums, in 4 × 4 blocks.
#define DEPTH 16
#define WARPS_ACROSS (TILE_P / (8 * PIXELS))
#define WEIGHT_PITCH (TILE_K + 4)
#define INPUT_PITCH (TILE_P + 8)
#define INPUTS_START (DEPTH * WEIGHT_PITCH)
#define STAGE (INPUTS_START + DEPTH * INPUT_PITCH)
STATIC_ASSERT(threads_cover_the_tile, THREADS == 128 && THREADS * FILTERS * PIXELS == TILE_K * TILE_P);

// SPREAD neighbouring threads gather neighbouring pixels, and the next ones the next term.
#define OWN_PIXELS (TILE_P / SPREAD)
#define TERM_STEP (THREADS / SPREAD)

typedef struct __attribute__((aligned(16))) { float at[4]; } Quad;
typedef PACK(STORED) Stored;

#if __CUDA_ARCH__ >= 800 && !IS_HALF
#define FETCH_OR_ZERO(to, from, exists)                                                       \
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, p; }" \
               :: "r"((u32)__cvta_generic_to_shared(stages) + 4 * (to)), "l"(from), "r"((int)(exists)) : "memory")
#else
#define FETCH_OR_ZERO(to, from, exists) { const float value = widened(*(from)); stages[to] = (exists) ? value : 0.0f; }
#endif

KERNEL GROUP_SIZE_AND_RESIDENTS(THREADS, RESIDENTS) void gathered(CONVOLUTION) {
  SHARED_ARRAY float stages[2 * STAGE];
  const int pixels = images * out_height * out_width;
  u32 rest = GROUP_ID;
  const int first_filter = take(&rest, CEIL_DIV(filters, TILE_K)) * TILE_K;
  const int first_pixel = take(&rest, CEIL_DIV(pixels, TILE_P)) * TILE_P;
  // A slice is of terms, since a patch embedding has too few channels to share out.
  const int slice = PARTIAL ? take(&rest, SLICES) : 0, group = rest, first_term = slice * SLICE_LENGTH;
  const int end = PARTIAL ? min(channels * R * S, first_term + SLICE_LENGTH) : channels * R * S;
  y_offset += slice * slice_stride * (i64)sizeof(result);

  // Past the last pixel or filter, that one is fetched again and never stored.
  const GLOBAL element* planes = START(const element, x) + group * channels * x_channel;
  Offset corners[OWN_PIXELS];
  int rows[OWN_PIXELS], columns[OWN_PIXELS];
  FOR(i, OWN_PIXELS) {
    rest = min(first_pixel + i * SPREAD + (int)THREAD_ID % SPREAD, pixels - 1);
    columns[i] = take(&rest, out_width) * STRIDE_W - pad_left;
    rows[i] = take(&rest, out_height) * STRIDE_H - pad_top;
    corners[i] = (Offset)rest * x_image + rows[i] * x_row + columns[i] * x_column;
  }
  const GLOBAL element* taps[TILE_K / 16];
  FOR(i, TILE_K / 16) {
    const int filter = min(first_filter + i * 16 + (int)THREAD_ID / 8, filters - 1);
    taps[i] = START(const element, w) + (group * filters + filter) * w_filter;
  }
  const int weight_place = THREAD_ID % 8 * WEIGHT_PITCH + THREAD_ID / 8;
  const int input_place = INPUTS_START + THREAD_ID / SPREAD * INPUT_PITCH + THREAD_ID % SPREAD;

  // WHOLE_STEPS says that DEPTH divides the terms.
#define FETCH_STEP(first, stage)                                                              \
  FOR(j, DEPTH / 8) {                                                                         \
    const int term = (first) + (int)THREAD_ID % 8 + j * 8;                                    \
    FOR(i, TILE_K / 16)                                                                       \
      FETCH_OR_ZERO((stage) + weight_place + j * 8 * WEIGHT_PITCH + i * 16,                   \
                    taps[i] + (WHOLE_STEPS ? term : min(term, end - 1)), WHOLE_STEPS || term < end); \
  }                                                                                           \
  FOR(j, DEPTH / TERM_STEP) {                                                                 \
    const u32 term = (first) + THREAD_ID / SPREAD + j * TERM_STEP;                            \
    const bool is_term = WHOLE_STEPS || term < (u32)end;                                      \
    const int c = is_term ? term / (R * S) : 0;                                               \
    const int down = term % (R * S) / S * DILATION_H, along = term % S * DILATION_W;          \
    const Offset ahead = c * x_channel + down * x_row + along * x_column;                     \
    FOR(i, OWN_PIXELS) {                                                                      \
      const bool exists = is_term && (!IS_PADDED || IS_INSIDE(rows[i] + down, columns[i] + along)); \
      FETCH_OR_ZERO((stage) + input_place + j * TERM_STEP * INPUT_PITCH + i * SPREAD,         \
                    planes + (exists ? corners[i] + ahead : 0), exists);                      \
    }                                                                                         \
  }

  const int warp = THREAD_ID / 32, lane = THREAD_ID % 32;
  const int own_filter = warp / WARPS_ACROSS * 4 * FILTERS + (lane / 16 * 2 + lane % 2) * 4;
  const int own_pixel = warp % WARPS_ACROSS * 8 * PIXELS + lane / 2 % 8 * 4;
  float totals[FILTERS][PIXELS] = {{0}};
  FETCH_STEP(first_term, 0);
  int stage = 0;
  NO_UNROLL for (int first = first_term; first < end; first += DEPTH, stage = STAGE - stage) {
    WAIT_FOR_FETCHES();
    BARRIER();
    if (first + DEPTH < end) { FETCH_STEP(first + DEPTH, STAGE - stage); }
    FOR(term, DEPTH) {
      Quad weights[FILTERS / 4], inputs[PIXELS / 4];
      FOR(k, FILTERS / 4) weights[k] = *(SHARED Quad*)&stages[stage + term * WEIGHT_PITCH + own_filter + k * 16];
      FOR(p, PIXELS / 4) inputs[p] = *(SHARED Quad*)&stages[stage + INPUTS_START + term * INPUT_PITCH + own_pixel + p * 32];
      FOR(k, FILTERS) FOR(along, PIXELS) {
        const int p = k % 2 ? PIXELS - 1 - along : along;  // Zigzag, so an operand is reused.
        totals[k][p] += weights[k / 4].at[k % 4] * inputs[p / 4].at[p % 4];
      }
    }
  }
  BARRIER();  // For PoCL.

  // STORED neighbours go out together: filters if CHANNELS_LAST, else pixels.
#define FILTER_OF(k) (first_filter + own_filter + (k) / 4 * 16 + (k) % 4)
  FOR(p, PIXELS) {
    if (!CHANNELS_LAST && p % STORED) continue;
    rest = first_pixel + own_pixel + p / 4 * 32 + p % 4;
    const int column = take(&rest, out_width), row = take(&rest, out_height), image = rest;
    if (image >= images) continue;
    GLOBAL result* to = START(result, y) + image * y_image + row * y_row + column * y_column;
    // Ahead of the stores' branches, so that an epilogue's loads are in flight together.
    if (HAS_EPILOGUE) FOR(k, FILTERS) FOR(along, CHANNELS_LAST ? 1 : STORED) {
      const int down = CHANNELS_LAST ? k % STORED : 0, filter = group * filters + FILTER_OF(k - down);
      const float sum = BIASED(totals[k][p + along], filter + down);
      totals[k][p + along] = PLACED_LANE(sum, down + along, STORED, CHANNELS_LAST, image, filter, row, column);
    }
    FOR(k, FILTERS) {
      if ((CHANNELS_LAST && k % STORED) || FILTER_OF(k) >= filters) continue;
      const int filter = group * filters + FILTER_OF(k);
      Stored results;
      FOR(e, STORED) {
        const int down = CHANNELS_LAST * e, along = !CHANNELS_LAST * e;
        const float sum = totals[k + down][p + along];
        results.at[e] = narrowed(HAS_EPILOGUE ? sum : BIASED(sum, filter + down));
      }
      *(GLOBAL Stored*)(to + filter * y_channel) = results;
    }
  }
}
