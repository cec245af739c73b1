"""Operands in [-1, 1], and their narrower forms."""

import functools
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16.
import numpy as np
from numpy.typing import NDArray

from kernellab.kernels.host_threads import each_slice, in_slices

INT8_SCALE = 127

Pair = tuple[NDArray[Any], NDArray[Any]]


def published_data(m: int, n: int, k: int) -> Pair:
    """Element i of each operand is (i mod 255 - 127) / 127."""
    period = ((np.arange(255) - INT8_SCALE) / INT8_SCALE).astype(np.float32)
    return np.resize(period, (m, k)), np.resize(period, (k, n))


def batches_of(case: Any) -> int:
    """How many products a case's one call makes."""
    return int(getattr(case, "batches", 1))


def random_data(m: int, n: int, k: int, seed: int, *, batches: int = 1) -> Pair:
    batch = (batches,) * (batches > 1)
    a, b = np.empty((*batch, m, k), np.float32), np.empty((*batch, k, n), np.float32)
    for number, values in enumerate((a, b)):
        each_slice(values.shape, functools.partial(_fill_randomly, values, (seed, number)))
    return a, b


def _fill_randomly(values: NDArray[Any], seeds: tuple[int, int], number: int, index: Any) -> None:
    rng = np.random.default_rng([*seeds, number])
    values[index] = rng.random(values[index].shape, np.float32) * 2 - 1


def quantised(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """int8 is scaled by 127, and is rounded and clamped before it narrows, so it cannot wrap."""

    def narrowed(part: NDArray[Any]) -> NDArray[Any]:
        if dtype == "int8":
            part = np.clip(np.rint(part * INT8_SCALE), -INT8_SCALE, INT8_SCALE)
        return part.astype(dtype)

    return values if values.dtype == dtype else in_slices(narrowed)(values)


def dequantised(product: NDArray[Any]) -> NDArray[np.float64]:
    return product.astype(np.float64) / (INT8_SCALE**2 if product.dtype == np.int32 else 1)
