// An implicit GEMM on tensor cores (mma.sync, sm_75 and later) that reads its input once. A patch
// with its halo lies in shared memory, and each tap's matrix is that patch at a shifted address.
// A warp has ROWS rows of 16 pixels, so a fragment of input serves every filter row that meets it.
// Blocks go from tile to tile with STAGES - 1 steps in flight, and with KEEPS_FILTERS they fetch
// their filters once. All arrays are channels-last and 16-bit, in aligned chunks of 8 channels,
// but with under 32 FILTERS y may have any strides.
// IMAGES is 2 for narrow images: a row of 16 pixels is then eight from each of two, side by side.
// STAGED, for lack of cp.async: there is one stage, and the next step waits in registers.
// Unless WHOLE_CHUNKS, the last of x's ends in other pixels' values, and the last of w's in zeros.
// FLOPs: 2 · outputs · channels · R · S. Bytes: x once for each TILE_K filters, plus the halos.
#include "fragments.h"

// Warps are ACROSS × DOWN for pixels, times DEEP for filters.
constexpr int WARPS = ACROSS * DOWN * DEEP;
constexpr int TILE_W = 16 * ACROSS / IMAGES, TILE_H = ROWS * DOWN, TILE_K = FILTERS * DEEP;
constexpr int PATCH_H = ROWS_READ(TILE_H), IMAGE_W = COLUMNS_READ(TILE_W), PATCH_W = IMAGES * IMAGE_W;
constexpr int CHUNKS = CHANNELS / 8;
// Bytes. An odd number of chunks puts any eight neighbouring lines in different banks.
constexpr u32 PIXEL = (CHUNKS + 1) * 16, FILTER = (R * S * CHUNKS + 1) * 16;
constexpr u32 PATCH = PATCH_H * PATCH_W * PIXEL, SLICE = TILE_K * FILTER;
static_assert(THREADS == 32 * WARPS && (FILTERS % 32 == 0 || FILTERS == 16 || FILTERS == 8) && CHANNELS % 16 == 0);
static_assert((IMAGES == 1 || ACROSS == 1) && (HAS_CP_ASYNC ? !STAGED : STAGES == 1));
static_assert(STAGES * PATCH + HELD_SLICES * SLICE <= SHARED_BYTES, "the plan reserved too little");

__host__ __device__ constexpr bool is_read(int row) {
  for (int r = 0; r < R; ++r) {
    const int first = row - r * DILATION_H;
    if (first >= 0 && first % STRIDE_H == 0 && first / STRIDE_H < ROWS) return true;
  }
  return false;
}

// Filters are shuffled within each 32, so that the sums that a thread ends with are 8 neighbours.
constexpr bool SHUFFLES = FILTERS >= 32;
INLINE int line_of(int filter) {
  return SHUFFLES ? filter / 32 * 32 + filter % 8 / 2 * 8 + filter % 32 / 8 * 2 + filter % 2 : filter;
}

struct Place { int left, top, image; };

