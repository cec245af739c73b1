"""Large NumPy work in slices on all cores, since a GPU's host is what its experiments wait for."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLICE_ELEMENTS = 1 << 19


def each_slice(shape: tuple[int, ...], work: Callable[[int, Any], None]) -> None:
    """`work` gets a slice's number and its index. The slices depend on the shape alone."""
    axis = next((at for at, length in enumerate(shape) if length >= 16), 0)
    step = max(_SLICE_ELEMENTS * shape[axis] // max(math.prod(shape), 1), 1)
    starts = range(0, shape[axis], step)
    indices = [(*[slice(None)] * axis, slice(start, start + step)) for start in starts]
    if len(indices) == 1:
        return work(0, indices[0])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(work, range(len(indices)), indices))


def in_slices(function: Callable[..., Any]) -> Callable[..., NDArray[Any]]:
    """The same values from an elementwise function of host arrays, sooner."""

    def sliced(*arrays: NDArray[Any]) -> NDArray[Any]:
        operands = np.broadcast_arrays(*arrays)
        if operands[0].size <= _SLICE_ELEMENTS:
            return np.asarray(function(*arrays))
        dtypes = [*(x.dtype for x in arrays), function(*(x[:0] for x in operands)).dtype]
        # In the memory order that NumPy would give it.
        result = np.nditer([*arrays, None], op_dtypes=dtypes).operands[-1]

        def fill(_: int, index: Any) -> None:
            result[index] = function(*(x[index] for x in operands))

        each_slice(result.shape, fill)
        return result

    return sliced
