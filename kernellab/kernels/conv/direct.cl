// Straight from device memory: for depthwise filters, where no input is shared between filters,
// and for whatever no other kernel takes. A thread has ROWS × COLUMNS outputs, whose overlapping
// loads the compiler merges. With LANES > 1 it has that many channels of a channels-last layer whose
// filters are dense, and whose groups have MIXED channels and as many filters: one, or all its lanes.
// FLOPs: 2 · outputs · channels · R · S. Bytes: x, w and y once, if the cache keeps the overlap.
#include "convolution.h"

#define WORD BYTES(LANE_BYTES)
typedef union { element at[LANES]; WORD whole; } Lanes;

// ONE_PASS: there is no loop over channels, out of which every address would be hoisted.
// Only if all taps are unrolled do loads merge, and do a thread's weights stay in registers.
#if ONE_PASS && R * S <= 50
#define EACH_TAP FOR(r, R) FOR(s, S)
#else
#define EACH_TAP FOR_FILTER_ROWS(r) FOR_FILTER_COLUMNS(s)
#endif

KERNEL GROUP_SIZE_IS(THREADS) void direct(CONVOLUTION) {
  const u32 across = CEIL_DIV(out_width, COLUMNS), down = CEIL_DIV(out_height, ROWS);
  const u32 deep = groups * filters / LANES, in_image = across * down * deep;
  const u32 groups_in_image = CEIL_DIV(in_image, THREADS), image = GROUP_ID / groups_in_image;
  u32 rest = GROUP_ID % groups_in_image * THREADS + THREAD_ID;
  if (rest >= in_image) return;
  int filter = CHANNELS_LAST ? take(&rest, deep) * LANES : 0;
  const int left = take(&rest, across) * COLUMNS, top = take(&rest, down) * ROWS;
  if (!CHANNELS_LAST) filter = rest;

  const int first_row = top * STRIDE_H - pad_top, first_column = left * STRIDE_W - pad_left;
  const GLOBAL element* from = START(const element, x) + (Offset)image * x_image +
                               (LANES > 1 ? filter : filter / filters * channels * x_channel);
  const GLOBAL element* weights = START(const element, w) + filter * w_filter;
#if LANES > 1
  Lanes taps[R * S * MIXED];
  FOR(i, R * S * MIXED) taps[i] = ((const GLOBAL Lanes*)weights)[i];
#define TAP(lane) (((lane * R + r) * S + s) * MIXED + mate)
#define WEIGHT(lane) taps[TAP(lane) / LANES].at[TAP(lane) % LANES]
#else
#define WEIGHT(lane) weights[c * w_channel + r * w_row + s * w_column]
#endif

  const Lanes zeros = {{0}};
  float totals[ROWS][COLUMNS][LANES] = {{{0}}};
  for (int c = 0; c < (ONE_PASS ? 1 : channels); ++c, from += x_channel) {
    EACH_TAP FOR(i, ROWS) FOR(j, COLUMNS) {
      const int row = first_row + (i * STRIDE_H + r * DILATION_H);
      const int column = first_column + (j * STRIDE_W + s * DILATION_W);
      // Loading something in any case leaves no branch between loads of the same element.
      const Offset at = min(max(row, 0), height - 1) * x_row + min(max(column, 0), width - 1) * x_column;
      Lanes values;
      values.whole = *(const GLOBAL WORD*)(from + at);
      if (!IS_INSIDE(row, column)) values = zeros;
      FOR(lane, LANES) FOR(mate, MIXED)
        totals[i][j][lane] += widened(values.at[lane / MIXED * MIXED + mate]) * widened(WEIGHT(lane));
    }
  }

  GLOBAL element* to = START(element, y) + (Offset)image * y_image + filter * y_channel;
  FOR(i, ROWS) FOR(j, COLUMNS) FOR(lane, LANES)
    totals[i][j][lane] = PLACED_LANE(BIASED(totals[i][j][lane], filter + lane), lane, LANES, true, image, filter, top + i, left + j);
  FOR(i, ROWS) FOR(j, COLUMNS) {
    Lanes results;
    FOR(lane, LANES) results.at[lane] = narrowed(totals[i][j][lane]);
    if (top + i < out_height && left + j < out_width)
      *(GLOBAL Lanes*)(to + (top + i) * y_row + (left + j) * y_column) = results;
  }
}
