// The second launch of split-K: add up the slices' sums in order, so that the bits are the same
// every time, and round once. The workspace is (batch, SLICES, m, n), and a thread has WIDTH columns.
// Bytes: SLICES × mn sums in, mn results out.
#include "element.h"
#include "../early_launch.h"

typedef struct __attribute__((aligned(WIDTH == 4 ? 16 : sizeof(sum)))) { sum at[WIDTH]; } Sums;

KERNEL GROUP_SIZE_AND_RESIDENTS(THREADS, 2) void add_slices(
    ARRAY(workspace), MATRIX(c), u32 m, u32 n, BATCH_LENGTHS, BATCH_STRIDES(c)
    EPILOGUE_PARAMETERS AND_VERDICT) {
  WAIT_FOR_EARLIER_KERNEL;
  LEAVE_UNLESS_NEEDED;
  const u32 across = n / WIDTH, each = m * across, groups = (each + THREADS - 1) / THREADS;
  const u32 in_batch = GROUP_ID / groups, at = GROUP_ID % groups * THREADS + THREAD_ID;
  if (at >= each) return;
  const GLOBAL Sums* from = START(const Sums, workspace) + (u64)in_batch * SLICES * each + at;
  Sums total = *from;
  _Pragma("unroll 32") for (u32 slice = 1; slice < SLICES; ++slice) {
    const Sums next = from[(u64)slice * each];
    UNROLL for (int i = 0; i < WIDTH; ++i) total.at[i] += next.at[i];
  }
  c_offset += BATCH_OFFSET(c, in_batch) * sizeof(result);
  UNROLL for (int i = 0; i < WIDTH; ++i) STORE_C(at / across, at % across * WIDTH + i, total.at[i]);
}
