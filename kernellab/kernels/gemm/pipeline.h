// The parts that the Hopper kernels are put together from: a ring of STAGES steps in shared memory
// that the copy engine fills and warpgroups drain, and the way out for a finished tile.
// A warpgroup has 64 rows of the tile. The blocks of a cluster sit one above the other.
#include "hopper.h"

// TILE_N may be trimmed to any multiple of 16, so that the tiles fill their waves. Its B is then
// K-major, and comes as one long slab.
constexpr u32 CONSUMERS = TILE_M / 64, B_SLABS = TILE_N % 64 ? 1 : TILE_N / 64;
constexpr u32 STAGE = (TILE_M + TILE_N) * LINE;
static_assert(TILE_N % 64 == 0 || (B_K_MAJOR && CLUSTER == 1 && B_LINES == TILE_N));
// A thin operand fills only its slab's first lines. The rest feed sums that are never stored.
constexpr u32 STAGE_FILLED = (CONSUMERS * A_LINES + B_SLABS * B_LINES) * LINE;
constexpr u32 OUT_BOX = 16 * LINE, OUT_COLUMNS = LINE / sizeof(result);  // a warp's rows of C
constexpr u32 OUT_START = STAGES * STAGE, BARRIERS_START = OUT_START + CONSUMERS * 4 * BOXES * OUT_BOX;
// With two PRODUCTS of one A, as for a gate, each has half of B's slabs and half of the totals.
// A kernel that STORES_ITSELF does so in its `adjust`, and applies any epilogue there.
#ifndef STORES_ITSELF
#define STORES_ITSELF 0
#endif
#if !WITH_EPILOGUE || STORES_ITSELF
#define PRODUCTS 1
#define EARLY 0
#endif
constexpr u32 TILE_WIDTH = TILE_N / PRODUCTS;
constexpr int PARTS = (TILE_WIDTH + OUT_COLUMNS - 1) / OUT_COLUMNS;  // boxes across a tile
// A trimmed tile's last part overlaps the one before.
INLINE constexpr int left_of_part(int number) { return number + 1 < PARTS ? number * OUT_COLUMNS : TILE_WIDTH - OUT_COLUMNS; }
static_assert(BARRIERS_START + 16 * STAGES <= SHARED_BYTES, "the plan reserved too little");

// The steps of k that go into a tile: all of them, or with split-K one slice's.
struct Slice { u32 number, first, steps; };

// A block's piece of work: a tile of one product of the batch.
struct Tile {
  u32 left, top, in_batch;
  Slice slice;
};

// From one product of a batch to the next along each axis, the fastest first. Zero broadcasts.
struct BatchStrides {
  i64 x, y, z;

  __device__ i64 offset(uint3 place) const { return place.x * x + place.y * y + place.z * z; }
  __device__ uint3 in_map(uint3 place) const { return {x ? place.x : 0, y ? place.y : 0, z ? place.z : 0}; }
};

// TMA fills a line past the edge with zeros more slowly than it loads one. So a last tile moves in, and
// stores some of its neighbour's results again, with the same bits. An epilogue must run only once.
INLINE u32 moved_in(u32 start, u32 tile_length, u32 length, bool is_k_major) {
#if WITH_EPILOGUE
  return start;
#else
  const u32 end = is_k_major ? length : (length + 63) / 64 * 64;  // Else its slabs must stay aligned.
  return min(start, max(end, tile_length) - tile_length);
#endif
}

struct Product {
  TensorMap a, b, c_map;  // c_map only with C_BY_TMA
  result* c;
  i64 c_row_stride, c_column_stride;
  u32 m, n, k, slices, slice_k;
  u32 batch_count, batch_x, batch_y;
  BatchStrides a_batch, b_batch, c_batch;
#if PRODUCTS == 2
  TensorMap second_b;
  __device__ const TensorMap& b_of(u32 slab) const { return slab < B_SLABS / 2 ? b : second_b; }
#else
  __device__ const TensorMap& b_of(u32) const { return b; }
#endif

