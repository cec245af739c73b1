"""Plan the pieces that are not rows of contiguous bytes. strided.cl reads the result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape
from kernellab.kernels.concat.problem import (
    Launch,
    Layout,
    Target,
    index_type,
    pack_words,
    widest_unit,
)

_GATHER_ITEMS = 4
_SHORTEST_TRANSPOSED_SIDE = 8


class Placed(NamedTuple):
    piece: int
    joined_offset: int
    misalignment: int


class _Axis(NamedTuple):
    length: int
    source_stride: int
    target_stride: int


def plan(
    shape: Shape,
    strides: Shape,
    joined: Layout,
    itemsize: int,
    target: Target,
    pieces: Sequence[Placed],
) -> Launch:
    """One launch for pieces that all have this shape and these strides."""
    sides = (joined.strides, strides) if target.split else (strides, joined.strides)
    run, *axes = _merged(itemsize, [_Axis(*axis) for axis in zip(shape, *sides, strict=True)])
    starts = [joined.misalignment, *(number for piece in pieces for number in piece[1:])]
    unit = widest_unit([run.length, *starts, *(stride for axis in axes for stride in axis[1:])])
    if run.length > unit or not axes:
        axes.insert(0, _Axis(run.length // unit, unit, unit))

    units = math.prod(axis.length for axis in axes)
    setting, items = target.setting, target.setting.items or _GATHER_ITEMS
    defines: dict[str, int | str] = {"THREADS": target.threads, "UNIT": unit, "RANK": len(axes)}
    defines |= {"ITEMS": items, "INDEX": index_type(units + target.threads * items)}
    source_fastest = min(axes, key=lambda axis: abs(axis.source_stride) or math.inf)
    is_long = min(source_fastest.length, axes[0].length) >= _SHORTEST_TRANSPOSED_SIDE
    turns = setting.kernel == "transpose" or (setting.kernel != "gather" and is_long)
    if source_fastest is not axes[0] and axes[0].source_stride and turns:
        axes = [axes[0], source_fastest, *(a for a in axes[1:] if a is not source_fastest)]
        pack = _pack(axes, unit, starts)
        axes[:2] = (_Axis(n // pack, one * pack, other * pack) for n, one, other in axes[:2])
        side = 64 if unit <= 4 and pack == 1 and target.threads >= 64 else 32
        side = min(side, setting.tile or side)
        defines["ITEMS"] = _GATHER_ITEMS  # Only `gather` has a use for it.
        defines |= {"SIDE": side, "PACK": pack, "UNIT": unit * pack}
        squares = ceil_div(axes[0].length, side) * ceil_div(axes[1].length, side)
        piece_groups = squares * math.prod(axis.length for axis in axes[2:])
        kernel, sizes = "transpose", []
    else:
        piece_groups = ceil_div(units, target.threads * items)
        kernel, sizes = "gather", [np.uint64(units)]

    geometry = [piece.joined_offset for piece in pieces] + [word for axis in axes for word in axis]
    return Launch(
        "strided.cl",
        kernel,
        defines,
        piece_groups * len(pieces),
        target.threads,
        tuple(piece.piece for piece in pieces),
        pack_words(geometry),
        0,
        (np.uint32(piece_groups), *sizes),
    )


def _pack(axes: list[_Axis], unit: int, starts: list[int]) -> int:
    """How many units a transposition can move as one 4-byte word on both sides."""
    first, second, *others = axes
    if unit >= 4 or not first.target_stride == second.source_stride == unit:
        return 1
    sizes = [first.length * unit, second.length * unit, first.source_stride, second.target_stride]
    sizes += (stride for axis in others for stride in axis[1:])
    return 4 // unit if widest_unit([*sizes, *starts]) >= 4 else 1


def _merged(itemsize: int, axes: list[_Axis]) -> list[_Axis]:
    """The axes in the target's order, fastest first, after a run of contiguous bytes."""
    merged = [_Axis(itemsize, 1, 1)]
    for axis in sorted(axes, key=lambda axis: abs(axis.target_stride)):
        length, source_stride, target_stride = merged[-1]
        if axis[1:] == (length * source_stride, length * target_stride):
            merged[-1] = merged[-1]._replace(length=length * axis.length)
        elif axis.length > 1:
            merged.append(axis)
    return merged
