// Each thread keeps EACH × EACH sums in registers, so a value from shared memory is used EACH times.
// FLOPs: 2mnk. Loads: 2mnk / TILE_M elements from device memory, 2mnk / EACH from shared memory.
#include "element.h"

#define SIDE TILE_M
#define SPREAD 16  // threads along each side; a thread's rows and columns are this far apart
#define EACH (SIDE / SPREAD)
#define DEPTH 8
STATIC_ASSERT(square_tile, TILE_N == SIDE && THREADS == SPREAD * SPREAD);
STATIC_ASSERT(loads_divide_evenly, SIDE * DEPTH % THREADS == 0);

KERNEL GROUP_SIZE_IS(THREADS) void register_tiles(PRODUCT) {
  SHARED_ARRAY sum a_tile[DEPTH][SIDE + 4];
  SHARED_ARRAY sum b_tile[DEPTH][SIDE];
  FIND_CORNER(SIDE, SIDE);
  const u32 y = THREAD_ID / SPREAD, x = THREAD_ID % SPREAD;
  sum totals[EACH][EACH] = {{0}};

  for (u32 first = 0; first < k; first += DEPTH) {
    UNROLL for (u32 pass = 0; pass < SIDE * DEPTH; pass += THREADS) {
      const u32 at = pass + THREAD_ID;  // Past C's edge, as in shared_tiles.cl.
      const u32 row = min(top + at / DEPTH, m - 1), column = min(left + at % SIDE, n - 1);
      const u32 a_inner = first + at % DEPTH, b_inner = first + at / SIDE;
      a_tile[at % DEPTH][at / DEPTH] = a_inner < k ? A(row, a_inner) : 0;
      b_tile[at / SIDE][at % SIDE] = b_inner < k ? B(b_inner, column) : 0;
    }
    BARRIER();
    UNROLL for (int i = 0; i < DEPTH; ++i) {
      UNROLL for (int r = 0; r < EACH; ++r) {
        UNROLL for (int c = 0; c < EACH; ++c)
          totals[r][c] += a_tile[i][y + r * SPREAD] * b_tile[i][x + c * SPREAD];
      }
    }
    BARRIER();
  }

  BARRIER();  // As in shared_tiles.cl, for PoCL.
  UNROLL for (int r = 0; r < EACH; ++r) {
    UNROLL for (int c = 0; c < EACH; ++c) {
      const u32 row = top + y + r * SPREAD, column = left + x + c * SPREAD;
      if (row < m && column < n) STORE_C(row, column, totals[r][c]);
    }
  }
}