  __device__ u32 tiles_down() const { return (m + TILE_M * CLUSTER - 1) / (TILE_M * CLUSTER); }
  __device__ u32 tiles_across() const { return (n + TILE_WIDTH - 1) / TILE_WIDTH; }
  __device__ u32 tiles() const {
    return tiles_down() * tiles_across() * (BATCH_AXES ? batch_count : 1) * (SPLIT ? slices : 1);
  }
  // Tiles are numbered by slice, then across the matrix, and then through the batch.
  __device__ Slice slice_of(u32 tile) const {
    const u32 number = SPLIT ? tile % slices : 0, first = number * slice_k;
    return {number, first / STEP_K, ((SPLIT ? min(k - first, slice_k) : k) + STEP_K - 1) / STEP_K};
  }
  __device__ Tile tile(u32 number) const {
    const u32 whole = SPLIT ? number / slices : number, each = tiles_down() * tiles_across();
    const u32 in_batch = BATCH_AXES ? whole / each : 0;
    const Corner at = tile_corner(whole - in_batch * each, tiles_down(), tiles_across());
    const u32 left = at.across * TILE_WIDTH, top = (at.down * CLUSTER + GROUP_ID % CLUSTER) * TILE_M;
#ifdef SLICES  // A row's place in its tile sets the order in which a cluster adds up its sums.
    const u32 moved_top = top;
#else
    const u32 moved_top = moved_in(top, TILE_M, m, A_K_MAJOR);
#endif
    return {moved_in(left, TILE_WIDTH, n, B_K_MAJOR), moved_top, in_batch, slice_of(number)};
  }
  __device__ uint3 place(const Tile& tile) const {
    if (BATCH_AXES < 2) return {tile.in_batch, 0, 0};
    const u32 rest = tile.in_batch / batch_x;
    return {tile.in_batch % batch_x, BATCH_AXES == 2 ? rest : rest % batch_y, BATCH_AXES == 2 ? 0 : rest / batch_y};
  }
};

// A place in the ring.
struct Cursor {
  u32 stage = 0, lap = 0;

  __device__ u32 slabs() const { return shared_base() + stage * STAGE; }
  __device__ u32 full() const { return shared_base() + BARRIERS_START + stage * 16; }
  __device__ u32 empty() const { return full() + 8; }
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, lap ^= 1;
  }
};

// Through a shuffle, so that the compiler knows it is the same across a warp.
INLINE u32 warp_number() { return __shfl_sync(~0u, THREAD_ID / 32, 0); }

