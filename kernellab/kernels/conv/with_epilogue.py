"""Plan a convolution with an epilogue."""

import math
from collections.abc import Sequence
from typing import Any

from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.kernels.conv import tensor_cores
from kernellab.kernels.conv.choice import known_best
from kernellab.kernels.conv.problem import Tensor
from kernellab.kernels.conv.public import Settings, dense_bias, problem_of
from kernellab.kernels.conv.run import bind, file_of, target_of, tensor_of
from kernellab.kernels.gemm.epilogue import Attached, Epilogue, Finishing

_NHWC = (0, 2, 3, 1)
_RUNS = (8, 4, 2, 1)
_CONTRACTING = ("direct", "tiled", "gathered", "depthwise")
"""Their sums rely on the compiler's FMAs, which CUDA turns off only for a whole kernel."""


def prepared(
    device: Device, operands: Sequence[View], y: View, settings: Settings, epilogue: Epilogue
) -> Finishing | str:
    """The kernel that the layer runs alone, with this epilogue; or why it cannot have it."""
    if epilogue.stores or y.dtype != epilogue.product_type:
        return "a convolution's kernel stores one result, of its own type"
    problem = problem_of(operands, y, settings)
    plan = known_best(device, problem)
    route = "add_partial_sums" if plan.workspace else plan.route
    if route in _CONTRACTING and device.language == "CUDA" and not epilogue.may_contract:
        return "this kernel needs FMAs, which exact=True forbids the group"
    views = [_channels_last(view) for view in epilogue.views]
    if route != "im2col":
        epilogue = epilogue.over(views)._replace(runs=_runs(epilogue.views, y))
    else:
        rows = [found for view in views if (found := _as_pixels(view))]
        if len(rows) < len(views) or plan.problem.y.shape != y.shape:
            return "the group's arrays do not have a row for each of the kernel's pixels"
        epilogue = epilogue.over(rows)
        registers = epilogue.registers(y.dtype, 1)
        plan = tensor_cores.with_registers(plan, target_of(device), registers)

    def launch(numbers: Sequence[Any]) -> None:
        convolve = bind(device, problem, plan, Attached(epilogue, numbers))
        convolve(operands[0], operands[1], dense_bias(device, operands), y)

    kernel = f"{route}, after {plan.name}" if plan.workspace else plan.name
    return Finishing(kernel, epilogue.text(file_of(route), y.dtype), launch)


def _runs(views: Sequence[View], y: View) -> tuple[int, int]:
    """How many neighbouring pixels, and how many filters, one load can fetch from each array."""
    tensors, (*_, height, width) = [*map(tensor_of, views)], y.shape
    pixels = _longest_run(tensors, 3, width)
    if width > 1 and all(each.are_merged(2, 3) for each in tensors):  # A run may span two rows.
        shape = (*y.shape[:2], height * width)
        in_one_row = [
            Tensor(shape, (*t.strides[:2], t.strides[3]), t.misalignment) for t in tensors
        ]
        pixels = _longest_run(in_one_row, 2, height * width)
    return pixels, _longest_run(tensors, 1, y.shape[1])


def _longest_run(tensors: Sequence[Tensor], axis: int, length: int) -> int:
    varying = [each for each in tensors if each.strides[axis]]
    counts = (count for count in _RUNS if length % count == 0)
    return next(count for count in counts if all(each.has_runs(axis, count) for each in varying))


def _channels_last(view: View) -> View:
    shape, strides = (tuple(each[axis] for axis in _NHWC) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _as_pixels(view: View) -> View | None:
    """As a matrix of pixels by filters, if one stride leads from each pixel to the next."""
    *sides, filters = view.shape
    axes = [axis for axis in range(3) if sides[axis] > 1]
    pitch = view.strides[axes[-1]] if axes else 0
    if any(view.strides[axis] != pitch * math.prod(sides[axis + 1 :]) for axis in axes):
        return None
    return view._replace(shape=(math.prod(sides), filters), strides=(pitch, view.strides[-1]))
