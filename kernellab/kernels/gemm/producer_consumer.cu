// A warp of its own asks for the steps ahead, so the consumers do nothing but keep the tensor cores'
// queue full. A block still has one tile, and its start and its stores overlap with nothing.
// FLOPs: 2mnk. Loads: mnk / TILE_M + mnk / TILE_N elements.
#include "pipeline.h"

KERNEL void __launch_bounds__(THREADS, 1) producer_consumer(GRID_CONSTANT Product product) {
  produce_and_consume(product, GROUP_ID, product.tiles());
}