INLINE void open_ring(const Product& product) {
  if (THREAD_ID == 0) {
    prefetch(product.a), prefetch(product.b);
    for (Cursor at; !at.lap; at.advance()) {
      init_barrier(at.full(), 1);
      init_barrier(at.empty(), CONSUMERS * 4 * CLUSTER);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    show_to_copy_engine();
  }
  cluster_barrier();
}

// One thread. Each block of a cluster fetches its share of B for all of them.
INLINE void load_step(const Product& product, Cursor& at, const Tile& tile, u32 step) {
  wait(at.empty(), at.lap ^ 1);
  arrive_expecting(at.full(), STAGE_FILLED);
  const u32 first = (tile.slice.first + step) * STEP_K;
  const uint3 place = product.place(tile);
  UNROLL for (u32 slab = 0; slab < CONSUMERS; ++slab) {
    const u32 row = tile.top + slab * 64;
    load_box<false>(at.slabs() + slab * SLAB, product.a, A_K_MAJOR ? first : row,
                    A_K_MAJOR ? row : first, product.a_batch.in_map(place), at.full());
  }
  UNROLL for (u32 share = 0; share < B_SLABS; share += CLUSTER) {
    const u32 slab = share + GROUP_ID % CLUSTER, column = tile.left + (PRODUCTS == 1 ? slab : slab % (B_SLABS / 2)) * 64;
    if (slab < B_SLABS)
      load_box<(CLUSTER > 1)>(at.slabs() + (CONSUMERS + slab) * SLAB, product.b_of(slab),
                              B_K_MAJOR ? first : column, B_K_MAJOR ? column : first,
                              product.b_batch.in_map(place), at.full());
  }
  at.advance();
}

INLINE void load_tile(const Product& product, Cursor& at, const Tile& tile) {
  NO_UNROLL for (u32 step = 0; step < tile.slice.steps; ++step) load_step(product, at, tile, step);
}

// `pass` counts WGMMA_N columns of the tile.
INLINE void start_step(Accumulators& sums, Cursor at, u32 warp, bool is_first, u32 pass = 0) {
  if (pass == 0) wait(at.full(), at.lap);
  start_products(sums, at.slabs() + warp / 4 * SLAB, at.slabs() + CONSUMERS * SLAB + pass * WGMMA_N * LINE, is_first);
}

INLINE void release(Cursor at) {
  if (THREAD_ID % 32 < CLUSTER) arrive(at.empty(), THREAD_ID % 32);
}

// How a tile's steps are summed into its totals.
#if PROMOTED
// While one warpgroup adds a step's sums to its totals, the other has the tensor cores.
struct Summation {
  Accumulators sums;

  __device__ __forceinline__ void open(Totals& totals) {
    UNROLL for (int i = 0; i < TILE_N / 2; ++i) totals[i] = 0;
    open_totals(sums);
  }
  __device__ __forceinline__ void add_step(Totals& totals, Cursor at, u32 warp, bool) {
    UNROLL for (u32 pass = 0; pass < TILE_N / WGMMA_N; ++pass) {
      start_step(sums, at, warp, true, pass);
      wait_for_products<0>();
      claim_totals(sums);
      if (pass + 1 == TILE_N / WGMMA_N) release(at);
      UNROLL for (int i = 0; i < WGMMA_N / 2; ++i) totals[pass * WGMMA_N / 2 + i] += sums[i];
      claim_totals(totals);
    }
  }
  __device__ __forceinline__ void close(Totals&) {}
};
#else
// A step is released only once the next has started, so the tensor cores always have work queued.
struct Summation {
  Cursor previous;

  __device__ __forceinline__ void open(Totals& totals) { open_totals(totals); }
  __device__ __forceinline__ void add_step(Totals& totals, Cursor at, u32 warp, bool is_first) {
    start_step(totals, at, warp, is_first);
    wait_for_products<1>();
    if (!is_first) release(previous);
    previous = at;
  }
  __device__ __forceinline__ void close(Totals& totals) {
    wait_for_products<0>();
    release(previous);
    claim_totals(totals);
  }
};
#endif

// `chore(0)` to `chore(chores - 1)` run in the shadow of steps that are spread over the tile.
template <int chores, typename Chore>
INLINE void multiply_tile(u32 steps, Totals& totals, Cursor& at, u32 warp, Chore chore) {
  const u32 spacing = min(steps / max(chores, 1), 4u);
  u32 step = 0;
  Summation summation;
  summation.open(totals);
  auto run_until = [&](u32 end) {
    NO_UNROLL do {
      summation.add_step(totals, at, warp, step == 0);
      at.advance();
    } while (++step < end);
  };
  UNROLL for (int number = 0; number < chores; ++number) run_until(number * spacing + 1), chore(number);
  if (step < steps) run_until(steps);
  summation.close(totals);
}

// A thread's share of a box: 64 bytes of C.
struct Part { u32 words[16]; };

// `zero` is unknown to the compiler, which would otherwise alias the copy with the totals and then
// run each wgmma alone.
INLINE Part part_of(const Totals& totals, int number, u32 zero = 0) {
  Part part;
  UNROLL for (int i = 0; i < 16; ++i) {
#if !NARROW_RESULT
    part.words[i] = bits_of(totals[left_of_part(number) / 2 + i]) + zero;
#else
    part.words[i] = packed(totals[left_of_part(number) / 2 + 2 * i], totals[left_of_part(number) / 2 + 2 * i + 1]);
#endif
  }
  return part;
}

INLINE void fill_box(u32 box, const Part& part) {
  const u32 lane = THREAD_ID % 32;
  UNROLL for (int i = 0; i < 4; ++i) {
    const u32* four = part.words + 4 * i;
#if !NARROW_RESULT
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 to = box + swizzled(half * 8 + lane / 4, i * 2 + lane % 4 / 2) + lane % 2 * 8;
      asm volatile("st.shared.v2.b32 [%0], {%1, %2};"
                   :: "r"(to), "r"(four[half * 2]), "r"(four[half * 2 + 1]) : "memory");
    }
#else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(box + swizzled(lane % 16, i * 2 + lane / 16)),
                    "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]) : "memory");
#endif
  }
}

// For a C that the copy engine cannot address: the warp writes the box out a row at a time.
INLINE void copy_box(const Product& product, const Tile& tile, u32 box, u32 top, u32 left) {
  result* c = product.c + product.c_batch.offset(product.place(tile));
  if (PARTIAL) c += tile.slice.number * (product.m * product.c_row_stride);
  const u8* lines = shared_memory + (box - shared_base());
  UNROLL for (u32 column = THREAD_ID % 32; column < OUT_COLUMNS; column += 32) {
    result* to = c + top * product.c_row_stride + (left + column) * product.c_column_stride;
    const u32 byte = column * sizeof(result), rows = left + column < product.n ? product.m - top : 0;
    _Pragma("unroll 8") for (u32 row = 0; row < 16; ++row, to += product.c_row_stride)
      if (row < rows) *to = *(const result*)(lines + swizzled(row, byte / 16) + byte % 16);
  }
}

// Each warp takes turns among BOXES boxes of its own, so no warp waits for another.
INLINE void store_part(
    const Product& product, const Part& part, int number, const Tile& tile, u32 warp, u32& turn) {
  const u32 top = tile.top + warp * 16, left = tile.left + left_of_part(number);
  if (top >= product.m || left >= product.n) return;
  const u32 box = shared_base() + OUT_START + (warp * BOXES + turn) * OUT_BOX;
  if (C_BY_TMA && THREAD_ID % 32 == 0) wait_for_stores<BOXES - 1>();
  __syncwarp();
  fill_box(box, part);
  if (C_BY_TMA) show_to_copy_engine();
  __syncwarp();
  const u32 above = PARTIAL ? tile.slice.number * product.m : 0;  // A workspace stacks its slices.
  if (!C_BY_TMA) copy_box(product, tile, box, top, left);
  else if (THREAD_ID % 32 == 0) store_box(product.c_map, left, above + top, product.place(tile), box);
  turn = turn + 1 == BOXES ? 0 : turn + 1;
}

