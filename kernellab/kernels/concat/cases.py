"""A concat case's inputs, from text such as `(1, 90, 64) + 4 * (1, 8..32 by 8, 64)`."""

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape

_TERM = re.compile(r"(?:(\d+)\s*[*×]\s*)?\((.*)\)")
_LENGTH = re.compile(r"(\d+)(?:\s*\.\.\s*(\d+)(?:\s+by\s+([1-9]\d*))?)?")


def shapes_of(text: str, seed: int) -> list[Shape]:
    """A range of lengths includes both ends, and is drawn anew for each input."""
    rng = np.random.default_rng(seed)
    shapes = []
    for term in text.split("+"):
        match = _TERM.fullmatch(term.strip())
        parts = match[2].strip().removesuffix(",").split(",") if match else []
        lengths = [found for part in parts if (found := _LENGTH.fullmatch(part.strip()))]
        choices = [range(int(n[1]), int(n[2] or n[1]) + 1, int(n[3] or 1)) for n in lengths]
        if not match or len(lengths) != len(parts) or not all(choices):
            raise ValueError(f"{term.strip()!r} is not a shape such as '4 * (16, 8..128 by 8)'")
        for _ in range(int(match[1] or 1)):
            shapes.append(tuple(choice[rng.integers(len(choice))] for choice in choices))
    return shapes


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
