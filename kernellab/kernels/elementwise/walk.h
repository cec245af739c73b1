// How a generated kernel finds and moves its elements. It defines INDEX_BITS and FAST_DIVISION.
#include "dialect.h"

#if INDEX_BITS == 32
typedef u32 Index;
typedef int Offset;
#else
typedef u64 Index;
typedef i64 Offset;
#endif

// TAKE(rest, length) gives rest % length, and leaves rest / length in rest.
#if FAST_DIVISION
#define DIVISOR(name) Index name, u32 name##_magic, u32 name##_shift
#ifdef IN_STRETCHES  // A call of mul_hi would keep the loop from being vectorised.
#define QUOTIENT(n, divisor) (((u32)((u64)n * divisor##_magic >> 32) + n) >> divisor##_shift)
#else
// [fast]
#define QUOTIENT(n, divisor) ((mul_hi(n, divisor##_magic) + n) >> divisor##_shift)
// [end]
#endif
#else
#define DIVISOR(name) Index name
#define QUOTIENT(n, divisor) (n / divisor)
#endif
#define TAKE(rest, length) take(&rest, QUOTIENT(rest, length), length)

INLINE Offset take(Index* rest, Index quotient, Index length) {
  const Offset remainder = *rest - quotient * length;
  *rest = quotient;
  return remainder;
}

#define FOR_LANES(count) UNROLL for (int lane = 0; lane < (count); ++lane)

// For a CPU. No lane reads what another writes, so the compiler is told to vectorise the loop.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT
#endif
#define FOR_RUN(count) INDEPENDENT for (i64 lane = 0; lane < (count); ++lane)

// Or the group's threads are the lanes. Whole vectors go first, since they need no mask.
#define FOR_WHOLE_VECTORS(count, lanes) \
  for (i64 first = 0; first + (lanes) <= (count); first += (lanes))
#ifdef __CUDACC__
#define LANE(first) const i64 lane = (i64)(first) + THREAD_ID
#else  // With a 32-bit number the compiler cannot see that lanes are neighbours, and gathers.
#define LANE(first) const i64 lane = (i64)(first) + get_local_id(0)
#endif

// One aligned access that moves neighbours between an array's offset `at` and a thread's lanes,
// from lane `first` on.
#define PIECE(bytes, type) union { BYTES(bytes) whole; type lanes[bytes / sizeof(type)]; } piece

#define LOAD(bytes, type, name, first, at)                                     \
  {                                                                            \
    PIECE(bytes, type);                                                        \
    piece.whole = *(const GLOBAL BYTES(bytes)*)(START(type, name) + at + first); \
    FOR_LANES(bytes / (int)sizeof(type)) name[first + lane] = piece.lanes[lane]; \
  }

#define STORE(bytes, type, name, first, at)                                    \
  {                                                                            \
    PIECE(bytes, type);                                                        \
    FOR_LANES(bytes / (int)sizeof(type)) piece.lanes[lane] = name[first + lane]; \
    *(GLOBAL BYTES(bytes)*)(START(type, name) + at + first) = piece.whole;     \
  }
