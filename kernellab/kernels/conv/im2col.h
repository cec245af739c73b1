// An implicit GEMM on Hopper: the matrix product's own pipeline, with TMA loading A in im2col mode.
// A row of A is an output pixel, and a step is 64 channels of one tap, zeros for padding included.
// x and w are channels-last and 16-bit, and there is one group. With SPLIT, blocks share a tile's
// steps, and add up their sums in a cluster of SLICES, or if PARTIAL through a workspace.
#ifdef SLICES
#include "../gemm/cluster_sums.h"
#define IN_CLUSTERS __cluster_dims__(SLICES, 1, 1)
#else
#include "../gemm/pipeline.h"
#define IN_CLUSTERS
#endif
#include "finish.h"

#if ELEMENT == BFLOAT16_TRIPLES
typedef float Bias;
#else
typedef element Bias;
#endif

struct Convolution {
  Product product;  // a is x as an im2col map, and b is w as (filter, tap, channel).
  const Bias* bias;
  int channels, filters, out_height, out_width, pad_top, pad_left;
  int filter_height, filter_width, stride_h, stride_w, dilation_h, dilation_w;
};

// 64 pixels in the output's order, from the one whose window starts at (column, row) of an image.
INLINE void load_pixels(u32 to, const TensorMap& map, int channel, int3 start, u16 across, u16 down, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(start.x), "r"(start.y), "r"(start.z),
                  "r"(barrier), "h"(across), "h"(down) : "memory");
}

INLINE void load_filters(u32 to, const TensorMap& map, int channel, int tap, int filter, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(to), "l"(&map), "r"(channel), "r"(tap), "r"(filter), "r"(barrier) : "memory");
}

INLINE void load_windows(const Convolution& layer, Cursor& at, const Tile& tile) {
  const Product& product = layer.product;
  int3 starts[CONSUMERS];
  UNROLL for (u32 slab = 0; slab < CONSUMERS; ++slab) {
    const u32 pixel = min(tile.top + slab * 64, product.m - 1), line = pixel / layer.out_width;
    starts[slab] = make_int3(pixel % layer.out_width * layer.stride_w - layer.pad_left,
                             line % layer.out_height * layer.stride_h - layer.pad_top, line / layer.out_height);
  }
  // Exactly the steps that the consumers wait for, which may start and end inside a tap.
  const u32 steps_in_tap = (layer.channels + STEP_K - 1) / STEP_K;
  int tap = SPLIT ? tile.slice.first / steps_in_tap : 0, channel = SPLIT ? tile.slice.first % steps_in_tap * STEP_K : 0;
  int r = SPLIT ? tap / layer.filter_width : 0, s = tap - r * layer.filter_width;
  NO_UNROLL for (u32 step = 0; step < tile.slice.steps; ++step, at.advance()) {
    wait(at.empty(), at.lap ^ 1);
    arrive_expecting(at.full(), CONSUMERS * SLAB + B_SLABS * B_LINES * LINE);
    UNROLL for (u32 slab = 0; slab < CONSUMERS; ++slab)
      load_pixels(at.slabs() + slab * SLAB, product.a, channel, starts[slab],
                  s * layer.dilation_w, r * layer.dilation_h, at.full());
    load_filters(at.slabs() + CONSUMERS * SLAB, product.b, channel, tap, tile.left, at.full());
    if ((channel += STEP_K) >= layer.channels) {
      channel = 0, ++tap;
      if (++s == layer.filter_width) s = 0, ++r;
    }
  }
}

// A whole kernel, but for what becomes of a tile's whole sums.
template <typename Finish>
INLINE void convolve(const Convolution& layer, Finish finish, const Epilogue& epilogue) {
  auto load = [&](Cursor& at, const Tile& tile) { load_windows(layer, at, tile); };
#ifdef SLICES
  sum_in_cluster(layer.product, load, finish, epilogue);
#else
  produce_and_consume(layer.product, GROUP_ID, GROUP_COUNT, load, finish, epilogue);
#endif
}

// Where a thread's total number i belongs.
INLINE u32 pixel_of(const Tile& tile, int i) { return tile.top + THREAD_ID / 32 * 16 + i % 4 / 2 * 8 + THREAD_ID % 32 / 4; }
INLINE u32 filter_of(const Tile& tile, int i) { return tile.left + i / 4 * 8 + THREAD_ID % 4 * 2 + i % 2; }

// For finish.h. A pixel comes as a column of one long row, and y may have more filters than w.
#define LAYER_FILTER(filter) min((int)(filter), layer.filters - 1)
#define LAYER_PIXEL(column) min(column, layer.product.m - 1)
#define BIAS(filter) widened_value(__ldg(layer.bias + LAYER_FILTER(filter)))
#define PLACED(value, image, filter, row, column)                                                  \
  EPILOGUE(value, (int)(LAYER_PIXEL(column) / layer.out_width / layer.out_height), LAYER_FILTER(filter), \
           (int)(LAYER_PIXEL(column) / layer.out_width % layer.out_height), (int)(LAYER_PIXEL(column) % layer.out_width))
