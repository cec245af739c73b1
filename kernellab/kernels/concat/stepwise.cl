// The published kernel's ideas, each behind a switch, so that a pair can differ in one thing.
// A grid-stride loop over the joined rows × columns, in units of MOVE bytes. It is not unrolled,
// or the compiler would fill whatever registers an idea frees.
// Bytes: each read once and written once. FLOPs: none.
#include "dialect.h"

// [moves]
// MOVE is the element's size, or the most of 16, 8, 4, 2 that divides every width and address.
typedef BYTES(MOVE) unit;
// [indices]
#if INDEX_BITS == 32
typedef int index;
#else
typedef i64 index;
#endif
// [table]
typedef struct { u64 addresses[CAPACITY]; index ends[CAPACITY]; } Table;
#if TABLE_PLACE == 0    // in device memory, uploaded by every call
#define TABLE const GLOBAL Table* uploaded, u64 unused_offset
#define table (*uploaded)
#elif TABLE_PLACE == 1  // by value
#define TABLE Table table
#else                   // by value, and never copied
#define TABLE GRID_CONSTANT Table table
#endif
// [end]

KERNEL void one_launch(ARRAY(joined), index rows, index columns, index equal_width, TABLE) {
  const index stride = (index)GROUP_COUNT * GROUP_SIZE;
  NO_UNROLL for (index i = (index)GROUP_ID * GROUP_SIZE + THREAD_ID; i < rows * columns; i += stride) {
    const index row = i / columns, column = i - row * columns;
    // [widths]
#if EQUAL_WIDTHS
    const int piece = column / equal_width;
    const index first = piece * equal_width, width = equal_width;
#else
    int piece = 0;
    UNROLL for (int step = CAPACITY / 2; step; step /= 2)
      if (table.ends[piece + step - 1] <= column) piece += step;
    const index first = piece ? table.ends[piece - 1] : 0, width = table.ends[piece] - first;
#endif
    // [end]
    const GLOBAL unit* source = (const GLOBAL unit*)table.addresses[piece];
    START(unit, joined)[i] = source[row * width + column - first];
  }
}

// Where everyone starts: a launch for each input.
KERNEL void one_input(ARRAY(joined), ARRAY(piece), index rows, index columns, index width) {
  const index stride = (index)GROUP_COUNT * GROUP_SIZE;
  NO_UNROLL for (index i = (index)GROUP_ID * GROUP_SIZE + THREAD_ID; i < rows * width; i += stride) {
    const index row = i / width;
    START(unit, joined)[row * columns + i - row * width] = START(unit, piece)[i];
  }
}
