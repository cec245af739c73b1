"""Tensor maps: how Hopper's copy engine is told about a matrix."""

import ctypes
import functools
from typing import Any

from kernellab.devices.view import Shape

_SIZE, _ALIGNMENT = 128, 64
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # The engine moves bits, so only the size matters.
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 3, 2, 0


@functools.cache
def _driver() -> Any:
    # Not through cuda.bindings, whose start-up asks the driver for every entry point that it knows
    # of: compute-sanitizer counts those that are missing as errors.
    return ctypes.CDLL("libcuda.so.1")


@functools.lru_cache(maxsize=1024)
def encode(address: int, shape: Shape, strides: Shape, box: Shape) -> bytes:
    """The last axis is contiguous, and a box's lines are 128 bytes, swizzled."""
    rank = len(shape)
    room = ctypes.create_string_buffer(_SIZE + _ALIGNMENT)
    start = -ctypes.addressof(room) % _ALIGNMENT
    status = _driver().cuTensorMapEncodeTiled(
        ctypes.byref(room, start),
        _UNSIGNED_TYPES[strides[-1]],
        rank,
        ctypes.c_void_p(address),
        (ctypes.c_uint64 * rank)(*reversed(shape)),
        (ctypes.c_uint64 * (rank - 1))(*reversed(strides[:-1])),
        (ctypes.c_uint32 * rank)(*reversed(box)),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        *(_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS),
    )
    if status:
        raise RuntimeError(f"no tensor map for shape {shape}, strides {strides}: error {status}")
    return room.raw[start : start + _SIZE]
