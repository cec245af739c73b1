// The second launch of a split sum: add up the slices in order, so that the bits are the same every
// time, then finish and round once. x is the workspace, whose slices are `slice_stride` floats apart.
// A thread has STORED neighbours: filters if CHANNELS_LAST, else columns.
// Bytes: PARTIAL_SUMS float32 sums in, and a result out, for each output.
#include "convolution.h"
#include "../early_launch.h"

typedef struct __attribute__((aligned(4 * STORED))) { float at[STORED]; } Sums;
typedef PACK(STORED) Stored;

KERNEL GROUP_SIZE_AND_RESIDENTS(THREADS, 2) void add_partial_sums(CONVOLUTION) {
  WAIT_FOR_EARLIER_KERNEL;
  u32 rest = GROUP_ID * THREADS + THREAD_ID;
  int filter = CHANNELS_LAST ? take(&rest, groups * filters / STORED) * STORED : 0;
  const int column = CHANNELS_LAST ? take(&rest, out_width) : take(&rest, out_width / STORED) * STORED;
  const int row = take(&rest, out_height);
  if (!CHANNELS_LAST) filter = take(&rest, groups * filters);
  const int image = rest;
  if (image >= images) return;

  const GLOBAL float* from = START(const float, x) + image * x_image + filter * x_channel + row * x_row + column * x_column;
  Sums total = *(const GLOBAL Sums*)from;
  _Pragma("unroll 32") for (int slice = 1; slice < PARTIAL_SUMS; ++slice) {
    const Sums next = *(const GLOBAL Sums*)(from + slice * slice_stride);
    FOR(e, STORED) total.at[e] += next.at[e];
  }
  Stored results;
  FOR(e, STORED) {
    const float sum = BIASED(total.at[e], filter + CHANNELS_LAST * e);
    results.at[e] = narrowed(PLACED_LANE(sum, e, STORED, CHANNELS_LAST, image, filter, row, column));
  }
  *(GLOBAL Stored*)(START(result, y) + image * y_image + filter * y_channel + row * y_row + column * y_column) = results;
}
