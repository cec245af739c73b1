"""Tensor maps: how Hopper's copy engine is told about an array."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernellab.devices.view import Shape

_SIZE, _ALIGNMENT, _LINE = 128, 64, 128
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # The engine moves bits, so only the size matters.
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 3, 2, 0


class Windows(NamedTuple):
    """In place of a box: one tap of a convolution's windows, over (image, row, column, channel)."""

    first: tuple[int, int]
    """Where the first window starts."""
    last: tuple[int, int]
    """How far past the image's last row and column a window may start."""
    stride: tuple[int, int]
    pixels: int


@functools.cache
def _driver() -> Any:
    # Not through cuda.bindings, whose start-up asks the driver for every entry point that it knows
    # of: compute-sanitizer counts those that are missing as errors.
    return ctypes.CDLL("libcuda.so.1")


@functools.lru_cache(maxsize=1024)
def encode(address: int, shape: Shape, strides: Shape, box: Shape | Windows) -> bytes:
    """The last axis is contiguous, and a box's lines are 128 bytes, swizzled."""
    rank = len(shape)

    def fastest_first(kind: Any, values: Sequence[int]) -> Any:
        return (kind * len(values))(*reversed(values))

    steps: Shape
    if isinstance(box, Windows):
        function, steps = _driver().cuTensorMapEncodeIm2col, (1, *box.stride, 1)
        corners = [fastest_first(ctypes.c_int, corner) for corner in (box.first, box.last)]
        extent = [*corners, _LINE // strides[-1], box.pixels]
    else:
        function, steps = _driver().cuTensorMapEncodeTiled, (1,) * rank
        extent = [fastest_first(ctypes.c_uint32, box)]
    room = ctypes.create_string_buffer(_SIZE + _ALIGNMENT)
    start = -ctypes.addressof(room) % _ALIGNMENT
    status = function(
        ctypes.byref(room, start),
        _UNSIGNED_TYPES[strides[-1]],
        rank,
        ctypes.c_void_p(address),
        fastest_first(ctypes.c_uint64, shape),
        fastest_first(ctypes.c_uint64, strides[:-1]),
        *extent,
        fastest_first(ctypes.c_uint32, steps),
        *(_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS),
    )
    if status:
        raise RuntimeError(f"no tensor map for shape {shape}, strides {strides}: error {status}")
    return room.raw[start : start + _SIZE]
