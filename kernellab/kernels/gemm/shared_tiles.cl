// A work-group loads a square of A and one of B into shared memory, and each is used TILE_M times.
// FLOPs: 2mnk. Loads: 2mnk / TILE_M elements from device memory, 2mnk from shared memory.
#include "element.h"

#define SIDE TILE_M
STATIC_ASSERT(a_thread_for_each_element, TILE_N == SIDE && THREADS == SIDE * SIDE);

KERNEL GROUP_SIZE_IS(THREADS) void shared_tiles(PRODUCT) {
  SHARED_ARRAY sum a_tile[SIDE][SIDE];
  SHARED_ARRAY sum b_tile[SIDE][SIDE];
  FIND_CORNER(SIDE, SIDE);
  const u32 y = THREAD_ID / SIDE, x = THREAD_ID % SIDE, row = top + y, column = left + x;
  sum total = 0;
  // Past C's edge something valid is loaded, and the sum dropped.
  for (u32 first = 0; first < k; first += SIDE) {
    a_tile[y][x] = first + x < k ? A(min(row, m - 1), first + x) : 0;
    b_tile[y][x] = first + y < k ? B(first + y, min(column, n - 1)) : 0;
    BARRIER();
    UNROLL for (int i = 0; i < SIDE; ++i) total += a_tile[y][i] * b_tile[i][x];
    BARRIER();
  }
  BARRIER();  // Without this and the clamped loads, PoCL 7 miscompiles the test of the edge.
  if (row < m && column < n) STORE_C(row, column, total);
}
