// Hopper's instructions, thinly wrapped: barriers in shared memory, the copy engine (TMA), wgmma.
#include "tensor.h"

struct alignas(64) TensorMap { u64 opaque[16]; };

// Barriers. A waiter names the parity of the phase that it waits to see completed.

INLINE void init_barrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals));
}

INLINE void wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra AGAIN; }" :: "r"(barrier), "r"(parity) : "memory");
}

INLINE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(barrier), "r"(bytes) : "memory");
}

// Arrives at this barrier in the given block of the cluster.
INLINE void arrive(u32 barrier, u32 block) {
  if (CLUSTER == 1)
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
  else
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "  mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 :: "r"(barrier), "r"(block) : "memory");
}

INLINE void cluster_barrier() {
  if (CLUSTER == 1) BARRIER();
  else asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Until every thread of the cluster is here. It publishes no stores, and so needs no slow fence.
INLINE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// Distributed shared memory: the same place in another block of the cluster.
INLINE u32 in_block(u32 address, u32 block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// A barrier in that block counts the 16 bytes when they land.
INLINE void start_remote_store(u32 to, u32 barrier, u32 x, u32 y, u32 z, u32 w) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               :: "r"(to), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// The copy engine. Coordinates are in elements, the contiguous one first. It clips to the matrix.

INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// A map has a matrix's two axes, and then the batch's.
#if BATCH_AXES == 0
#define RANK "2d"
#define COORDINATES "{%0, %1}"
#elif BATCH_AXES == 1
#define RANK "3d"
#define COORDINATES "{%0, %1, %2}"
#elif BATCH_AXES == 2
#define RANK "4d"
#define COORDINATES "{%0, %1, %2, %3}"
#else
#define RANK "5d"
#define COORDINATES "{%0, %1, %2, %3, %4}"
#endif
#define BOX_OPERANDS "r"(inner), "r"(outer), "r"(place.x), "r"(place.y), "r"(place.z), "l"(&map)

template <bool to_whole_cluster>
INLINE void load_box(u32 to, const TensorMap& map, u32 inner, u32 outer, uint3 place, u32 barrier) {
#define LOAD_BOX "cp.async.bulk.tensor." RANK ".shared::cluster.global.mbarrier::complete_tx::bytes"
  if (to_whole_cluster)
    asm volatile(LOAD_BOX ".multicast::cluster [%6], [%5, " COORDINATES "], [%7], %8;"
                 :: BOX_OPERANDS, "r"(to), "r"(barrier), "h"((u16)((1 << CLUSTER) - 1)) : "memory");
  else
    asm volatile(LOAD_BOX " [%6], [%5, " COORDINATES "], [%7];"
                 :: BOX_OPERANDS, "r"(to), "r"(barrier) : "memory");
}

INLINE void store_box(const TensorMap& map, u32 inner, u32 outer, uint3 place, u32 from) {
#define STORE_BOX "cp.async.bulk.tensor." RANK ".global.shared::cta.bulk_group"
  if (EVICT_C_FIRST)
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                 STORE_BOX ".L2::cache_hint [%5, " COORDINATES "], [%6], policy; }"
                 :: BOX_OPERANDS, "r"(from) : "memory");
  else
    asm volatile(STORE_BOX " [%5, " COORDINATES "], [%6];" :: BOX_OPERANDS, "r"(from) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until all but this thread's last `pending` boxes have been read out of shared memory.
template <int pending>
INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(pending) : "memory");
}

INLINE void show_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// wgmma: a warpgroup multiplies 64 rows by WGMMA_N columns over 32 bytes of k, asynchronously.

// Tensor cores truncate as they add, and keep only some 14 bits of a sum of 8-bit floats. So those
// sums, and emulated float32's, are PROMOTED: wgmma sums one step, and ordinary additions do the rest.
#define PROMOTED (IS_FLOAT8 || ELEMENT == HALF_PAIRS || ELEMENT == BFLOAT16_TRIPLES)
#if PROMOTED && TILE_N == 256
#define WGMMA_N 128  // There are no registers for two whole sets of sums.
#else
#define WGMMA_N TILE_N
#endif

typedef sum Totals[TILE_N / 2], Accumulators[WGMMA_N / 2];

// Where an operand's slabs are: 128-byte swizzle, 8 lines to an atom, the next 64 columns a slab on.
template <bool k_major>
INLINE u64 descriptor(u32 slab, u32 part) {
  const u32 start = slab + part * (k_major ? 32 : 16 * LINE);
  const u32 low = (start & 0x3ffff) / 16 | (k_major ? 1 : SLAB / 16) << 16;
  return (u64)(8 * LINE / 16 | 1u << 30) << 32 | low;
}

#define NAMES_64 \
  "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18," \
  "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_80 NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_96 NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_112 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_128 NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_144 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_160 NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_176 NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_192 NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_208 NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106"
#define NAMES_224 NAMES_208 ",%107,%108,%109,%110,%111,%112,%113,%114"
#define NAMES_240 NAMES_224 ",%115,%116,%117,%118,%119,%120,%121,%122"
#define NAMES_256 NAMES_240 ",%123,%124,%125,%126,%127,%128,%129,%130"
#define SUMS_4(i) , SUM_OPERAND(d[i]), SUM_OPERAND(d[i + 1]), SUM_OPERAND(d[i + 2]), SUM_OPERAND(d[i + 3])
#define SUMS_8(i) SUMS_4(i) SUMS_4(i + 4)
#define SUMS_64 SUMS_8(0) SUMS_8(8) SUMS_8(16) SUMS_8(24)
#define SUMS_80 SUMS_64 SUMS_8(32)
#define SUMS_96 SUMS_80 SUMS_8(40)
#define SUMS_112 SUMS_96 SUMS_8(48)
#define SUMS_128 SUMS_112 SUMS_8(56)
#define SUMS_144 SUMS_128 SUMS_8(64)
#define SUMS_160 SUMS_144 SUMS_8(72)
#define SUMS_176 SUMS_160 SUMS_8(80)
#define SUMS_192 SUMS_176 SUMS_8(88)
#define SUMS_208 SUMS_192 SUMS_8(96)
#define SUMS_224 SUMS_208 SUMS_8(104)
#define SUMS_240 SUMS_224 SUMS_8(112)
#define SUMS_256 SUMS_240 SUMS_8(120)

#if ELEMENT == INT8
#define WGMMA_TYPES "k32.s32.s8.s8"
#elif ELEMENT == FLOAT16 || ELEMENT == HALF_PAIRS
#define WGMMA_TYPES "k16.f32.f16.f16"
#elif ELEMENT == FLOAT8_E4M3FN
#define WGMMA_TYPES "k32.f32.e4m3" B_FLOAT8
#elif ELEMENT == FLOAT8_E5M2
#define WGMMA_TYPES "k32.f32.e5m2" B_FLOAT8
#else
#define WGMMA_TYPES "k16.f32.bf16.bf16"
#endif
#if B_ELEMENT == FLOAT8_E4M3FN
#define B_FLOAT8 ".e4m3"
#else
#define B_FLOAT8 ".e5m2"
#endif
#define TRANSPOSED_0 "1"
#define TRANSPOSED_1 "0"
#if ELEMENT == INT8
#define WGMMA_OPTIONS(a, b) ""
#elif IS_FLOAT8
#define WGMMA_OPTIONS(a, b) ", 1, 1"
#else
#define WGMMA_OPTIONS(a, b) ", 1, 1, " TRANSPOSED_##a ", " TRANSPOSED_##b
#endif
// The three inputs are listed as outputs too, so that their numbers do not depend on TILE_N.
#define WGMMA_(width, a_k_major, b_k_major)                                                \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0;"                               \
               "  wgmma.mma_async.sync.aligned.m64n" #width WGMMA_TYPES " {" NAMES_##width \
               "}, %0, %1, keep" WGMMA_OPTIONS(a_k_major, b_k_major) "; }"                 \
               : "+l"(a), "+l"(b), "+r"(accumulate) SUMS_##width)
#define WGMMA(width, a_k_major, b_k_major) WGMMA_(width, a_k_major, b_k_major)

INLINE void start_product(Accumulators& d, u32 a_slab, u32 a_part, u32 b_slabs, u32 b_part, u32 accumulate) {
  u64 a = descriptor<A_K_MAJOR>(a_slab, a_part), b = descriptor<B_K_MAJOR>(b_slabs, b_part);
  WGMMA(WGMMA_N, A_K_MAJOR, B_K_MAJOR);
}

// Starts one step's products as one group. With `is_first` they overwrite the sums.
INLINE void start_products(Accumulators& d, u32 a_slab, u32 b_slabs, bool is_first) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#if ELEMENT == HALF_PAIRS
  // A line's parts 0 and 1 are high halves, and 2 and 3 their low halves. The small products, high
  // by low, come first: there is little to truncate while the sum is small too.
  UNROLL for (u32 part = 0; part < 4; ++part) start_product(d, a_slab, part, b_slabs, part ^ 2, part || !is_first);
  UNROLL for (u32 part = 0; part < 2; ++part) start_product(d, a_slab, part, b_slabs, part, true);
#elif ELEMENT == BFLOAT16_TRIPLES
  // A line's parts are the high, middle and low thirds. Again the smallest products come first.
  UNROLL for (int rank = 2; rank >= 0; --rank) UNROLL for (int part = 0; part <= rank; ++part)
    start_product(d, a_slab, part, b_slabs, rank - part, rank < 2 || part || !is_first);
#else
  UNROLL for (u32 part = 0; part < 4; ++part) start_product(d, a_slab, part, b_slabs, part, part || !is_first);
#endif
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
}

// Keeps the compiler from reading the totals before the wait that precedes this.
template <int count>
INLINE void claim_totals(sum (&d)[count]) {
  UNROLL for (int i = 0; i < count; ++i) asm volatile("" : SUM_OPERAND(d[i]) :: "memory");
}

// Before a tile's first step. Up to CUDA 12.8, ptxas serialises every wgmma (its note C7515) if the
// totals come into the loop undefined, although the first step overwrites them.
INLINE void open_totals(Accumulators& d) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
  UNROLL for (int i = 0; i < WGMMA_N / 2; ++i) d[i] = 0;
  claim_totals(d);
#endif
}
