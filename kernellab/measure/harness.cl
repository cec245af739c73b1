// The harness's own kernels.
#include "dialect.h"

KERNEL void nothing(u32 unused) {}

// The gate: one thread works through a chain that no compiler can shorten, and then ends.
KERNEL void hold(u32 steps, ARRAY(sink)) {
  u32 state = steps;
  for (u32 step = 0; step < steps; ++step) state = (state ^ (state >> 15)) * 1664525u + step;
  *START(u32, sink) = state;
}

// Fills the cache with clean lines: the store happens only if the buffer is not what was put there.
KERNEL void evict(ARRAY(ballast), u32 never, ARRAY(sink)) {
  u32 seen = 0;
  UNROLL for (u32 k = 0; k < 4; ++k) {
    const bytes16 line = START(bytes16, ballast)[((u64)GROUP_ID * 4 + k) * GROUP_SIZE + THREAD_ID];
    seen |= line.x | line.y | line.z | line.w;
  }
  if (seen == never) *START(u32, sink) = seen;
}

// The same for a CPU: one word brings in a line, and eight streams keep the prefetchers busy.
KERNEL void stretch_evict(ARRAY(ballast), u32 lines, u32 never, ARRAY(sink)) {
  const GLOBAL u32* words = START(u32, ballast) + GLOBAL_ID * 8 * lines * 16;
  u32 seen = 0;
  for (u32 line = 0; line < lines; ++line) {
    UNROLL for (u32 stream = 0; stream < 8; ++stream) seen |= words[(stream * lines + line) * 16];
  }
  if (seen == never) *START(u32, sink) = seen;
}

// Data that is neither zero nor compressible.
KERNEL void scramble(ARRAY(words), u64 count) {
  const u32 mixed = ((u32)GLOBAL_ID + 1) * 2654435761u;
  if (GLOBAL_ID < count) START(u32, words)[GLOBAL_ID] = (mixed ^ (mixed >> 15)) * 2246822519u | 1;
}

KERNEL void plain_copy(ARRAY(target), ARRAY(source), u64 vectors) {
  if (GLOBAL_ID < vectors) START(bytes16, target)[GLOBAL_ID] = START(bytes16, source)[GLOBAL_ID];
}

// The same for a CPU, where a thread should stream through a stretch of its own.
KERNEL void stretch_copy(ARRAY(target), ARRAY(source), u64 vectors, u32 stretch) {
  const u64 end = min((GLOBAL_ID + 1) * stretch, vectors);
  for (u64 i = GLOBAL_ID * stretch; i < end; ++i)
    START(bytes16, target)[i] = START(bytes16, source)[i];
}

// Sets flags[slot] if two stretches of memory differ anywhere. Each thread looks at 16 bytes.
KERNEL void flag_difference(ARRAY(one), ARRAY(other), u64 nbytes, ARRAY(flags), u32 slot) {
  const u64 at = GLOBAL_ID * 16;
  const GLOBAL u8* a = START(u8, one) + at;
  const GLOBAL u8* b = START(u8, other) + at;
  u32 difference = 0;
  if (at + 16 <= nbytes && ((u64)a | (u64)b) % 16 == 0) {
    const bytes16 x = *(const GLOBAL bytes16*)a, y = *(const GLOBAL bytes16*)b;
    difference = (x.x ^ y.x) | (x.y ^ y.y) | (x.z ^ y.z) | (x.w ^ y.w);
  } else {
    for (u32 i = 0; i < 16 && at + i < nbytes; ++i) difference |= a[i] ^ b[i];
  }
  if (difference) START(u32, flags)[slot] = 1;
}

// Halves floats of any width from `middle` up, and quarters the others, by their exponents.
KERNEL void shrink(ARRAY(target), ARRAY(source), u64 count, u64 one_halving, u64 middle, u64 largest, u32 width) {
  if (GLOBAL_ID >= count) return;
  u64 word = 0;
  for (u32 i = 0; i < width; ++i) word |= (u64)START(u8, source)[GLOBAL_ID * width + i] << 8 * i;
  const u64 size = word & (((u64)1 << (8 * width - 1)) - 1);
  const u64 step = min(size, size < middle ? 2 * one_halving : one_halving);
  if (size <= largest) word -= size - max(size - step, (size + 3) >> 2);  // None becomes zero.
  for (u32 i = 0; i < width; ++i) START(u8, target)[GLOBAL_ID * width + i] = word >> 8 * i;
}