KERNEL void __launch_bounds__(THREADS, RESIDENTS) halo(CONVOLUTION) {
  // A block keeps to one tile of filters and one slice. The grid is a multiple of how many there are.
  u32 rest = GROUP_ID;
  const int first_filter = take(&rest, CEIL_DIV(filters, TILE_K)) * TILE_K, group = take(&rest, groups);
  TAKE_SLICE(rest);
  const u32 first_tile = rest, tile_stride = GROUP_COUNT / (CEIL_DIV(filters, TILE_K) * groups * SLICES);
  const u32 across = CEIL_DIV(out_width, TILE_W), down = CEIL_DIV(out_height, TILE_H);
  const u32 tiles = across * down * CEIL_DIV(images, IMAGES);
  const int steps = CEIL_DIV(channels, CHANNELS);
  auto place_of = [&](u32 tile) {
    const int left = take(&tile, across) * TILE_W, top = take(&tile, down) * TILE_H;
    return Place{left, top, (int)tile * IMAGES};
  };
  auto slice_of = [&](int step, int stage) {
    return shared_base() + STAGES * PATCH + (KEEPS_FILTERS ? step : stage) * SLICE;
  };

  const int warp = THREAD_ID / 32, lane = THREAD_ID % 32, chunk = THREAD_ID % CHUNKS;
  u32 next_tile = first_tile;
  int next_step = 0;
  // For a column of the patch: the image's own, and the way to that image from the tile's first.
  auto column_of = [&](Place at, int across) {
    return at.left * STRIDE_W - pad_left + across - (IMAGES > 1 && across >= IMAGE_W ? IMAGE_W : 0);
  };
  auto to_image = [&](Place at, int across) { return IMAGES > 1 && across >= IMAGE_W && at.image + 1 < images ? x_image : 0; };

#if STAGED
  // Chunks are dealt out evenly, since each costs its thread four registers.
  constexpr int LINES = THREADS / CHUNKS, TAPS = TILE_K * R * S, PIXELS = PATCH_H * PATCH_W;
  Copy of_filters[CEIL_DIV(TAPS, LINES)] = {}, of_patch[CEIL_DIV(PIXELS, LINES)];
  auto start_next_step = [&] {
    const int channel = next_step * CHANNELS + chunk * 8;
    const bool has_chunk = channel < channels && next_tile < tiles;
    u32 first = THREAD_ID / CHUNKS;
    KEEP_IN_REGISTER(first);  // Or every chunk's address would be kept from step to step.
    if (!KEEPS_FILTERS || next_tile == first_tile) FOR(i, CEIL_DIV(TAPS, LINES)) {
      const int k = (first + i * LINES) % TILE_K, tap = (first + i * LINES) / TILE_K;
      const element* from = START(element, w) + (group * filters + min(first_filter + k, filters - 1)) * w_filter;
      of_filters[i].start(0, from + (tap / S * w_row + tap % S * w_column + channel), has_chunk && tap < R * S, 16);
    }
    const Place at = place_of(next_tile);
    const element* image = START(element, x) + at.image * x_image + group * group_channels + channel;
    FOR(i, CEIL_DIV(PIXELS, LINES)) {
      const u32 pixel = first + i * LINES;
      const int row = at.top * STRIDE_H - pad_top + pixel / PATCH_W, column = column_of(at, pixel % PATCH_W);
      const element* from = image + to_image(at, pixel % PATCH_W) + (row * x_row + column * x_column);
      of_patch[i].start(0, from, has_chunk && pixel < PIXELS && IS_INSIDE(row, column), 16);
    }
    if (++next_step == steps) next_step = 0, next_tile += tile_stride;
  };
  auto land = [&](u32 tile, int step) {
    u32 first = THREAD_ID / CHUNKS;
    KEEP_IN_REGISTER(first);
    if (!KEEPS_FILTERS || tile == first_tile) FOR(i, CEIL_DIV(TAPS, LINES)) {
      const int k = (first + i * LINES) % TILE_K, tap = (first + i * LINES) / TILE_K;
      if ((i + 1) * LINES <= TAPS || tap < R * S)
        of_filters[i].land(slice_of(step, 0) + line_of(k) * FILTER + (tap * CHUNKS + chunk) * 16, 16);
    }
    const u32 bytes = WHOLE_CHUNKS ? 16 : 2 * min(max(channels - step * CHANNELS - chunk * 8, 0), 8);
    FOR(i, CEIL_DIV(PIXELS, LINES)) if ((i + 1) * LINES <= PIXELS || first + i * LINES < PIXELS)
      of_patch[i].land(shared_base() + (first + i * LINES) * PIXEL + chunk * 16, bytes);
  };
#else
  int next_stage = 0;
  // A warp fetches a row of the patch at a time, and a thread every tap of some filter.
  auto start_next_step = [&] {
    if (next_tile < tiles) {
      const bool has_chunk = next_step * CHANNELS + chunk * 8 < channels;
      const int channel = has_chunk ? next_step * CHANNELS + chunk * 8 : 0;
      if (!KEEPS_FILTERS || next_tile == first_tile) FOR(turn, CEIL_DIV(TILE_K, THREADS / CHUNKS)) {
        const int k = turn * (THREADS / CHUNKS) + THREAD_ID / CHUNKS;
        const element* from = START(element, w) + (group * filters + min(first_filter + k, filters - 1)) * w_filter + channel;
        const u32 line = slice_of(next_step, next_stage) + line_of(k) * FILTER + chunk * 16;
        if (TILE_K % (THREADS / CHUNKS) == 0 || k < TILE_K) FOR_FILTER_ROWS(r) FOR_FILTER_COLUMNS(s)
          start_copy_or_zeros(line + (r * S + s) * CHUNKS * 16, from + (r * w_row + s * w_column), !has_chunk);
      }
      const Place at = place_of(next_tile);
      const element* image = START(element, x) + at.image * x_image + group * group_channels + channel;
      const u32 patch = shared_base() + next_stage * PATCH + (warp * PATCH_W + lane / CHUNKS) * PIXEL + chunk * 16;
      FOR(i, CEIL_DIV(PATCH_H, WARPS)) if (PATCH_H / WARPS > i || i * WARPS + warp < PATCH_H) {
        const int row = at.top * STRIDE_H - pad_top + i * WARPS + warp;
        const element* line = image + min(max(row, 0), height - 1) * x_row;
        FOR(j, CEIL_DIV(PATCH_W, 32 / CHUNKS)) {
          const int ahead = j * (32 / CHUNKS), column = column_of(at, ahead + lane / CHUNKS);
          if (ahead + 32 / CHUNKS > PATCH_W && ahead + lane / CHUNKS >= PATCH_W) continue;
          const u32 to = patch + (i * WARPS * PATCH_W + ahead) * PIXEL;
          const element* from = line + to_image(at, ahead + lane / CHUNKS) + min(max(column, 0), width - 1) * x_column;
          const bool exists = IS_INSIDE(row, column) && has_chunk;
          if (WHOLE_CHUNKS) start_copy_or_zeros(to, from, !exists);
          else start_copy(to, from, exists ? 2 * min(channels - channel, 8) : 0);
        }
      }
      if (++next_step == steps) next_step = 0, next_tile += tile_stride;
      if (++next_stage == STAGES) next_stage = 0;
    }
    commit_copies();
  };
#endif

  rest = warp;
  const int warp_filter = take(&rest, DEEP) * FILTERS;
  const int warp_left = take(&rest, ACROSS) * 16, warp_top = rest * ROWS;
  const int own_column = IMAGES > 1 ? lane / 8 % 2 * IMAGE_W + lane % 8 * STRIDE_W : (warp_left + lane % 16) * STRIDE_W;
  const u32 pixel_line = (warp_top * STRIDE_H * PATCH_W + own_column) * PIXEL + lane / 16 * 16;
  const u32 filter_line = (warp_filter + (FILTERS > 8 ? lane / 16 * 8 : 0) + lane % 8) * FILTER + lane / 8 % 2 * 16;
  int own_filter = first_filter + warp_filter + lane % 4 * (SHUFFLES ? 8 : 2);
  auto filter_of = [&](int n, int e) { return own_filter + (SHUFFLES ? n / 4 * 32 + n % 4 * 2 : n * 8) + e % 2; };

  NO_UNROLL for (int ahead = 0; ahead < STAGES - 1 + STAGED; ++ahead) start_next_step();
  int stage = 0;
  for (u32 tile = first_tile; tile < tiles; tile += tile_stride) {
    float totals[ROWS][FILTERS / 8][4] = {};
    NO_UNROLL for (int step = 0; step < steps; ++step) {
#if STAGED
      BARRIER(), land(tile, step);
#else
      if (STAGES == 1) BARRIER(), start_next_step();
#endif
      wait_for_copies<(STAGES > 1 ? STAGES - 2 : 0)>();
      BARRIER();  // This step has landed, and everyone has left the stage that is filled next.
      if (STAGES > 1 || STAGED) start_next_step();

      const u32 patch = shared_base() + stage * PATCH + pixel_line, slice = slice_of(step, stage) + filter_line;
      FOR_FILTER_COLUMNS(s) FOR(part, CHANNELS / 16) {
        u32 inputs[ROWS_READ(ROWS)][4];
        FOR(row, ROWS_READ(ROWS)) if (is_read(row))
          load_fragments<false>(inputs[row], patch + (row * PATCH_W + s * DILATION_W) * PIXEL + part * 32);
        FOR(r, R) FOR(n, CEIL_DIV(FILTERS, 16)) {
          u32 weights[4];
          load_fragments<false>(weights, slice + n * 16 * FILTER + (r * S + s) * CHUNKS * 16 + part * 32);
          FOR(i, ROWS) FOR(e, FILTERS > 8 ? 2 : 1)
            multiply(totals[i][2 * n + e], inputs[i * STRIDE_H + r * DILATION_H], weights[2 * e], weights[2 * e + 1]);
        }
        if (STAGED && s == 0 && part == 0) __syncwarp();  // The next step's loads start no later.
      }
      if (++stage == STAGES) stage = 0;
    }

    const Place at = place_of(tile);
    const int top = at.top + warp_top, left = at.left + warp_left + lane / 4;
    auto image_of = [&](int lower) { return at.image + (IMAGES > 1 ? lower : 0); };
    auto own_left = [&](int lower) { return left + (IMAGES > 1 ? 0 : lower * 8); };
    FOR(i, ROWS) FOR(n, FILTERS / 8) FOR(e, 4) totals[i][n][e] = BIASED(totals[i][n][e], group * filters + filter_of(n, e));
    // Ahead of the stores' branches, so that an epilogue's loads are in flight together.
    if (FILTERS < 32) FOR(i, ROWS) FOR(n, FILTERS / 8) FOR(e, 4) totals[i][n][e] =
        PLACED_LANE(totals[i][n][e], 0, 1, true, image_of(e / 2), group * filters + filter_of(n, e), top + i, own_left(e / 2));
    FOR(i, ROWS) FOR(lower, 2) {
      if (HAS_EPILOGUE) KEEP_IN_REGISTER(own_filter);  // Or every filter's address would be kept beside the sums.
      const int row = top + i, column = own_left(lower);
      const bool is_inside = row < out_height && column < out_width && (IMAGES == 1 || image_of(lower) < images);
      result* to = START(result, y) + image_of(lower) * y_image + row * y_row + column * y_column;
#if FILTERS < 32 || PARTIAL
      auto sum = [&](int n, int e) { return totals[i][n][2 * lower + e]; };
#endif
#if FILTERS < 32
      FOR(n, FILTERS / 8) FOR(e, 2) if (is_inside && filter_of(n, e) < filters)
        to[(group * filters + filter_of(n, e)) * y_channel] = narrowed(sum(n, e));
#elif PARTIAL
      FOR(half, FILTERS / 16) if (const int n = 2 * half; is_inside && filter_of(n, 0) < filters)
        *(float4*)(to + group * filters + filter_of(n, 0)) = make_float4(sum(n, 0), sum(n, 1), sum(n + 1, 0), sum(n + 1, 1));
#else
      FOR(n, FILTERS / 32) {
        auto lane_of_run = [&](int e) {
          const float total = totals[i][4 * n + e / 2][2 * lower + e % 2];
          return PLACED_LANE(total, e, 8, true, image_of(lower), group * filters + own_filter + n * 32, row, column);
        };
        u32 pairs[4];
        FOR(e, 4) pairs[e] = packed(lane_of_run(2 * e), lane_of_run(2 * e + 1));
        if (is_inside && own_filter + n * 32 < filters)
          *(uint4*)(to + (group * filters + own_filter) + n * 32) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
      }
#endif
    }
  }
}
