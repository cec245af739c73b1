// An epilogue in Hopper's pipeline, a part of the tile at a time. A thread has pairs of neighbouring
// columns, eight columns apart, in its row and in the one eight below: pair i is sums 2i and 2i + 1.
constexpr int PAIRS = OUT_COLUMNS / 4;
static_assert(TILE_WIDTH % OUT_COLUMNS == 0, "parts that overlap would run the epilogue twice");

// Two neighbours, left as they were loaded until they are needed.
template <typename T>
struct Pair {
  u32 words[sizeof(T) == 4 ? 2 : 1];

  __device__ __forceinline__ T operator[](int i) const {
    union { u32 bits; T value; } one = {sizeof(T) == 4 ? words[i] : words[0] >> 8 * sizeof(T) % 32 * i};
    return one.value;
  }
};

template <int across, typename T>
INLINE Pair<T> load_pair(const T* from, i64 stride, i64 columns_left) {
  Pair<T> pair = {};
  auto bits = [](const T* at) -> u32 {
    return sizeof(T) == 4 ? __ldg((const u32*)at) : sizeof(T) == 2 ? __ldg((const u16*)at) : __ldg((const u8*)at);
  };
  if constexpr (across != IN_PAIRS) {
    const u32 low = across == SAME || columns_left > 0 ? bits(from) : 0;
    const u32 high = across == SAME ? low : columns_left > 1 ? bits(from + stride) : 0;
    if constexpr (sizeof(T) == 4) pair = {low, high};
    else pair = {low | high << 8 * sizeof(T)};
  } else if (columns_left > 0) {
    if constexpr (sizeof(T) == 4) {
      const uint2 two = __ldg((const uint2*)from);
      pair = {two.x, two.y};
    } else {
      pair = {sizeof(T) == 2 ? __ldg((const u32*)from) : __ldg((const u16*)from)};
    }
  }
  return pair;
}

template <int across, typename T>
INLINE void store_pair(T* to, i64 stride, i64 columns_left, const T (&values)[2]) {
  struct alignas(2 * sizeof(T)) Two { T low, high; };
  if (across == IN_PAIRS && columns_left > 0) *(Two*)to = {values[0], values[1]};
  if (across != IN_PAIRS && columns_left > 0) to[0] = values[0];
  if (across != IN_PAIRS && columns_left > 1) to[stride] = values[1];
}

// A warp's rows of one part. Those below C read its last row.
struct Patch {
  const Product& product;
  const Tile& tile;
  u32 top;
  int number;

  __device__ u32 row_of(int pair) const { return top + THREAD_ID % 32 / 4 + pair % 2 * 8; }
  __device__ i64 columns_left(int pair) const {
    return (int)(product.n - tile.left - THREAD_ID % 4 * 2) - (number * (int)OUT_COLUMNS + pair / 2 * 8);
  }
  __device__ Coordinates place(u32 row, u32 column, int further = 0) const {
    const uint3 in_batch = product.place(tile);
    const i64 first = tile.left + column;
    return {in_batch.x, in_batch.y, in_batch.z, min(row, product.m - 1), first + (number * (int)OUT_COLUMNS + further)};
  }
  __device__ Coordinates place_of(int pair) const { return place(row_of(pair), THREAD_ID % 4 * 2, pair / 2 * 8); }
};

#define PAIR_FIELD(name, type, down, across) Pair<type> name[PAIRS];
struct Loaded { EACH_LOAD(PAIR_FIELD) };

INLINE Loaded load_part(const Product& product, const Epilogue& epilogue, int number, const Tile& tile, u32 warp) {
  const Patch patch = {product, tile, tile.top + warp * 16, number};
  Loaded loaded;
#define LOAD_PAIR(name, type, down, across)                                                     \
  loaded.name[i] = !down && i % 2 ? loaded.name[i - 1] : across == SAME && i > 1 ? loaded.name[i - 2] \
      : load_pair<across>(ADDRESS(name, down, across, patch.place_of(i)), epilogue.name##_strides.column, patch.columns_left(i));
  UNROLL for (int i = 0; i < PAIRS; ++i) { EACH_LOAD(LOAD_PAIR) }
  return loaded;
}

// Into L2, for a part that has no registers to load into yet. A lane takes half a row.
INLINE void prefetch_part(const Product& product, const Epilogue& epilogue, int number, const Tile& tile, u32 warp) {
  const Patch patch = {product, tile, tile.top + warp * 16, number};
  const Coordinates at = patch.place(patch.top + THREAD_ID % 16, THREAD_ID % 32 / 16 * (OUT_COLUMNS / 2));
#define PREFETCH(name, type, down, across) \
  if (at.column < product.n) asm volatile("prefetch.global.L2 [%0];" :: "l"(ADDRESS(name, down, across, at)));
  EACH_LOAD(PREFETCH)
}

// Sum i of a part, as the epilogue gets it. Those that are rounded first are rounded in pairs.
INLINE epilogue_sum sum_of(const Totals& totals, int product, int number, int i) {
  const int first = product * TILE_WIDTH / 2 + number * 2 * PAIRS;
  if (!ROUNDED_TO) return totals[first + i];
  const u32 bits = packed(totals[first + i / 2 * 2], totals[first + i / 2 * 2 + 1], ROUNDED_TO) >> i % 2 * 16;
  return ROUNDED_TO == FLOAT16 ? half_to_float(bits) : bfloat16_to_float((u16)bits);
}

INLINE void finish_part(const Product& product, const Epilogue& epilogue, const Totals& totals, const Loaded& loaded,
                        int number, const Tile& tile, u32 warp, u32& turn) {
  const Patch patch = {product, tile, tile.top + warp * 16, number};
  if (patch.top >= product.m || tile.left + number * OUT_COLUMNS >= product.n) return;
  Part part = {};
#define DECLARE_PAIR(name, type, down, across) type name[2];
#define PASS_LOADED(name, type, down, across) , loaded.name[i][j]
#define PASS_OF_PAIR(name, type, down, across) , &name[j]
#define STORE_PAIR(name, type, down, across)                                                    \
  store_pair<across>(ADDRESS(name, down, across, patch.place_of(i)), epilogue.name##_strides.column, \
                     patch.row_of(i) < product.m ? patch.columns_left(i) : 0, name);
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    // With no branch between them, ptxas interleaves all of a part's long functions, and spills.
    if (CALLS_LIBRARY && i % 2 == 0 && tile.left + number * OUT_COLUMNS + i * 4 >= product.n) break;
    epilogue_value values[2];
    EACH_STORE(DECLARE_PAIR)
    UNROLL for (int j = 0; j < 2; ++j)
      values[j] = apply_epilogue(sum_of(totals, 0, number, 2 * i + j), sum_of(totals, PRODUCTS - 1, number, 2 * i + j)
                                 EACH_LOAD(PASS_LOADED) EACH_STORE(PASS_OF_PAIR) EACH_NUMBER(PASS_NUMBER));
    EACH_STORE(STORE_PAIR)
#if NARROW_RESULT
    part.words[i] = packed(values[0], values[1]);
#else
    UNROLL for (int j = 0; j < 2; ++j) part.words[2 * i + j] = bits_of((result)values[j]);
#endif
  }
  store_part(product, part, number, tile, warp, turn);
}
