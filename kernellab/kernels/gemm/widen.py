"""8-bit floats as float16, for devices whose tensor cores do not take them."""

from pathlib import Path

import numpy as np

from kernellab._arithmetic import ceil_div
from kernellab.devices.base import Device
from kernellab.devices.view import View, dense_strides, memory_order
from kernellab.kernels.copy import copied
from kernellab.kernels.gemm.batches import unbroadcast

_SOURCE = Path(__file__).with_name("widen.cl")
_THREADS, _EACH = 256, 8


def widened(device: Device, view: View) -> View:
    """A copy with its axes in the same order. A broadcast batch stays broadcast."""
    source = unbroadcast(view)
    order = memory_order(source.strides)
    steps = zip(source.shape, source.strides, dense_strides(source.shape, 1, order), strict=True)
    if any(length > 1 and stride != dense for length, stride, dense in steps):
        source = copied(device, source, order)
    wide = device.empty(source.shape, np.float16, order)
    threads = min(_THREADS, device.info.max_threads)
    element = view.dtype.name.upper()
    kernel = device.kernel(_SOURCE, "widen", ELEMENT=element, THREADS=threads, EACH=_EACH)
    groups = ceil_div(source.nbytes, threads * _EACH)
    kernel.launch(groups, threads, source, wide, np.uint64(source.nbytes))
    batch = zip(source.shape[:-2], wide.strides[:-2], strict=True)
    strides = (*(stride * (length > 1) for length, stride in batch), *wide.strides[-2:])
    return wide._replace(shape=view.shape, strides=strides)


def as_widened(view: View) -> View:
    """Its layout, near enough for a choice of kernel."""
    strides = tuple(2 * stride for stride in view.strides)
    return View(None, 0, view.shape, strides, np.dtype(np.float16))
