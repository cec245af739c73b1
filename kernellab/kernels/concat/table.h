// The table of a launch: 64-bit words, one for each piece's address and then the plan's geometry.
// A kernel takes TABLE, starts with OPEN_TABLE(), and reads WORD(i) and PIECE(i).
//
// TABLE_WORDS > 0   by value. Nothing is uploaded, and __grid_constant__ keeps it from spilling.
// TABLE_WORDS == 0  in device memory.
// BUFFERS > 0       a piece's word is an offset into a buffer argument of its own, for devices
//                   that do not promise addresses.
#include "dialect.h"

#if TABLE_WORDS
typedef struct { u64 words[TABLE_WORDS]; } Table;
#define TABLE_PARAMETER GRID_CONSTANT Table table
#define WORD(i) table.words[i]
#else
#define TABLE_PARAMETER ARRAY(table)
#define WORD(i) START(const u64, table)[i]
#endif

#if BUFFERS
// The numbers are octal, so that pasting a digit on counts by eights.
#define EIGHT(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
#define EACH_8(f) EIGHT(f, 00)
#define EACH_32(f) EACH_8(f) EIGHT(f, 01) EIGHT(f, 02) EIGHT(f, 03)
#define EACH_112(f)                                                                  \
  EACH_32(f) EIGHT(f, 04) EIGHT(f, 05) EIGHT(f, 06) EIGHT(f, 07) EIGHT(f, 010)       \
  EIGHT(f, 011) EIGHT(f, 012) EIGHT(f, 013) EIGHT(f, 014) EIGHT(f, 015)
#define EACH(count, f) EACH_(count, f)
#define EACH_(count, f) EACH_##count(f)
#define DECLARE_BUFFER(n) , GLOBAL u8* buffer##n
#define LIST_BUFFER(n) buffers[n] = buffer##n;

#define TABLE TABLE_PARAMETER EACH(BUFFERS, DECLARE_BUFFER)
#define OPEN_TABLE()                                  \
  GLOBAL u8* SHARED buffers[BUFFERS];                 \
  if (THREAD_ID == 0) { EACH(BUFFERS, LIST_BUFFER) }  \
  BARRIER()
#define PIECE(i) (buffers[i] + WORD(i))
#else
#define TABLE TABLE_PARAMETER
#define OPEN_TABLE()
#define PIECE(i) ((GLOBAL u8*)WORD(i))
#endif

// Concat reads the pieces and writes the joined array; split does the reverse.
#if SPLIT
#define SOURCE(piece, joined) (joined)
#define TARGET(piece, joined) (piece)
#else
#define SOURCE(piece, joined) (piece)
#define TARGET(piece, joined) (joined)
#endif

// Sets `found` to the last i below `count` whose key(i) is at most `wanted`. Keys ascend, and
// key(0) always qualifies. The steps depend on `count` alone, so threads stay together.
#define FIND_LAST(found, count, key, wanted)                   \
  u32 found = 0;                                               \
  for (u32 left = (count); left > 1; left -= left / 2) {       \
    const u32 middle = found + left / 2;                       \
    if (key(middle) <= (wanted)) found = middle;               \
  }
