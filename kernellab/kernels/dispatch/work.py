"""What an operator says of a call, from its operands' descriptions alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.view import Shape, View


class Result(NamedTuple):
    dtype: np.dtype[Any]
    order: Shape | None = None
    """Its axes from slowest to fastest, if it is not `out`. The default is C's."""


class Work(NamedTuple):
    shapes: Callable[[Sequence[Shape]], Sequence[Shape]]
    """The results', from the operands'. Under torch.compile a length may be a symbol."""
    results: Sequence[Result]
    launch: Callable[..., None]
    """Takes the results' views, which are aligned and overlap no operand."""
    form: type | None = None
    """`list` or `tuple`, where the caller gets more than a bare array."""
    works_in_place: bool = False
    """A result may be the very view that an operand is."""
    numbers: Callable[[Sequence[Any]], list[np.generic]] | None = None
    """The launches' Numbers, by slot, from the call's arguments."""


def check_out(out: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
    """`out` should be a NumPy array or a View."""
    if not isinstance(out, np.ndarray | View):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype and out.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"out has type {out.dtype}, but the result has type {dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    if 0 in out.strides and 0 not in shape:
        steps = zip(shape, out.strides, strict=True)
        if any(length > 1 and not stride for length, stride in steps):
            raise ValueError("out is a broadcast view, whose elements share memory")
