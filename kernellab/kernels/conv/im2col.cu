// An implicit GEMM for 16-bit channels-last arrays on Hopper. im2col.h has its loads.
// FLOPs: 2 · outputs · channels · R · S. Bytes from L2: x R · S times for each TILE_N filters.
#include "im2col.h"

KERNEL void __launch_bounds__(THREADS, RESIDENTS) IN_CLUSTERS im2col(GRID_CONSTANT Convolution layer EPILOGUE_PARAMETERS) {
  auto finish = [&](Totals& totals, const Tile& tile) {
    if (HAS_BIAS || HAS_EPILOGUE) UNROLL for (int i = 0; i < TILE_N / 2; ++i)
      totals[i] = FINISHED(totals[i], 0, filter_of(tile, i), 0, pixel_of(tile, i));
  };
  convolve(layer, finish, THE_EPILOGUE);
}