// A block must outlive the reads of its shared memory.
INLINE void finish_stores() {
  if (C_BY_TMA && THREAD_ID % 32 == 0) wait_for_stores<0>();
}

// A part's way out: `load_part` fetches what its epilogue reads, and `finish_part` applies that and
// stores it.
#if WITH_EPILOGUE || STORES_ITSELF
static_assert(!DEFERRED, "a part that waits would go out as it is");
#endif
#if !WITH_EPILOGUE
struct Epilogue {};
#endif
#if WITH_EPILOGUE && !STORES_ITSELF
#include "tile_epilogue.h"
#else
struct Loaded {};
INLINE Loaded load_part(const Product&, Epilogue, int, const Tile&, u32) { return {}; }
INLINE void prefetch_part(const Product&, Epilogue, int, const Tile&, u32) {}
INLINE void finish_part(
    const Product& product, Epilogue, const Totals& totals, Loaded, int number, const Tile& tile, u32 warp, u32& turn) {
  if (!STORES_ITSELF) store_part(product, part_of(totals, number), number, tile, warp, turn);
}
#endif

// The last DEFERRED parts of a finished tile wait in registers, and go out during the next tile. The
// tensor cores do not wait for their stores, and memory sees no burst of them.
// With an epilogue, those registers take what its first EARLY parts will read instead.
template <typename Adjust>
INLINE void consume(const Product& product, u32 first, u32 stride, u32 warp, Adjust adjust, const Epilogue& epilogue) {
  constexpr int AT_ONCE = PARTS - DEFERRED;
  Cursor at;
  Totals totals;
  Part waiting[DEFERRED ? DEFERRED : 1];
  Loaded early[EARLY ? EARLY : 1] = {};
  Tile tile = {product.n};  // Outside C: nothing waits yet.
  u32 turn = 0;
  auto turn_to = [&](u32 number) {
    tile = product.tile(number);
    UNROLL for (int i = 0; i < EARLY; ++i) early[i] = load_part(product, epilogue, i, tile, warp);
    UNROLL for (int i = EARLY; i < PARTS; ++i) prefetch_part(product, epilogue, i, tile, warp);
  };
  if (C_BY_TMA && THREAD_ID == 0) prefetch(product.c_map);

  for (u32 number = first; number < product.tiles(); number += stride) {
    if (!DEFERRED) turn_to(number);
    multiply_tile<DEFERRED>(product.slice_of(number).steps, totals, at, warp, [&](int i) {
      store_part(product, waiting[i], AT_ONCE + i, tile, warp, turn);
      if (i == DEFERRED - 1) turn_to(number);
    });
    if (!PARTIAL) adjust(totals, tile);
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const Loaded loaded = i < EARLY ? early[i] : load_part(product, epilogue, i, tile, warp);
      finish_part(product, epilogue, totals, loaded, i, tile, warp, turn);
    }
    UNROLL for (int i = 0; i < DEFERRED; ++i) waiting[i] = part_of(totals, AT_ONCE + i, product.k >> 31);
  }
  UNROLL for (int i = 0; i < DEFERRED; ++i) store_part(product, waiting[i], AT_ONCE + i, tile, warp, turn);
  finish_stores();
}

// The warp after the consumers is the producer. Both go through tiles first, first + stride, ...
// `load(cursor, tile)` fetches a tile's steps, and `adjust(totals, tile)` sees its whole sums
// before the epilogue does.
template <typename Load, typename Adjust>
INLINE void produce_and_consume(
    const Product& product, u32 first, u32 stride, Load load, Adjust adjust, const Epilogue& epilogue = {}) {
  open_ring(product);
  const u32 warp = warp_number();
  // A producer that is a whole warpgroup is there to hand its registers to the consumers.
  constexpr bool trades_registers = THREADS == 384;
  if (warp >= CONSUMERS * 4) {
    if (trades_registers) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (THREAD_ID == CONSUMERS * 128) {
      Cursor at;
      for (u32 number = first; number < product.tiles(); number += stride) load(at, product.tile(number));
    }
    __syncwarp();
  } else {
    if (trades_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(product, first, stride, warp, adjust, epilogue);
  }
}

INLINE void produce_and_consume(const Product& product, u32 first, u32 stride, const Epilogue& epilogue = {}) {
  auto load = [&](Cursor& at, const Tile& tile) { load_tile(product, at, tile); };
  produce_and_consume(product, first, stride, load, [](Totals&, const Tile&) {}, epilogue);
}
