"""NumPy's answers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def concat(arrays: list[NDArray[Any]], axis: int, out: Any = None) -> NDArray[Any]:
    return np.asarray(np.concatenate(arrays, axis, out=out))


def split(x: NDArray[Any], indices: list[int], axis: int) -> list[NDArray[Any]]:
    return [piece.copy() for piece in np.split(x, indices, axis)]
