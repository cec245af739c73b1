// Neighbouring threads take neighbouring columns: a warp reads one element of A and one line of B.
// FLOPs: 2mnk. Loads: 2mnk elements, as in naive.cl, but in a sixteenth of the cache lines.
#include "element.h"

KERNEL GROUP_SIZE_IS(THREADS) void coalesced(PRODUCT) {
  FIND_CORNER(TILE_M, TILE_N);
  const u32 row = top + THREAD_ID / TILE_N, column = left + THREAD_ID % TILE_N;
  if (row >= m || column >= n) return;
  sum total = 0;
  for (u32 i = 0; i < k; ++i) total += A(row, i) * B(i, column);
  STORE_C(row, column, total);
}
