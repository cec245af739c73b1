// The instructions of sm_80 that feed and run its tensor cores, thinly wrapped.
#include "dialect.h"

extern __shared__ __align__(1024) u8 shared_memory[];

INLINE u32 shared_base() { return (u32)__cvta_generic_to_shared(shared_memory); }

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

INLINE void multiply_halves(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", d, a, b0, b1);
}

INLINE u32 packed_halves(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
