// NVRTC has no C library. This stands in for those of its headers that kernels often include.
// The functions of <math.h>, printf and assert are built in.
#ifndef KERNELLAB_STANDARD
#define KERNELLAB_STANDARD

#include <cuda/std/climits>
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>

namespace std {
using ::cuda::std::int8_t, ::cuda::std::int16_t, ::cuda::std::int32_t, ::cuda::std::int64_t;
using ::cuda::std::uint8_t, ::cuda::std::uint16_t, ::cuda::std::uint32_t, ::cuda::std::uint64_t;
using ::cuda::std::size_t, ::cuda::std::ptrdiff_t, ::cuda::std::uintptr_t;
}

#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep+127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp+1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#endif
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif

#endif
