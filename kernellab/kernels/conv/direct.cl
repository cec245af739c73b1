// Straight from device memory: for depthwise filters, where no input is shared between filters,
// and for whatever no other kernel takes. A thread has ROWS × COLUMNS outputs, whose overlapping
// loads the compiler merges. With LANES > 1 it has that many channels of a channels-last depthwise
// layer, whose filters are dense.
// FLOPs: 2 · outputs · channels · R · S. Bytes: x, w and y once, if the cache keeps the overlap.
#include "convolution.h"

#define WORD BYTES(LANE_BYTES)
typedef union { element at[LANES]; WORD whole; } Lanes;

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
  Lanes taps[R * S];
  FOR(i, R * S) taps[i] = ((const GLOBAL Lanes*)weights)[i];
#define WEIGHT(lane) taps[(lane * R * S + r * S + s) / LANES].at[(lane * R * S + r * S + s) % LANES]
#else
#define WEIGHT(lane) weights[c * w_channel + r * w_row + s * w_column]
#endif

  const Lanes zeros = {{0}};
  float totals[ROWS][COLUMNS][LANES] = {{{0}}};
  for (int c = 0; c < (LANES > 1 ? 1 : channels); ++c, from += x_channel) {
    FOR_FILTER_ROWS(r) FOR_FILTER_COLUMNS(s) FOR(i, ROWS) FOR(j, COLUMNS) {
      const int row = first_row + (i * STRIDE_H + r * DILATION_H);
      const int column = first_column + (j * STRIDE_W + s * DILATION_W);
      // Loading something in any case leaves no branch between loads of the same element.
      const Offset at = min(max(row, 0), height - 1) * x_row + min(max(column, 0), width - 1) * x_column;
      Lanes values;
      values.whole = *(const GLOBAL WORD*)(from + at);
      if (!IS_INSIDE(row, column)) values = zeros;
      FOR(lane, LANES) totals[i][j][lane] += widened(values.at[lane]) * widened(WEIGHT(lane));
    }
  }

  GLOBAL element* to = START(element, y) + (Offset)image * y_image + filter * y_channel;
  float biases[LANES];
  FOR(lane, LANES) biases[lane] = BIAS(filter + lane);
  FOR(i, ROWS) FOR(j, COLUMNS) {
    Lanes results;
    FOR(lane, LANES) results.at[lane] = narrowed(totals[i][j][lane] + biases[lane]);
    if (top + i < out_height && left + j < out_width)
      *(GLOBAL Lanes*)(to + (top + i) * y_row + (left + j) * y_column) = results;
  }
}
