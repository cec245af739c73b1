"""Shapes, strides and alignment in; launches out. Split is concat run backwards."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape, memory_order
from kernellab.kernels.concat import strided, tiles
from kernellab.kernels.concat.problem import (
    VECTOR,
    Joined,
    Launch,
    Layout,
    Rows,
    Target,
    index_type,
    pack_words,
    widest_unit,
)

# A kernel is compiled for each table size, so there are few.
TABLE_SIZES = (32, 128, 496, 1024, 2048, 4080)
BUFFER_COUNTS = (8, 32, 112)
_DIRECT_WIDTH = 256  # Pieces that are narrower on average, in bytes, are faster through the stage.
_MAX_PIECES = 2**16 - 1  # A strip's fields are 16 bits wide.

Piece = TypeVar("Piece")


def plan(
    pieces: Sequence[Layout], joined: Layout, axis: int, itemsize: int, target: Target
) -> list[Launch]:
    """The launches that move every piece to or from its part of the joined array."""
    target = target._replace(threads=target.setting.threads or target.threads)
    order = memory_order(joined.strides)
    outer, inner = order[: order.index(axis)], order[order.index(axis) :]
    rows = math.prod(joined.shape[each] for each in outer)
    joined_pitch = _row_pitch(joined.shape, joined.strides, outer, inner, itemsize)
    step = itemsize * math.prod(joined.shape[each] for each in inner[1:])

    regular: list[Rows] = []
    irregular: dict[tuple[Shape, Shape], list[strided.Placed]] = {}
    starts = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
    for number, (piece, start) in enumerate(zip(pieces, starts, strict=False)):
        if 0 in piece.shape or not itemsize:
            continue
        pitch = _row_pitch(piece.shape, piece.strides, outer, inner, itemsize)
        if pitch is None or joined_pitch is None:
            placed = strided.Placed(number, start * joined.strides[axis], piece.misalignment)
            irregular.setdefault((piece.shape, piece.strides), []).append(placed)
        else:
            width = piece.shape[axis] * step
            regular.append(Rows(number, start * step, width, pitch, piece.misalignment))

    launches = []
    if regular and joined_pitch is not None:
        frame = Joined(rows, joined_pitch, joined.misalignment)
        launches += _in_batches(regular, functools.partial(_plan_rows, frame, target), target)
    for (shape, strides), alike in irregular.items():
        plan_alike = functools.partial(strided.plan, shape, strides, joined, itemsize, target)
        launches += _in_batches(alike, plan_alike, target)
    return launches


def _row_pitch(
    shape: Shape, strides: Shape, outer: Shape, inner: Shape, itemsize: int
) -> int | None:
    """The one stride between rows, if the inner axes are contiguous and the outer ones merge."""
    width = itemsize
    for axis in reversed(inner):
        if shape[axis] > 1 and strides[axis] != width:
            return None
        width *= shape[axis]
    long_axes = [axis for axis in outer if shape[axis] > 1]
    for slower, faster in itertools.pairwise(long_axes):
        if strides[slower] != strides[faster] * shape[faster]:
            return None
    return strides[long_axes[-1]] if long_axes else width


def _plan_rows(joined: Joined, target: Target, pieces: Sequence[Rows]) -> Launch:
    if target.is_cpu:
        return tiles.plan_blocked(pieces, joined, target)
    numbers = [joined.pitch, joined.misalignment]
    for piece in pieces:
        numbers += piece.column, piece.width, piece.pitch, piece.misalignment
    unit = widest_unit(numbers)
    width = sum(piece.width for piece in pieces)
    has_gaps = pieces[-1].column + pieces[-1].width - pieces[0].column > width
    kernel = target.setting.kernel
    is_direct = kernel == "direct" or (kernel != "staged" and width >= _DIRECT_WIDTH * len(pieces))
    if unit == VECTOR and not has_gaps and is_direct:
        return _plan_direct(pieces, joined, width // VECTOR, target)
    return tiles.plan_staged(pieces, joined, unit, target)


def _plan_direct(pieces: Sequence[Rows], joined: Joined, columns: int, target: Target) -> Launch:
    first = pieces[0]
    alike = all((piece.width, piece.pitch) == (first.width, first.pitch) for piece in pieces)
    geometry = [(piece.column - first.column) // VECTOR for piece in pieces]
    geometry += [piece.pitch for piece in pieces]
    groups = ceil_div(joined.rows * columns, target.threads)
    index = index_type(groups * target.threads)
    defines: dict[str, int | str] = {"THREADS": target.threads, "ALIKE": alike, "INDEX": index}
    scalars = (
        np.int64(joined.pitch),
        np.uint64(joined.rows),
        np.uint64(columns),
        np.uint64(first.width // VECTOR),
        np.int64(first.pitch),
    )
    numbers = tuple(piece.piece for piece in pieces)
    table = b"" if alike else pack_words(geometry)
    return Launch(
        "direct.cl",
        "direct",
        defines,
        groups,
        target.threads,
        numbers,
        table,
        first.column,
        scalars,
    )


def _in_batches(
    pieces: Sequence[Piece], plan_batch: Callable[[Sequence[Piece]], Launch], target: Target
) -> list[Launch]:
    """As few launches as the kernel's parameter space allows, each told its table's size."""
    batches = ceil_div(len(pieces), BUFFER_COUNTS[-1] if target.buffers else _MAX_PIECES)
    if batches == 1:
        launch = plan_batch(pieces)
        sizes = [size for size in TABLE_SIZES if size <= target.table_words]
        if not sizes or launch.words <= sizes[-1]:
            launch.defines["TABLE_WORDS"] = _smallest(sizes, launch.words) if sizes else 0
            launch.defines["BUFFERS"] = target.buffers and _smallest(BUFFER_COUNTS, len(pieces))
            launch.defines["SPLIT"] = target.split
            return [launch]
        batches = ceil_div(launch.words, sizes[-1])
    size = ceil_div(len(pieces), batches)
    return [
        launch
        for first in range(0, len(pieces), size)
        for launch in _in_batches(pieces[first : first + size], plan_batch, target)
    ]


def _smallest(sizes: Sequence[int], needed: int) -> int:
    return next(size for size in sizes if size >= needed)
