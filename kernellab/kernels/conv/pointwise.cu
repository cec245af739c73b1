// A 1 × 1 layer with few channels and filters, on tensor cores (mma.sync). It is bound by memory.
// x, w and y are dense and channels-last, so any 16 pixels are one aligned run of bytes, however odd
// CHANNELS and FILTERS are. A warp copies a run in, multiplies it by all of w, which stays in
// shared memory, and copies the results out as one run. Nothing is padded in device memory.
// FLOPs: 2 · outputs · CHANNELS. Bytes: x and y once.
#include "fragments.h"

constexpr int WARPS = THREADS / 32, PIXELS = 16 * ROWS;
constexpr int STEPS = CEIL_DIV(CHANNELS, 16), BLOCKS = CEIL_DIV(FILTERS, 16);

// Elements from line to line in shared memory. An even number of chunks would share banks.
__host__ __device__ constexpr int pitch_of(int length) { return length % 16 ? length : length + 8; }
constexpr int X_PITCH = pitch_of(CHANNELS), Y_PITCH = pitch_of(FILTERS);
constexpr int W_ELEMENTS = 16 * BLOCKS * X_PITCH, WARP_ELEMENTS = PIXELS * (X_PITCH + Y_PITCH);
static_assert(2 * (W_ELEMENTS + WARPS * WARP_ELEMENTS) <= SHARED_BYTES, "the plan reserved too little");

// Where an element of a run is in shared memory.
template <int length>
INLINE u32 in_lines(u32 at) { return at + at / length * (pitch_of(length) - length); }

// Calls `chunk` with this lane's places in a run of pixels and in its lines, and `one` for what is left.
template <int length, typename Chunk, typename One>
INLINE void share_out(u32 pixels, Chunk chunk, One one) {
  const u32 lane = THREAD_ID % 32, count = min(pixels, PIXELS) * length, in_chunks = count / 8 * 8;
  FOR(turn, CEIL_DIV(PIXELS * length, 256))
    if (const u32 at = turn * 256 + lane * 8; at < in_chunks) chunk(at, in_lines<length>(at));
  if (length % 8 && in_chunks + lane < count) one(in_chunks + lane);
}

// Of a pixel or a filter. Past its last channel lies the next one, which must count as zeros.
INLINE u32 pair_of_channels(const element* line, int channel) {
  if (CHANNELS % 2 == 0) return channel < CHANNELS ? *(const u32*)(line + channel) : 0;
  return (channel < CHANNELS ? line[channel] : 0) | (channel + 1 < CHANNELS ? (u32)line[channel + 1] << 16 : 0);
}

INLINE void store_pair_of_filters(element* pixel, int filter, u32 pair) {
  if (FILTERS % 2 == 0 && filter < FILTERS) *(u32*)(pixel + filter) = pair;
  if (FILTERS % 2 && filter < FILTERS) pixel[filter] = pair;
  if (FILTERS % 2 && filter + 1 < FILTERS) pixel[filter + 1] = pair >> 16;
}

KERNEL void __launch_bounds__(THREADS, RESIDENTS) pointwise(CONVOLUTION) {
  const u32 lane = THREAD_ID % 32, warp = THREAD_ID / 32, stride = GROUP_COUNT * WARPS * PIXELS;
  const u32 in_image = out_height * out_width, pixels = images * in_image;
  element* const weights = (element*)shared_memory;
  element* const inputs = weights + W_ELEMENTS + warp * WARP_ELEMENTS;
  element* const outputs = inputs + PIXELS * X_PITCH;
  auto address_of = [&](const element* place) { return shared_base() + 2 * (u32)(place - weights); };
  auto start_fetch = [&](u32 first) {
    const element* from = START(element, x) + (u64)first * CHANNELS;
    if (first < pixels) share_out<CHANNELS>(
        pixels - first, [&](u32 at, u32 to) { start_copy(address_of(inputs + to), from + at, 16); },
        [&](u32 at) { inputs[at] = from[at]; });
    commit_copies();
  };

  u32 first = (warp * GROUP_COUNT + GROUP_ID) * PIXELS;
  const u32 in_chunks = FILTERS * CHANNELS / 8 * 8;
  for (u32 at = THREAD_ID * 8; at < in_chunks; at += THREADS * 8)
    start_copy(address_of(weights + in_lines<CHANNELS>(at)), START(element, w) + at, 16);
  start_fetch(first);
  if (const u32 at = in_chunks + THREAD_ID; at < FILTERS * CHANNELS) weights[at] = START(element, w)[at];
  wait_for_copies<0>();
  BARRIER();

  NO_UNROLL for (; first < pixels; first += stride) {
    wait_for_copies<0>();
    __syncwarp();
    u32 fragments[ROWS][STEPS][4];
    FOR(i, ROWS) FOR(step, STEPS) FOR(e, 4)
      fragments[i][step][e] = pair_of_channels(inputs + (i * 16 + e % 2 * 8 + lane / 4) * X_PITCH, step * 16 + e / 2 * 8 + lane % 4 * 2);
    __syncwarp();
    start_fetch(first + stride);

    _Pragma("unroll 2") for (int block = 0; block < BLOCKS; ++block) {
      float totals[ROWS][2][4] = {};
      FOR(step, STEPS) FOR(n, 2) {
        const element* filter = weights + (block * 16 + n * 8 + lane / 4) * X_PITCH;
        const int channel = step * 16 + lane % 4 * 2;
        const u32 low = pair_of_channels(filter, channel), high = pair_of_channels(filter, channel + 8);
        FOR(i, ROWS) multiply(totals[i][n], fragments[i][step], low, high);
      }
      FOR(i, ROWS) FOR(n, 2) FOR(lower, 2) {
        const u32 line = i * 16 + lower * 8 + lane / 4, filter = block * 16 + n * 8 + lane % 4 * 2;
        auto finished = [&](int e) {
          const float sum = BIASED(totals[i][n][2 * lower + e], filter + e);
          return PLACED_LANE(sum, e, 2, true, (first + line) / in_image, filter, 0, (int)((first + line) % in_image));
        };
        store_pair_of_filters(outputs + line * Y_PITCH, filter, packed(finished(0), finished(1)));
      }
    }
    __syncwarp();
    result* to = START(result, y) + (u64)first * FILTERS;
    share_out<FILTERS>(
        pixels - first, [&](u32 at, u32 from) { *(uint4*)(to + at) = *(const uint4*)(outputs + from); },
        [&](u32 at) { to[at] = outputs[at]; });
  }
}
