"""`kl.concat` and `kl.split`."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernellab.devices.base import Device
from kernellab.devices.operands import Site, is_array, to_numpy
from kernellab.devices.view import Shape, View, dense_strides, shared_order
from kernellab.kernels.concat.run import move, target_of
from kernellab.kernels.output import Output


def concat(arrays: Iterable[Any], axis: int | None = 0, *, out: Any = None) -> Any:
    """Join arrays of one element type along an axis, as `numpy.concatenate` does.

    The result is the operands' kind of array, in their memory order if they share one.
    """
    if getattr(arrays, "shape", None) == ():
        raise TypeError("arrays must be a sequence of arrays, not a zero-dimensional array")
    # A set has no order, and a dict would give its keys.
    if isinstance(arrays, Set | Mapping) or not (hasattr(arrays, "__iter__") or is_array(arrays)):
        raise TypeError(f"arrays must be a sequence of arrays, not {type(arrays).__name__}")
    operands = list(arrays)
    count = len(operands)
    if not count:
        raise ValueError("arrays is empty: concat needs at least one array")
    if out is not None:
        operands.append(out)

    with Site(operands, lambda at: f"arrays[{at}]" if at < count else "out") as site:
        device, pieces = site.device, site.views(count)
        if axis is None:
            pieces, axis = [_flattened(device, piece) for piece in pieces], 0
        axis = _checked_axis(axis, pieces[0], "arrays[0]")
        dtype = pieces[0].dtype
        shape, order = _joined_layout(tuple([piece[2:] for piece in pieces]), axis)
        output = Output(site, out, shape, dtype, order, lambda at: not device.overlaps(at, pieces))
        _join(device, pieces, output.view, axis)
        return output.finish()


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Split an array as `numpy.split` does, but into C-contiguous copies."""
    with Site([x], lambda _: "x") as site:
        (joined,) = site.views(1)
        axis = _checked_axis(axis, joined, "x")
        before, after = joined.shape[:axis], joined.shape[axis + 1 :]
        ranges = _ranges(indices_or_sections, joined.shape[axis])
        pieces = [site.empty((*before, len(each), *after), joined.dtype) for each in ranges]

        # Indices that step back make pieces overlap, so a new move starts there.
        first = 0
        for end in range(1, len(ranges) + 1):
            if end == len(ranges) or ranges[end].start != ranges[end - 1].stop:
                start, stop = ranges[first].start, ranges[end - 1].stop
                stretch = joined._replace(
                    offset=joined.offset + start * joined.strides[axis],
                    shape=(*before, stop - start, *after),
                )
                move(site.device, pieces[first:end], stretch, axis, target_of(site.device, True))
                first = end
        return [site.result(piece) for piece in pieces]


def _join(device: Device, pieces: Sequence[View], joined: View, axis: int) -> None:
    move(device, pieces, joined, axis, target_of(device, False))


def _checked_axis(axis: Any, view: View, name: str) -> int:
    if not view.shape:
        raise ValueError(f"{name} is zero-dimensional, so it has no axis to work along")
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    return int(normalize_axis_index(int(axis), len(view.shape)))


@functools.lru_cache(maxsize=256)
def _joined_layout(pieces: tuple[Any, ...], axis: int) -> tuple[Shape, Shape | None]:
    """The result's shape and memory order, from each piece's shape, strides and type."""
    first, _, first_dtype = pieces[0]
    before, after, length = first[:axis], first[axis + 1 :], 0
    for number, (shape, _, dtype) in enumerate(pieces):
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise ValueError(
                f"arrays[{number}] has shape {shape} and arrays[0] has {first}, "
                f"but they may differ only along axis {axis}"
            )
        if dtype != first_dtype:
            raise TypeError(
                f"arrays[{number}] has type {dtype} and arrays[0] has {first_dtype}; "
                "convert them to one type first"
            )
        length += shape[axis]
    return (*before, length, *after), shared_order({piece[:2] for piece in pieces})


def _flattened(device: Device, view: View) -> View:
    itemsize = view.dtype.itemsize
    if view.strides != dense_strides(view.shape, itemsize):
        dense = device.empty(view.shape, view.dtype)
        _join(device, [view], dense, 0)
        view = dense
    return view._replace(shape=(math.prod(view.shape),), strides=(itemsize,))


def _ranges(indices_or_sections: Any, length: int) -> list[range]:
    """Each piece's positions along the axis. An empty one stops where it starts."""
    cuts = indices_or_sections
    if is_array(cuts):
        cuts = to_numpy(cuts).tolist()
    if isinstance(cuts, float | np.floating) and cuts.is_integer():
        cuts = int(cuts)
    if isinstance(cuts, Integral):
        sections = int(cuts)
        if sections <= 0 or length % sections:
            raise ValueError(
                f"indices_or_sections is {sections}, but an axis of {length} does not split "
                "into that many equal sections"
            )
        cuts = [section * length // sections for section in range(1, sections)]
    try:
        cuts = list(cuts)
        ranges = [range(length)[a:b] for a, b in zip([0, *cuts], [*cuts, length], strict=True)]
    except TypeError:
        raise TypeError(
            f"indices_or_sections must be an integer or a sequence of them, not {cuts!r}"
        ) from None
    return [each or range(each.start, each.start) for each in ranges]
