"""A layer to measure `kl.conv2d` on: operands on a device, with the right answer."""

from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.kernels.conv import peers
from kernellab.kernels.conv.problem import CHANNELS_LAST
from kernellab.kernels.conv.public import conv2d
from kernellab.kernels.elementwise.cases import random_floats
from kernellab.kernels.gemm.peers import peak_gflops
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.variant import Variant

# Of the largest result. It leaves room for cuDNN's Winograd algorithms, but not for TF32.
_SUMMING_ERROR = 2**-14


def meeting(device: Device, case: Any, dtype: str, layout: str, seed: int) -> dict[str, Any]:
    """The arguments of `kl.compare` that set `kl.conv2d` beside PyTorch."""
    if layout not in ("NCHW", "channels-last"):
        raise ValueError(f"layout must be NCHW or channels-last, not {layout!r}")
    rng, order = np.random.default_rng(seed), CHANNELS_LAST if layout != "NCHW" else (0, 1, 2, 3)
    x, w = (
        device.asarray(
            random_floats(tuple(shape[at] for at in order), dtype, rng).transpose(np.argsort(order))
        )
        for shape in shapes_of(f"{case.input} + {case.filters}", seed)
    )
    options: dict[str, Any] = {
        "stride": (int(case.stride),) * 2,
        "padding": (int(case.padding),) * 2,
    }
    options["groups"] = x.shape[1] // w.shape[1]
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
        "rtol": float(np.finfo(dtype).eps),
        "atol": _SUMMING_ERROR * largest,
        "flops": 2 * expected.size * (w.size // w.shape[0]),
        "nbytes": (expected.size + w.size + _elements_read(x, w, expected)) * x.dtype.itemsize,
        "peak_gflops": None if dtype == "float32" or is_depthwise else peak_gflops(device, dtype),
    }


def _elements_read(x: Any, w: Any, y: Any) -> int:
    """A stride larger than the filter skips some."""
    sides = zip(x.shape[2:], w.shape[2:], y.shape[2:], strict=True)
    height, width = (min(length, taps * outputs) for length, taps, outputs in sides)
    return int(x.shape[0] * x.shape[1] * height * width)
