"""A copy between views with any strides: a concat of one piece. Operators repack with it."""

import numpy as np

from kernellab.devices.base import PROBES, Device
from kernellab.devices.group_limit import planned_again_if_refused
from kernellab.devices.view import Shape, View, dense_strides, memory_order
from kernellab.kernels.concat.choice import copy_fastest


@planned_again_if_refused
def copy(device: Device, source: View, target: View) -> None:
    """They have one shape and type."""
    if not source.shape:
        source, target = (v._replace(shape=(1,), strides=(v.nbytes,)) for v in (source, target))
    copy_fastest(device, source, target, memory_order(target.strides)[-1])


def clear(device: Device, target: View) -> None:
    """Set it to zero."""
    zero = device.empty((), target.dtype)
    device.kernel(PROBES, "fill_bytes").launch(8, 1, zero, np.uint64(zero.nbytes), np.uint8(0))
    copy(device, zero._replace(shape=target.shape, strides=(0,) * len(target.shape)), target)


def copied(device: Device, view: View, order: Shape | None = None) -> View:
    room = device.empty(view.shape, view.dtype, order)
    copy(device, view, room)
    return room


def aligned(device: Device, view: View) -> View:
    """The view, or a copy if a kernel could not load its elements."""
    return view if view.is_aligned else copied(device, view)


def contiguous(device: Device, view: View) -> View:
    """The view, or a copy if it is not in C's order without gaps."""
    is_so = view.strides == dense_strides(view.shape, view.dtype.itemsize)
    return view if is_so else copied(device, view)
