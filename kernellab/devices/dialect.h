// One kernel text for CUDA and OpenCL. Launches are one-dimensional.

#ifdef __CUDACC__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef signed char i8;

#define KERNEL extern "C" __global__
#define GROUP_SIZE_IS(threads) __launch_bounds__(threads)
#define GROUP_SIZE_AND_RESIDENTS(threads, groups) __launch_bounds__(threads, groups)
#define INLINE static __device__ __forceinline__
#define GLOBAL
#define SHARED          // qualifies a pointer
#define SHARED_ARRAY __shared__ __align__(16)
#define GRID_CONSTANT const __grid_constant__
#define STATIC_ASSERT(name, condition) static_assert(condition, #name)

#define THREAD_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define GROUP_SIZE blockDim.x
#define GROUP_COUNT gridDim.x
#define BARRIER() __syncthreads()
#define clz(value) __clz(value)
#define mul_hi(a, b) __umulhi(a, b)

// Stops the compiler from computing a 32-bit value again wherever it is used.
#define KEEP_IN_REGISTER(value) asm volatile("" : "+r"(value))

// Within 2.5 ULP, for normal numbers.
INLINE float rough_divide(float a, float b) {
  asm("div.approx.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#define float_from_bits(bits) __uint_as_float(bits)
#define bits_of_float(value) __float_as_uint(value)

INLINE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
#define load_half(from) half_to_float(*(from))

INLINE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#define store_half(to, value) (*(to) = float_to_half(value))

#else

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef long i64;
typedef char i8;

#define KERNEL __kernel
#define GROUP_SIZE_IS(threads) __attribute__((reqd_work_group_size(threads, 1, 1)))
#define GROUP_SIZE_AND_RESIDENTS(threads, groups) GROUP_SIZE_IS(threads)
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_ARRAY __local __attribute__((aligned(16)))
#define STATIC_ASSERT(name, condition) typedef char name[(condition) ? 1 : -1]

#define THREAD_ID ((u32)get_local_id(0))
#define GROUP_ID ((u32)get_group_id(0))
#define GROUP_SIZE ((u32)get_local_size(0))
#define GROUP_COUNT ((u32)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

#define KEEP_IN_REGISTER(value)
#define rough_divide(a, b) ((a) / (b))
#define float_from_bits(bits) as_float(bits)
#define bits_of_float(value) as_uint(value)
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))

// float16 is storage, and the arithmetic is float32.
#if defined(__FLT16_MANT_DIG__) && (defined(__F16C__) || (defined(KERNELLAB_CPU) && defined(cl_khr_fp16)))
// A CPU's compiler vectorises a loop with these casts, and not one that calls vload_half.
INLINE float half_to_float(u16 bits) { return __builtin_astype(bits, _Float16); }
INLINE u16 float_to_half(float value) { return __builtin_astype((_Float16)value, u16); }
#else  // A GPU's casts may flush subnormals or round toward zero.
INLINE float half_to_float(u16 bits) { return vload_half(0, (const __private half*)&bits); }
INLINE u16 float_to_half(float value) {
  u16 bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
#endif
#define load_half(from) vload_half(0, (const __global half*)(from))
#define store_half(to, value) vstore_half_rte(value, 0, (__global half*)(to))

#endif

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#if !defined(__CUDACC__) && (defined(__SPIR__) || defined(__x86_64__) || defined(__aarch64__))
#define GLOBAL_ID ((u64)get_global_id(0))  // So a CPU's compiler sees that threads are neighbours.
#else
#define GLOBAL_ID ((u64)GROUP_ID * GROUP_SIZE + THREAD_ID)
#endif

#define bfloat16_to_float(bits) float_from_bits((u32)(bits) << 16)

// To nearest, ties to even.
INLINE u16 float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const u32 bits = bits_of_float(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// The type that moves 1, 2, 4, 8 or 16 bytes in one access.
#define BYTES(count) BYTES_(count)
#define BYTES_(count) bytes##count
typedef u8 bytes1;
typedef u16 bytes2;
typedef u32 bytes4;
typedef uint2 bytes8;
typedef uint4 bytes16;

// An array argument, as Device.pointer passes it: OpenCL cannot point into a buffer.
#define ARRAY(name) GLOBAL u8* name##_buffer, u64 name##_offset
#define START(type, name) ((GLOBAL type*)(name##_buffer + name##_offset))
