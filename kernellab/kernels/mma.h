// The instructions that feed and run tensor cores, thinly wrapped. They are sm_80's; sm_75 has no
// cp.async and no bfloat16, and makes the same products from smaller ones.
#include "dialect.h"

#define HAS_CP_ASYNC (__CUDA_ARCH__ >= 800)

extern __shared__ __align__(1024) u8 shared_memory[];

INLINE u32 shared_base() { return (u32)__cvta_generic_to_shared(shared_memory); }

#if HAS_CP_ASYNC
// Starts filling 16 bytes of shared memory: with the first `bytes` from device memory, then zeros.
INLINE void start_copy(u32 to, const void* from, u32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes) : "memory");
}

INLINE void start_copy_or_zeros(u32 to, const void* from, bool zeros) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
               :: "r"(to), "l"(from), "r"((int)zeros) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but the last `pending` commits have landed.
template <int pending>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
}

// As start_copy, or all zeros unless the chunk `exists`, when `from` may point anywhere.
// It is in shared memory after `land` and wait_for_copies.
struct Copy {
  __device__ void start(u32 to, const void* from, bool exists, u32 bytes) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 "@!p st.shared.v4.b32 [%0], {0, 0, 0, 0}; }"
                 :: "r"(to), "l"(from), "r"(bytes), "r"((int)exists) : "memory");
  }
  __device__ void land(u32 to, u32 bytes) const {}
};

#else
// The chunk waits in registers, so a load still overlaps the work between `start` and `land`.
// All 16 bytes are read. The compiler delays a load to save registers, but not past a barrier.
struct Copy {
  uint4 held;
  __device__ void start(u32 to, const void* from, bool exists, u32 bytes) {
    held = make_uint4(0, 0, 0, 0);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0,%1,%2,%3}, [%4]; }"
                 : "+r"(held.x), "+r"(held.y), "+r"(held.z), "+r"(held.w) : "l"(from), "r"((int)exists) : "memory");
  }
  __device__ void land(u32 to, u32 bytes) const {
    auto kept = [&](u32 word, u32 at) { return bytes >= at + 4 ? word : bytes > at ? word & ~(~0u << 8 * (bytes - at)) : 0; };
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};"
                 :: "r"(to), "r"(kept(held.x, 0)), "r"(kept(held.y, 4)), "r"(kept(held.z, 8)), "r"(kept(held.w, 12)) : "memory");
  }
};

// These load as from read-only memory, so that no load has to wait for the store before it.
INLINE void start_copy(u32 to, const void* from, u32 bytes) {
  Copy{bytes ? __ldg((const uint4*)from) : make_uint4(0, 0, 0, 0)}.land(to, bytes);
}

INLINE void start_copy_or_zeros(u32 to, const void* from, bool zeros) {
  Copy{zeros ? make_uint4(0, 0, 0, 0) : __ldg((const uint4*)from)}.land(to, 16);
}

INLINE void commit_copies() {}
template <int pending>
INLINE void wait_for_copies() {}
#endif

// Four 8 × 8 matrices of 16-bit elements. Each lane gives the address of one line.
template <bool transposed>
INLINE void load_fragments(u32 (&to)[4], u32 from) {
#define LDMATRIX(suffix)                                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];"   \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory")
  if (transposed) LDMATRIX(".trans"); else LDMATRIX("");
}

// d (16 × 8) += a × b, over 32 bytes of k.
#define MMA(shape_and_types, sum_operand, d, a, b0, b1)                                    \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum_operand(d[0]), sum_operand(d[1]), sum_operand(d[2]), sum_operand(d[3])         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

#if __CUDA_ARCH__ >= 800
INLINE void multiply_halves(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", d, a, b0, b1);
}

INLINE void multiply_bytes(u32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", d, a, b0, b1);
}

INLINE u32 packed_halves(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE u32 packed_bfloats(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

#else
// a[0], a[1] and b0 are the first 16 bytes of k. a[0], a[2], d[0] and d[1] are the upper eight rows.
INLINE void multiply_halves(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  UNROLL for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
}

INLINE void multiply_bytes(u32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  UNROLL for (int i = 0; i < 4; ++i)
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i / 2 ? b1 : b0));
}

INLINE u32 packed_halves(float low, float high) { return float_to_half(low) | (u32)float_to_half(high) << 16; }
INLINE u32 packed_bfloats(float low, float high) { return float_to_bfloat16(low) | (u32)float_to_bfloat16(high) << 16; }
#endif
