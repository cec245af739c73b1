// Splits each float32 of x and of w into three bfloat16 that add up to it exactly, for emulated.cu.
// Elements are multiplied by SCALE first, so that not even a subnormal has a subnormal third.
// The copies are channels-last, in lines of 128 bytes: the high, the middle and the low thirds of 16
// channels, and then zeros. A work-item makes a line, and eight of them store it together.
// Bytes: 4 in and 8 out for each element.
#include "dialect.h"

#define OPERAND(name)                                                                          \
  ARRAY(name), ARRAY(name##_lines), i64 name##_outer, i64 name##_channel, i64 name##_row,      \
  i64 name##_column, u32 name##_height, u32 name##_width, u32 name##_count
#define OWN(field) (is_x ? x_##field : w_##field)

KERNEL GROUP_SIZE_IS(THREADS) void triples(OPERAND(x), OPERAND(w), u32 channels) {
  SHARED_ARRAY uint4 made[THREADS][7];  // The seventh has the line's number, and keeps banks apart.
  const u32 x_groups = (x_count + THREADS - 1) / THREADS;
  const bool is_x = GROUP_ID < x_groups;
  const u32 first = (GROUP_ID - (is_x ? 0 : x_groups)) * THREADS, number = min(first + THREAD_ID, OWN(count) - 1);

  // Neighbouring work-items take neighbouring pixels, unless channels are contiguous.
  const u32 pixels = OWN(height) * OWN(width), blocks = (channels + 15) / 16;
  const u32 outer = number / (pixels * blocks), within = number % (pixels * blocks);
  const u32 pixel = OWN(channel) == 1 ? within / blocks : within % pixels;
  const u32 block = OWN(channel) == 1 ? within % blocks : within / pixels;
  const GLOBAL float* from = is_x ? START(const float, x) : START(const float, w);
  from += outer * OWN(outer) + pixel / OWN(width) * OWN(row) + pixel % OWN(width) * OWN(column);

  float rest[16];
  UNROLL for (u32 i = 0; i < 16; ++i)
    rest[i] = block * 16 + i < channels ? from[(block * 16 + i) * OWN(channel)] * SCALE : 0;
  UNROLL for (u32 chunk = 0; chunk < 6; ++chunk) {
    u32 pairs[4] = {0, 0, 0, 0};
    UNROLL for (u32 i = 0; i < 8; ++i) {
      const u16 third = float_to_bfloat16(rest[chunk % 2 * 8 + i]);
      rest[chunk % 2 * 8 + i] -= bfloat16_to_float(third);
      pairs[i / 2] |= (u32)third << i % 2 * 16;
    }
    made[THREAD_ID][chunk] = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
  }
  made[THREAD_ID][6] = make_uint4((outer * pixels + pixel) * blocks + block, 0, 0, 0);
  BARRIER();

  GLOBAL uint4* to = is_x ? START(uint4, x_lines) : START(uint4, w_lines);
  UNROLL for (u32 turn = 0; turn < 8; ++turn) {
    const u32 maker = (turn * THREADS + THREAD_ID) / 8, chunk = THREAD_ID % 8;
    if (first + maker < OWN(count))
      to[(u64)made[maker][6].x * 8 + chunk] = chunk < 6 ? made[maker][chunk] : make_uint4(0, 0, 0, 0);
  }
}
