"""Operands in [-1, 1], and their narrower forms."""

from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16.
import numpy as np
from numpy.typing import NDArray

INT8_SCALE = 127

Pair = tuple[NDArray[Any], NDArray[Any]]


def published_data(m: int, n: int, k: int) -> Pair:
    """Element i of each operand is (i mod 255 - 127) / 127."""
    period = ((np.arange(255) - INT8_SCALE) / INT8_SCALE).astype(np.float32)
    return np.resize(period, (m, k)), np.resize(period, (k, n))


def random_data(m: int, n: int, k: int, seed: int) -> Pair:
    rng = np.random.default_rng(seed)
    a, b = (rng.random(shape, np.float32) * 2 - 1 for shape in ((m, k), (k, n)))
    return a, b


def quantised(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """int8 is scaled by 127, and is rounded and clamped before it narrows, so it cannot wrap."""
    if dtype != "int8":
        return values.astype(dtype, copy=False)
    return np.asarray(np.clip(np.rint(values * INT8_SCALE), -INT8_SCALE, INT8_SCALE), np.int8)


def dequantised(product: NDArray[Any]) -> NDArray[np.float64]:
    return product.astype(np.float64) / (INT8_SCALE**2 if product.dtype == np.int32 else 1)
