"""A concat case's inputs."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernellab._arithmetic import ceil_div
from kernellab.kernels.shapes import shapes_of


def random_inputs(text: str, dtype: DTypeLike, seed: int) -> list[NDArray[Any]]:
    """Random bits, which are quick to make. Floats are finite: the top exponent bit is clear."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng(seed)
    inputs = []
    for shape in shapes_of(text, seed):
        nbytes = int(np.prod(shape)) * dtype.itemsize
        raw = rng.bit_generator.random_raw(ceil_div(nbytes, 8)).view(np.uint8)[:nbytes]
        if dtype.kind == "b":
            raw &= 1
        elif dtype.kind not in "iu":
            part = dtype.itemsize // (2 if dtype.kind == "c" else 1)
            raw[part - 1 :: part] &= 0xBF
        inputs.append(raw.view(dtype).reshape(shape))
    return inputs
