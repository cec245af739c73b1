"""Run a product's plan on a device."""

import functools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.devices.base import Device, Kernel
from kernellab.devices.view import View
from kernellab.kernels.concat.run import copy
from kernellab.kernels.gemm import cublas
from kernellab.kernels.gemm.plan import FASTEST, plan
from kernellab.kernels.gemm.problem import ALIGNMENT, Matrix, Order, Plan, Problem, Target
from kernellab.kernels.gemm.tensor_cores import HOPPER_RUNGS, LINE, RUNGS

FOLDER = Path(__file__).parent
# The struct Product of pipeline.h, padded to its alignment.
HOPPER_ARGUMENT = struct.Struct("=128s128s128sQqqIII28x")
_HOPPER_ARGUMENT_TYPE = np.dtype([("bytes", np.uint8, HOPPER_ARGUMENT.size)])


def problem_of(a: View, b: View, c: View) -> Problem:
    return Problem(_matrix_of(a), _matrix_of(b), _matrix_of(c), _type_name(a.dtype))


def _matrix_of(view: View) -> Matrix:
    size = view.dtype.itemsize
    (rows, columns), (row_stride, column_stride) = view.shape, view.strides
    return Matrix(
        rows, columns, row_stride // size, column_stride // size, size, view.offset % ALIGNMENT
    )


@functools.cache
def target_of(device: Device, with_cublas: bool) -> Target:
    info = device.info
    return Target(
        info.compute_units,
        info.is_cpu,
        info.shared_bytes,
        info.has_float64,
        info.instructions,
        with_cublas and cublas.is_present(device),
    )


def multiply(device: Device, a: View, b: View, c: View, route: str, tf32: bool = False) -> None:
    """C = A × B. No size is zero, elements are aligned, and C overlaps neither operand."""
    given = problem_of(a, b, c)
    planned, kernel = _prepared(device, route, given)
    problem = planned.problem
    if problem.a != given.a:
        a = _repacked(device, a, problem.a)
    if problem.b != given.b:
        b = _repacked(device, b, problem.b)
    if kernel is None:
        cublas.gemm(device, a, b, c, problem, "tf32" if tf32 and a.dtype == np.float32 else None)
        return
    arguments = _hopper_arguments if planned.route in HOPPER_RUNGS else _plain_arguments
    kernel(planned.groups, int(planned.defines["THREADS"]), *arguments(device, planned, a, b, c))


@functools.cache
def _type_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out anew each time, in Python.


@functools.lru_cache(maxsize=1024)
def _prepared(device: Device, route: str, problem: Problem) -> tuple[Plan, Kernel | None]:
    planned = plan(route, problem, target_of(device, route == FASTEST))
    if planned.route == "cublas":
        return planned, None
    file = FOLDER / f"{planned.route}.{'cu' if planned.route in RUNGS else 'cl'}"
    kernel = device.kernel(file, planned.route, **planned.defines)
    if planned.shared_bytes:
        kernel.reserve_shared(planned.shared_bytes)
    return planned, kernel


def _repacked(device: Device, view: View, layout: Matrix) -> View:
    elements = max(layout.rows * layout.row_stride, layout.columns * layout.column_stride)
    strides = (layout.row_stride * layout.itemsize, layout.column_stride * layout.itemsize)
    room = device.empty((elements,), view.dtype)._replace(shape=view.shape, strides=strides)
    copy(device, view, room)
    return room


def _plain_arguments(device: Device, planned: Plan, *views: View) -> list[Any]:
    arguments: list[Any] = []
    for view, matrix in zip(views, planned.problem[:3], strict=True):
        arguments += (
            *device.pointer(view),
            np.int64(matrix.row_stride),
            np.int64(matrix.column_stride),
        )
    return [*arguments, *map(np.uint32, planned.problem.sizes)]


def _hopper_arguments(device: Device, planned: Plan, a: View, b: View, c: View) -> list[Any]:
    problem, defines = planned.problem, planned.defines

    def tensor_map(view: View, matrix: Matrix, order: Order, box_lines: int) -> bytes:
        lines, length = view.shape if order == "C" else view.shape[::-1]
        strides = ((matrix.pitch(order) or 0) * matrix.itemsize, matrix.itemsize)
        as_lines = view._replace(shape=(lines, length), strides=strides)
        return device.tensor_map(as_lines, (box_lines, LINE // matrix.itemsize))

    packed = HOPPER_ARGUMENT.pack(
        tensor_map(a, problem.a, "C" if defines["A_K_MAJOR"] else "F", 64),
        tensor_map(b, problem.b, "F" if defines["B_K_MAJOR"] else "C", 64),
        tensor_map(c, problem.c, "C", 16) if defines["C_BY_TMA"] else b"",
        c.offset,
        problem.c.row_stride,
        problem.c.column_stride,
        *problem.sizes,
    )
    return [np.frombuffer(packed, _HOPPER_ARGUMENT_TYPE)]
