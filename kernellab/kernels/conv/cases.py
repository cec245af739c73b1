"""A layer to measure `kl.conv2d` on: operands on a device, with the right answer."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import Shape
from kernellab.kernels.conv import peers
from kernellab.kernels.conv.problem import CHANNELS_LAST
from kernellab.kernels.conv.public import conv2d
from kernellab.kernels.gemm.peers import peak_gflops
from kernellab.kernels.random_bits import random_floats
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.variant import Variant

# Of the largest result. It leaves room for cuDNN's Winograd algorithms, but not for TF32.
_SUMMING_ERROR = 2**-14
_ORDERS = {"NCHW": (0, 1, 2, 3), "channels-last": CHANNELS_LAST}


def rehearsal(device: Device, case: Any, seed: int) -> Callable[[], Any]:
    """`kl.conv2d` on operands that hold anything, for `compile_ahead`."""
    shapes, order, options = _layer(case, seed)

    def blank(shape: Shape) -> Any:
        return device.array(device.empty(shape, case.dtype, order))

    return lambda: conv2d(*map(blank, shapes), **options)


def _layer(case: Any, seed: int) -> tuple[list[Shape], Shape, dict[str, Any]]:
    """The operands' shapes, their memory order, and the options of the call."""
    if case.layout not in _ORDERS:
        raise ValueError(f"layout must be NCHW or channels-last, not {case.layout!r}")
    x, w = shapes = shapes_of(f"{case.input} + {case.filters}", seed)
    options = {name: (int(getattr(case, name)),) * 2 for name in ("stride", "padding", "dilation")}
    return shapes, _ORDERS[case.layout], options | {"groups": x[1] // w[1]}


def meeting(device: Device, case: Any, seed: int) -> dict[str, Any]:
    """The arguments of `kl.compare` that set `kl.conv2d` beside PyTorch."""
    (shapes, order, options), dtype = _layer(case, seed), case.dtype
    rng = np.random.default_rng(seed)
    x, w = (
        device.asarray(
            random_floats(tuple(shape[at] for at in order), dtype, rng).transpose(np.argsort(order))
        )
        for shape in shapes
    )
    expected, largest = peers.float64_answer(device, x, w, order, **options)
    is_depthwise = w.shape[1] == 1
    return {
        "variants": {
            "kl.conv2d": lambda x, w: conv2d(x, w, **options),
            **peers.by_pytorch(device, **options),
        },
        "args": (x, w),
        "reference": Variant(lambda *_: expected),
        "out_dtype": dtype,
        "rtol": float(ml_dtypes.finfo(dtype).eps),
        "atol": _SUMMING_ERROR * largest,
        "flops": 2 * expected.size * (w.size // w.shape[0]),
        "nbytes": (expected.size + w.size + _elements_read(x, w, expected)) * x.dtype.itemsize,
        "peak_gflops": None if is_depthwise else _peak_gflops(device, dtype),
    }


def _peak_gflops(device: Device, dtype: str) -> float | None:
    """On Hopper, a float32 term can be six bfloat16 products, which beat an FMA."""
    if dtype != "float32":
        return peak_gflops(device, dtype)
    peak = "wgmma" in device.info.instructions and peak_gflops(device, "bfloat16")
    return peak / 6 if peak else None


def _elements_read(x: Any, w: Any, y: Any) -> int:
    """A stride larger than the filter skips some."""
    sides = zip(x.shape[2:], w.shape[2:], y.shape[2:], strict=True)
    height, width = (min(length, taps * outputs) for length, taps, outputs in sides)
    return int(x.shape[0] * x.shape[1] * height * width)
