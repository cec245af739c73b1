// A thread for each element of C, with neighbouring threads on neighbouring rows: each of a warp's
// loads of A touches 32 cache lines.
// FLOPs: 2mnk. Loads: 2mnk elements, two for each multiply-add.
#include "element.h"

KERNEL GROUP_SIZE_IS(THREADS) void naive(PRODUCT) {
  FIND_CORNER(TILE_M, TILE_N);
  const u32 row = top + THREAD_ID % TILE_M, column = left + THREAD_ID / TILE_M;
  if (row >= m || column >= n) return;
  sum total = 0;
  for (u32 i = 0; i < k; ++i) total += A(row, i) * B(i, column);
  STORE_C(row, column, total);
}
