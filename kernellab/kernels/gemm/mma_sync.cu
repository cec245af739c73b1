// Tensor cores through mma.sync, for sm_75 and later. Each warp has a 64 × 64 tile, and reads its
// next fragments while it multiplies the last. A step is DEPTH bytes of k, and STAGES - 1 steps are
// in flight: by cp.async, or on sm_75 in registers. A is K-major.
// FLOPs: 2mnk. Loads: mnk / TILE_M + mnk / TILE_N elements.
#include "tile_loader.h"

constexpr u32 STEP = DEPTH / sizeof(element), PARTS = DEPTH / 32, WARPS_ACROSS = TILE_N / 64;
constexpr u32 A_BYTES = TILE_M * DEPTH, STAGE = A_BYTES + TILE_N * DEPTH;
// With stages to spare, a step's copies are spread among the parts of an earlier one.
constexpr u32 SHARES = STAGES > 2 ? PARTS : 1;
static_assert(THREADS * 128 == TILE_M * TILE_N && A_K_MAJOR && (HAS_CP_ASYNC || STAGES == 2));

INLINE void multiply(sum (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if ELEMENT == INT8
  multiply_bytes(d, a, b0, b1);
#elif ELEMENT == FLOAT16
  multiply_halves(d, a, b0, b1);
#else
  MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", d, a, b0, b1);
#endif
}

// Among four neighbouring lanes, lane i's word j becomes lane j's word i.
INLINE void transpose(u32 (&words)[4]) {
  UNROLL for (u32 bit = 1; bit <= 2; ++bit) {
    UNROLL for (u32 low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const bool is_high = THREAD_ID & bit;
      const u32 word = __shfl_xor_sync(~0u, is_high ? words[low] : words[low | bit], bit);
      words[low] = is_high ? word : words[low];
      words[low | bit] = is_high ? words[low | bit] : word;
    }
  }
}

KERNEL void __launch_bounds__(THREADS, 256 / THREADS) mma_sync(PRODUCT) {
  const u32 tiles_down = (m + TILE_M - 1) / TILE_M, tiles_across = (n + TILE_N - 1) / TILE_N;
  FIND_TILE(tiles_down * tiles_across);
  const Corner tile = tile_corner(tile_number, tiles_down, tiles_across);
  const u32 top = tile.down * TILE_M, left = tile.across * TILE_N;
  const u32 lane = THREAD_ID % 32, warp = THREAD_ID / 32;
  const u32 warp_top = warp / WARPS_ACROSS * 64, warp_left = warp % WARPS_ACROSS * 64;

  TileLoader<TILE_M, true> of_a(AT(const element, a, top, 0), a_row_stride, m - top, k);
  TileLoader<TILE_N, B_K_MAJOR> of_b(AT(const element, b, 0, left), B_K_MAJOR ? b_column_stride : b_row_stride, n - left, k);
  auto start_copies = [&](u32 stage, u32 share) {
    of_a.start(stage, share, SHARES);
    of_b.start(stage + A_BYTES, share, SHARES);
    if (share == SHARES - 1) commit_copies();
  };
  // For sm_75: a step leaves the registers, and the one after it is loaded into them.
  auto pass_on = [&](u32 stage) {
    of_a.land(stage), of_b.land(stage + A_BYTES);
    start_copies(stage, 0);
    __syncwarp();  // The loads start no later.
  };

  const u32 last_stage = shared_base() + (STAGES - 1) * STAGE;
  u32 reading = last_stage, filling, a[2][4][4], b[2][4][4];
  auto read_part = [&](u32 part) {
    if (!HAS_CP_ASYNC && part == PARTS - 1) pass_on(filling);
    if (part == 0) {
      filling = reading;
      reading = reading == last_stage ? shared_base() : reading + STAGE;
      wait_for_copies<STAGES - 2>();
      BARRIER();  // The next step has landed, and everyone has read the stage that is filled next.
    }
    UNROLL for (u32 i = 0; i < 4; ++i) {
      load_fragments<false>(a[part % 2][i], reading + of_a.place(warp_top + lane % 16, lane / 16, i * 16, part * 2));
      load_fragments<!B_K_MAJOR>(b[part % 2][i], reading + A_BYTES + (B_K_MAJOR
          ? of_b.place(warp_left + lane / 16 * 8 + lane % 8, lane / 8 % 2, i * 16, part * 2)
          : of_b.place(lane % 16, warp_left / 8 + lane / 16, part * 16, i * 2)));
    }
    if (HAS_CP_ASYNC && part < SHARES) start_copies(filling, part);
  };

  UNROLL for (u32 stage = 0; stage < STAGES - 1; ++stage) {
    UNROLL for (u32 share = 0; share < SHARES; ++share) start_copies(shared_base() + stage * STAGE, share);
  }
  if (!HAS_CP_ASYNC) pass_on(shared_base());
  read_part(0);
  sum totals[4][8][4] = {};
  NO_UNROLL for (u32 steps = (k + STEP - 1) / STEP; steps; --steps) {
    UNROLL for (u32 part = 0; part < PARTS; ++part) {
      read_part((part + 1) % PARTS);  // For the next turn, with a share of a later step's copies.
      UNROLL for (u32 i = 0; i < 4; ++i) {
        UNROLL for (u32 j = 0; j < 8; ++j)
          multiply(totals[i][j], a[part % 2][i], b[part % 2][j / 2][j % 2 * 2], b[part % 2][j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  // C_RUN: C is row-major and aligned, so that this many neighbours go out together.
  const u32 first_column = left + warp_left + lane % 4 * 2;
  const i64 stride = C_RUN > 1 ? 1 : c_column_stride;
  UNROLL for (u32 i = 0; i < 8; ++i) {
    const u32 row = top + warp_top + i * 8 + lane / 4;
    // The whole warp leaves. The branch also keeps an epilogue's loads from being hoisted until they spill.
    if (i % 2 == 0 && top + warp_top + i * 8 >= m) return;
    result* to = AT(result, c, row, first_column);
    [[maybe_unused]] u32 pairs[4];
    UNROLL for (u32 j = 0; j < 8; ++j, to += 8 * stride) {
      const u32 column = first_column + j * 8;
      const finished low = C_VALUE_ANYWHERE(row, column, totals[i / 2][j][i % 2 * 2]);
      const finished high = C_VALUE_ANYWHERE(row, column + 1, totals[i / 2][j][i % 2 * 2 + 1]);
#if C_RUN == 8
      pairs[j % 4] = packed(low, high);
      if (j % 4 < 3) continue;
      transpose(pairs);
      const int ahead = (int)(lane % 4) * 6 - 24;  // From this lane's last pair to its eight.
      if (row < m && column + ahead < n) *(uint4*)(to + ahead) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
#else
      if (row >= m || column >= n) continue;
#if C_RUN == 2 && !NARROW_RESULT
      *(uint2*)to = make_uint2(bits_of((result)low), bits_of((result)high));
#elif C_RUN == 2
      *(u32*)to = packed(low, high);
#else
      store_result(to, low);
      if (column + 1 < n) store_result(to + stride, high);
#endif
#endif
    }
  }
}
