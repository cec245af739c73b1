// Copies an operand of mma_sync.cu to shared memory, a step of DEPTH bytes of k at a time.
// WHOLE_CHUNKS: k is a multiple of 16 bytes. If not, memory still goes on to the end of a chunk.
#include "tensor.h"

// For SIDE rows of A or columns of B. Those are a K-major tile's lines; any other has one for each k.
template <u32 SIDE, bool K_MAJOR>
struct TileLoader {
  static constexpr u32 CHUNK = 16 / sizeof(element), STEP = DEPTH / sizeof(element);
  static constexpr u32 WIDTH = K_MAJOR ? DEPTH : SIDE * sizeof(element), ACROSS = WIDTH / 16;
  static constexpr u32 DOWN = THREADS / ACROSS, PASSES = SIDE * DEPTH / (16 * THREADS);
  static_assert(DOWN % 8 == 0, "a thread's lines are swizzled alike");

  const element* from;
  i64 pitch;
  u32 lines_left, length_left, bytes;
  Copy copies[PASSES];

  // Of a chunk, swizzled so that eight lines' chunk c are in different banks. `down` is a multiple
  // of eight lines more, and `along` has no bit in common with `chunk`.
  static __device__ u32 place(u32 line, u32 chunk, u32 down, u32 along = 0) {
    const u32 swizzle = WIDTH == 64 ? line / 2 % 4 : line % 8;
    return ((line * WIDTH + (chunk ^ swizzle) * 16) ^ along * 16) + down * WIDTH;
  }

  __device__ TileLoader(const element* corner, i64 pitch, u32 side, u32 k) : pitch(pitch) {
    const u32 line = THREAD_ID / ACROSS, at = THREAD_ID % ACROSS * CHUNK;
    from = corner + line * pitch + at;
    lines_left = less(K_MAJOR ? side : k, line), length_left = less(K_MAJOR ? k : side, at);
  }

  // Starts one share of the next step's copies. What lies outside the matrix arrives as zeros.
  __device__ __forceinline__ void start(u32 tile, u32 share, u32 shares) {
    bytes = WHOLE_CHUNKS || !K_MAJOR ? 16 : min(length_left, CHUNK) * (u32)sizeof(element);
    const u32 lines = length_left ? lines_left : 0;
    const element* at = from + share * PASSES / shares * DOWN * pitch;
    UNROLL for (u32 pass = share * PASSES / shares; pass < (share + 1) * PASSES / shares; ++pass, at += DOWN * pitch) {
      asm volatile("" : "+l"(at));  // Or each pass's offset would take two registers.
      copies[pass].start(own(tile, pass), at, pass * DOWN < lines, bytes);
    }
    if (share < shares - 1) return;
    if (K_MAJOR) from += STEP, length_left = less(length_left, STEP);
    else from += STEP * pitch, lines_left = less(lines_left, STEP);
  }

  // Without cp.async: stores what `start` has loaded.
  __device__ __forceinline__ void land(u32 tile) const {
    UNROLL for (u32 pass = 0; pass < PASSES; ++pass) copies[pass].land(own(tile, pass), 16);
    // Only the last step can end inside a chunk, and there are no registers to spare for masks.
    if (bytes) NO_UNROLL for (u32 at = bytes; at < 16; ++at) {
      UNROLL for (u32 pass = 0; pass < PASSES; ++pass) shared_memory[own(at, pass) + (tile - shared_base())] = 0;
    }
  }

  static __device__ u32 own(u32 tile, u32 pass) { return tile + place(THREAD_ID / ACROSS, THREAD_ID % ACROSS, pass * DOWN); }
  static __device__ u32 less(u32 count, u32 taken) { return count - min(count, taken); }
};
