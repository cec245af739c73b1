// The back ends' own kernels. Most ask a device what it can really do.
#include "dialect.h"

KERNEL void count_up(ARRAY(out)) { START(u32, out)[GLOBAL_ID] = (u32)GLOBAL_ID + 1; }

KERNEL void fill_bytes(ARRAY(out), u64 count, u8 byte) {
  if (GLOBAL_ID < count) START(u8, out)[GLOBAL_ID] = byte;
}

KERNEL void read_address(ARRAY(array), ARRAY(out), u32 slot) {
  START(u64, out)[slot] = (u64)START(u8, array);
}

KERNEL void follow_address(u64 address, ARRAY(out)) { *START(u32, out) = *(GLOBAL u32*)address; }

#ifdef HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
KERNEL void square_halves(ARRAY(values)) {
  const half4 value = *START(half4, values);
  *START(half4, values) = value * value;
}
#endif
