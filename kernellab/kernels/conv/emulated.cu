// A float32 layer on Hopper's tensor cores. triples.cl has split each element, exactly, into three
// bfloat16. Of a term's nine products this takes the six largest, which leaves out at most 2^-23 of
// it, and nothing if the term fits in a float32. Each 16 channels' sum is promoted to float32.
// An infinity, a NaN or an overflow makes its outputs' sums infinite or NaN, and only those. Such an
// output is summed again, term by term, from the float32 arrays.
// FLOPs: 12 · outputs · channels · R · S. Bytes from L2: 8 for each element of x, R · S times for
// each TILE_N filters.
#define STORES_ITSELF 1
#include "im2col.h"

// Any layout. Strides are in elements.
struct Floats {
  float* first;
  i64 outer, channel, row, column;
};

struct Originals {
  Floats x, w, y;
  int channels, height, width;
};

struct Pixel { int image, row, column; };

INLINE Pixel pixel_at(const Convolution& layer, u32 number) {
  const u32 line = number / layer.out_width;
  return {(int)(line / layer.out_height), (int)(line % layer.out_height), (int)(number % layer.out_width)};
}

INLINE float* address_of(const Floats& array, int outer, int row, int column) {
  return array.first + outer * array.outer + row * array.row + column * array.column;
}

INLINE float plain_sum(const Convolution& layer, const Originals& given, Pixel at, int filter) {
  float total = 0;
  NO_UNROLL for (int r = 0; r < layer.filter_height; ++r) NO_UNROLL for (int s = 0; s < layer.filter_width; ++s) {
    const int row = at.row * layer.stride_h - layer.pad_top + r * layer.dilation_h;
    const int column = at.column * layer.stride_w - layer.pad_left + s * layer.dilation_w;
    const bool is_inside = (u32)row < (u32)given.height && (u32)column < (u32)given.width;
    const float *x = address_of(given.x, at.image, row, column), *w = address_of(given.w, filter, r, s);
    _Pragma("unroll 4") for (int c = 0; c < given.channels; ++c, x += given.x.channel, w += given.w.channel)
      total = fmaf(is_inside ? __ldg(x) : 0, __ldg(w), total);
    if (isnan(total)) return total;
  }
  return total;
}

KERNEL void __launch_bounds__(THREADS, RESIDENTS) IN_CLUSTERS emulated(
    GRID_CONSTANT Convolution layer, GRID_CONSTANT Originals given EPILOGUE_PARAMETERS) {
  auto finished = [&](float total, const Tile& tile, int i) { return FINISHED(total, 0, filter_of(tile, i), 0, pixel_of(tile, i)); };
  // So many are finished ahead of their stores' branches, so that an epilogue's loads are in flight together.
  constexpr int AHEAD = HAS_EPILOGUE ? 16 : 1;
  // From registers: a warp's store covers eight neighbouring pixels of four filters.
  auto finish = [&](Totals& totals, const Tile& tile) {
    UNROLL for (int lower = 0; lower < 2; ++lower) {
      if (pixel_of(tile, 2 * lower) >= layer.product.m) break;
      const Pixel at = pixel_at(layer, pixel_of(tile, 2 * lower));
      float* to = address_of(given.y, at.image, at.row, at.column);
      auto number_of = [&](int in_row) { return in_row / 2 * 4 + 2 * lower + in_row % 2; };
      u64 left_out = 0;
      float results[AHEAD];
      UNROLL for (int in_row = 0; in_row < TILE_N / 4; ++in_row) {
        const int i = number_of(in_row);
        if (filter_of(tile, i) >= layer.filters) break;
        if (in_row % AHEAD == 0) UNROLL for (int e = 0; e < AHEAD; ++e) if (const int next = in_row + e; next < TILE_N / 4)
          results[e] = finished(__fmul_rn(totals[number_of(next)], 1 / (SCALE * SCALE)), tile, number_of(next));
        if (isfinite(totals[i])) to[filter_of(tile, i) * given.y.channel] = results[in_row % AHEAD];
        else left_out |= 1ull << in_row;
      }
      NO_UNROLL for (; left_out; left_out &= left_out - 1) {
        const int i = number_of(__ffsll(left_out) - 1);
        to[filter_of(tile, i) * given.y.channel] = finished(plain_sum(layer, given, at, filter_of(tile, i)), tile, i);
      }
    }
    __syncwarp();
  };
  convolve(layer, finish, THE_EPILOGUE);
}
