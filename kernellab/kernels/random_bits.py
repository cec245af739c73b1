"""Seeded test data made from random bits, which is many times quicker than drawing numbers."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape
from kernellab.kernels.host_threads import each_slice


def random_floats(shape: Shape, dtype: DTypeLike, rng: np.random.Generator) -> NDArray[Any]:
    """Of either sign, from 1/8 to 2."""
    dtype = np.dtype(dtype)
    free = 1 << 8 * dtype.itemsize - 1 | (4 << ml_dtypes.finfo(dtype).nmant) - 1
    eighth = np.array(0.125, dtype).tobytes()
    return _masked(shape, dtype, rng, free.to_bytes(dtype.itemsize, "little"), eighth)


def random_values(shape: Shape, dtype: DTypeLike, rng: np.random.Generator) -> NDArray[Any]:
    """Of any type, over its whole range. Floats are finite: the top exponent bit is clear."""
    dtype = np.dtype(dtype)
    part = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    last = {"b": b"\x01", "i": b"\xff", "u": b"\xff"}.get(dtype.kind, b"\xbf")
    return _masked(shape, dtype, rng, b"\xff" * (part - 1) + last, b"\0")


def _masked(
    shape: Shape, dtype: np.dtype[Any], rng: np.random.Generator, free: bytes, ones: bytes
) -> NDArray[Any]:
    """Only the bits of `free` are random, and those of `ones` are set. Both patterns repeat."""
    nbytes, seed = math.prod(shape) * dtype.itemsize, int(rng.integers(2**63))
    words = np.empty(ceil_div(nbytes, 8), np.uint64)
    kept, fixed = (np.frombuffer((each * 8)[-8:], np.uint64) for each in (free, ones))

    def fill(number: int, index: Any) -> None:
        raw = np.random.PCG64([seed, number]).random_raw(len(words[index]))
        words[index] = raw & kept | fixed

    each_slice(words.shape, fill)
    return words.view(np.uint8)[:nbytes].view(dtype).reshape(shape)
