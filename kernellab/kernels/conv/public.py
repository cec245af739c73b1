"""`kl.conv2d`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import Shape, View
from kernellab.kernels.conv.choice import chosen
from kernellab.kernels.conv.problem import CHANNELS_LAST, Pair, Problem
from kernellab.kernels.conv.run import Convolve, tensor_of
from kernellab.kernels.copy import aligned, contiguous
from kernellab.kernels.dispatch.operator import Operator
from kernellab.kernels.dispatch.traces import stand_in_among, under_way
from kernellab.kernels.dispatch.work import Result, Work

Choose = Callable[[Device, Problem], Convolve]
Settings = tuple[Pair, Pair, Pair, int]
"""The stride, padding, dilation and groups."""
_TYPES = (np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
_LARGEST = 2**30  # Coordinates are 32-bit, and a tile may reach past the edge.


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    dilation: int | Pair = 1,
    groups: int = 1,
    out: Any = None,
) -> Any:
    """The cross-correlation of x (N, C, H, W) with w (K, C / groups, R, S), as in PyTorch.

    All have one type: float32, float16 or bfloat16. Sums are float32. Pairs are (height, width).
    The result is channels-last if x is.
    """
    if under_way and (stand_in := stand_in_among(x, w, bias, out)) is not None:
        settings = _checked(stride, padding, dilation, groups)
        return stand_in.__array_function__(conv2d, (), (x, w, bias, settings, out), {})
    return convolve(None, x, w, bias, stride, padding, dilation, groups, out)


def convolve(
    choose: Choose | None,
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    out: Any = None,
) -> Any:
    """`choose` stands in for the model and the searches."""
    if not type(stride) is type(padding) is type(dilation) is type(groups) is int:
        stride, padding, dilation, groups = _checked(stride, padding, dilation, groups)
    options = stride, padding, dilation, groups, choose
    return _CONV2D.call(
        (x, w) if bias is None else (x, w, bias), () if out is None else (out,), options
    )


def _plan(device: Device, views: Sequence[View], *options: Any) -> Work:
    settings = _checked(*options[:4])
    check([(view.shape, view.dtype) for view in views], settings)
    return Work(
        lambda shapes: [result_shape(shapes[0], shapes[1], settings)],
        [Result(views[0].dtype, result_order(views[0]))],
        lambda y: fill(device, views, y, settings, options[4] or chosen),
    )


def result_shape(x: Shape, w: Shape, settings: Settings) -> Shape:
    sides = zip(x[2:], w[2:], *settings[:3], strict=True)
    return x[0], w[0], *((n + 2 * p - (r - 1) * d - 1) // s + 1 for n, r, s, p, d in sides)


def result_order(x: View) -> Shape | None:
    return CHANNELS_LAST if _is_channels_last(x) else None


def fill(
    device: Device, operands: Sequence[View], y: View, settings: Settings, choose: Choose = chosen
) -> None:
    """The operands are x, w and any bias."""
    if 0 not in y.shape:
        x, w, *_ = views = [aligned(device, view) for view in operands]
        choose(device, problem_of(views, y, settings))(x, w, dense_bias(device, views), y)


def problem_of(operands: Sequence[View], y: View, settings: Settings) -> Problem:
    x, w, *bias = operands
    facts = x.dtype.itemsize == 2, bool(bias), *settings, x.dtype == ml_dtypes.bfloat16
    return Problem(tensor_of(x), tensor_of(w), tensor_of(y), *facts)


def dense_bias(device: Device, operands: Sequence[View]) -> View | None:
    return contiguous(device, operands[2]) if len(operands) > 2 else None


_CONV2D = Operator("conv2d", _plan, lambda at, *_: ("x", "w", "bias")[at])


def _checked(stride: Any, padding: Any, dilation: Any, groups: Any) -> Settings:
    pairs = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    return *pairs, _whole("groups", groups, 1)


def _whole(name: str, value: Any, least: int) -> int:
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, (int, np.integer))
    ):
        wanted = "an integer" if name == "groups" else "an integer or a pair of them"
        raise TypeError(f"{name} must be {wanted}, not {value!r}")
    if not least <= value <= _LARGEST:
        raise ValueError(f"{name} must be from {least} to {_LARGEST}, not {value}")
    return operator.index(value)


def _pair(name: str, value: Any, least: int) -> Pair:
    if type(value) is int or not (isinstance(value, (tuple, list)) or np.ndim(value) == 1):
        return (whole := _whole(name, value, least)), whole
    if len(parts := list(value)) != 2:
        raise ValueError(f"{name} must be one integer or (height, width), not {value!r}")
    return _whole(name, parts[0], least), _whole(name, parts[1], least)


def check(operands: Sequence[tuple[Shape, Any]], settings: Settings) -> None:
    (x, dtype), (w, _), *bias = operands
    _, padding, dilation, groups = settings
    if dtype not in _TYPES:
        raise TypeError(f"x has type {dtype}, but conv2d takes float32, float16 or bfloat16")
    for name, (_, other) in zip(("w", "bias"), operands[1:], strict=False):
        if other != dtype:
            raise TypeError(f"{name} has type {other} and x has {dtype}; convert them to one type")
    for name, shape, axes in (("x", x, "(N, C, H, W)"), ("w", w, "(K, C / groups, R, S)")):
        if len(shape) != 4:
            raise ValueError(f"{name} has shape {shape}, but conv2d takes {axes}")
        if max(shape) > _LARGEST:
            raise ValueError(f"{name} has shape {shape}; a side may be up to {_LARGEST}")
        if 0 in shape[1:]:
            raise ValueError(f"{name} has shape {shape}; in {axes} only the first may be zero")
    if w[0] % groups:
        raise ValueError(f"w has {w[0]} filters, which {groups} groups cannot share equally")
    if x[1] != w[1] * groups:
        raise ValueError(f"x has {x[1]} channels, but w takes {w[1]} for each of {groups} groups")
    if bias and bias[0][0] != w[:1]:
        raise ValueError(f"bias has shape {bias[0][0]}, but w has {w[0]} filters")
    padded = tuple(length + 2 * pad for length, pad in zip(x[2:], padding, strict=True))
    window = tuple((taps - 1) * step + 1 for taps, step in zip(w[2:], dilation, strict=True))
    if any(map(operator.gt, window, padded)):
        raise ValueError(
            f"w spans {window} with dilation {dilation}, but x with its padding is only {padded}"
        )
    if max(padded) > _LARGEST:
        raise ValueError(f"x with its padding is {padded}; a side may be up to {_LARGEST}")


def _is_channels_last(x: View) -> bool:
    """A single channel's stride counts too, as it does in PyTorch."""
    pixels = [
        abs(step)
        for length, step in zip(x.shape[2:], x.strides[2:], strict=True)
        if length > 1 and step
    ]
    return bool(pixels) and 0 < abs(x.strides[1]) <= min(pixels)
