"""`kl.concat`, `kl.split`, `kl.stack` and `kl.unstack`."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernellab.arrays.kinds import is_array, to_numpy
from kernellab.arrays.tape import Recorded, Tape
from kernellab.devices.base import Device
from kernellab.devices.view import Shape, View, shared_order
from kernellab.kernels.concat.choice import move_fastest
from kernellab.kernels.copy import contiguous
from kernellab.kernels.dispatch.operator import Operator
from kernellab.kernels.dispatch.work import Result, Work


def concat(arrays: Iterable[Any], axis: int | None = 0, *, out: Any = None) -> Any:
    """Join arrays of one element type along an axis, as `numpy.concatenate` does.

    The result is the operands' kind of array, in their memory order if they share one.
    """
    axis = axis if axis is None or type(axis) is int else _whole(axis)
    return _CONCAT.call(_listed(arrays), () if out is None else (out,), (axis,))


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Split an array as `numpy.split` does, but into C-contiguous copies."""
    pieces: list[Any] = _SPLIT.call((x,), (), (_cuts(indices_or_sections), _whole(axis)))
    return pieces


def stack(arrays: Iterable[Any], axis: int = 0, *, out: Any = None) -> Any:
    """Join arrays of one shape and type along a new axis, as `numpy.stack` does."""
    return _STACK.call(_listed(arrays), () if out is None else (out,), (_whole(axis),))


def unstack(x: Any, axis: int = 0) -> tuple[Any, ...]:
    """The slices along an axis, as `numpy.unstack` gives them, but as C-contiguous copies."""
    slices: tuple[Any, ...] = _UNSTACK.call((x,), (), (_whole(axis),))
    return slices


def _plan_concat(device: Device, pieces: Sequence[View], axis: int | None) -> Work:
    if axis is None:
        flat = _plan_concat(device, [_flat(piece) for piece in pieces], 0)

        def launch(joined: View) -> None:
            dense = [_flat(contiguous(device, piece)) for piece in pieces]
            _plan_concat(device, dense, 0).launch(joined)

        return Work(lambda shapes: [(sum(map(math.prod, shapes)),)], flat.results, launch)
    first, at = pieces[0], _checked_axis(axis, pieces[0], "arrays[0]")
    for number, (_, _, shape, _, dtype, _) in enumerate(pieces):
        if len(shape) != len(first.shape) or _with(shape, at) != _with(first.shape, at):
            raise ValueError(
                f"arrays[{number}] has shape {shape} and arrays[0] has {first.shape}, "
                f"but they may differ only along axis {at}"
            )
        if dtype != first.dtype:
            raise TypeError(
                f"arrays[{number}] has type {dtype} and arrays[0] has {first.dtype}; "
                "convert them to one type first"
            )
    return Work(
        lambda shapes: [_with(shapes[0], at, sum(shape[at] for shape in shapes))],
        [Result(first.dtype, shared_order({piece[2:4] for piece in pieces}))],
        lambda joined: move_fastest(device, pieces, joined, at, splits=False),
    )


def _plan_split(device: Device, operands: Sequence[View], cuts: Any, axis: int) -> Work:
    (joined,) = operands
    axis = _checked_axis(axis, joined, "x")
    ranges = _ranges(cuts, joined.shape[axis])

    def shapes(given: Sequence[Shape]) -> list[Shape]:
        if isinstance(cuts, int):
            return [_with(given[0], axis, given[0][axis] // cuts)] * cuts
        length = operator.index(given[0][axis])
        return [_with(given[0], axis, len(each)) for each in _ranges(cuts, length)]

    def launch(*pieces: View) -> None:
        first = 0  # Indices that step back make pieces overlap, so a new move starts there.
        for end in range(1, len(ranges) + 1):
            if end == len(ranges) or ranges[end].start != ranges[end - 1].stop:
                start, stop = ranges[first].start, ranges[end - 1].stop
                stretch = joined._replace(
                    offset=joined.offset + start * joined.strides[axis],
                    shape=_with(joined.shape, axis, stop - start),
                )
                move_fastest(device, pieces[first:end], stretch, axis, splits=True)
                first = end

    return Work(shapes, [Result(joined.dtype)] * len(ranges), launch, list)


def _plan_stack(device: Device, pieces: Sequence[View], axis: int) -> Work:
    for number, piece in enumerate(pieces):
        if piece.shape != pieces[0].shape:
            raise ValueError(f"arrays[{number}] has shape {piece.shape}, not {pieces[0].shape}")
    axis = int(normalize_axis_index(axis, len(pieces[0].shape) + 1))
    return _plan_concat(device, [_with_new_axis(piece, axis) for piece in pieces], axis)._replace(
        shapes=lambda shapes: [(*shapes[0][:axis], len(shapes), *shapes[0][axis:])]
    )


def _plan_unstack(device: Device, operands: Sequence[View], axis: int) -> Work:
    (joined,) = operands
    axis = _checked_axis(axis, joined, "x")

    def launch(*slices: View) -> None:
        pieces = [_with_new_axis(each, axis) for each in slices]
        move_fastest(device, pieces, joined, axis, splits=True)

    return Work(
        lambda shapes: [_with(shapes[0], axis)] * operator.index(shapes[0][axis]),
        [Result(joined.dtype)] * joined.shape[axis],
        launch,
        tuple,
    )


def _concat_gradient(tape: Tape, pieces: Sequence[Any], axis: int | None) -> Recorded:
    joined, shapes = tape.call(_CONCAT, pieces, (axis,)), [piece.shape for piece in pieces]
    lengths = (math.prod(shape) if axis is None else shape[axis] for shape in shapes)
    ends = [0, *itertools.accumulate(lengths)]

    def backward(cotangents: Sequence[Any]) -> list[Any]:
        views = {at: _along(cotangents[0], axis, slice(*ends[at : at + 2])) for at in tape.needed}
        return [view.reshape(shapes[at]) if axis is None else view for at, view in views.items()]

    return Recorded(joined, backward)


def _stack_gradient(tape: Tape, pieces: Sequence[Any], axis: int) -> Recorded:
    joined = tape.call(_STACK, pieces, (axis,))
    return Recorded(joined, lambda given: [_along(given[0], axis, at) for at in tape.needed])


def _split_gradient(tape: Tape, operands: Sequence[Any], cuts: Any, axis: int) -> Recorded:
    pieces, whole = tape.call(_SPLIT, operands, (cuts, axis)), operands[0].shape
    shapes = [piece.shape for piece in pieces]

    def backward(cotangents: Sequence[Any]) -> list[Any]:
        filled = _with_zeros(tape, cotangents, shapes)
        if sum(shape[axis] for shape in shapes) == whole[axis]:
            return [tape.call(_CONCAT, filled, (axis,))]
        total = tape.zeros(filled[0], whole)  # Indices that step back make pieces overlap.
        for g, each in zip(filled, _ranges(cuts, whole[axis]), strict=True):
            _along(total, axis, slice(each.start, each.stop))[...] += g
        return [total]

    return Recorded(pieces, backward)


def _unstack_gradient(tape: Tape, operands: Sequence[Any], axis: int) -> Recorded:
    slices = tape.call(_UNSTACK, operands, (axis,))
    shapes = [each.shape for each in slices]
    return Recorded(slices, lambda gs: [tape.call(_STACK, _with_zeros(tape, gs, shapes), (axis,))])


def _along(array: Any, axis: int | None, index: int | slice) -> Any:
    return array[*[slice(None)] * ((axis or 0) % array.ndim), index]


def _with_zeros(tape: Tape, cotangents: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
    like, pairs = next(g for g in cotangents if g is not None), zip(cotangents, shapes, strict=True)
    return [tape.zeros(like, shape) if g is None else g for g, shape in pairs]


_CONCAT = Operator(
    "concat", _plan_concat, lambda at, *_: f"arrays[{at}]", gradient=_concat_gradient
)
_STACK = Operator("stack", _plan_stack, lambda at, *_: f"arrays[{at}]", gradient=_stack_gradient)
_SPLIT = Operator("split", _plan_split, lambda *_: "x", gradient=_split_gradient)
_UNSTACK = Operator("unstack", _plan_unstack, lambda *_: "x", gradient=_unstack_gradient)


def _listed(arrays: Any) -> Sequence[Any]:
    if type(arrays) is not list and type(arrays) is not tuple:
        if getattr(arrays, "shape", None) == ():
            raise TypeError("arrays must be a sequence of arrays, not a zero-dimensional array")
        # A set has no order, and a dict would give its keys.
        is_iterable = hasattr(arrays, "__iter__") or is_array(arrays)
        if isinstance(arrays, Set | Mapping) or not is_iterable:
            raise TypeError(f"arrays must be a sequence of arrays, not {type(arrays).__name__}")
        arrays = list(arrays)
    if not arrays:
        raise ValueError("arrays is empty: at least one array is needed")
    return arrays  # type: ignore[no-any-return]


def _whole(axis: Any) -> int:
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    return int(axis)


def _checked_axis(axis: int, view: View, name: str) -> int:
    if not view.shape:
        raise ValueError(f"{name} is zero-dimensional, so it has no axis to work along")
    return int(normalize_axis_index(axis, len(view.shape)))


def _with(shape: Shape, axis: int, *length: int) -> Shape:
    """With this length in the axis's place, or without the axis."""
    return (*shape[:axis], *length, *shape[axis + 1 :])


def _with_new_axis(view: View, axis: int) -> View:
    shape, strides = view.shape, view.strides
    stride = strides[axis] * shape[axis] if axis < len(shape) else view.dtype.itemsize
    return view._replace(
        shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], stride, *strides[axis:])
    )


def _flat(view: View) -> View:
    return view._replace(shape=(math.prod(view.shape),), strides=(view.dtype.itemsize,))


def _cuts(cuts: Any) -> int | tuple[int | None, ...]:
    if not isinstance(cuts, (int, list, tuple)) and is_array(cuts):
        cuts = to_numpy(cuts).tolist()
    if isinstance(cuts, (int, Integral)) or (
        isinstance(cuts, (float, np.floating)) and cuts.is_integer()
    ):
        return int(cuts)
    try:
        return tuple([None if cut is None else operator.index(cut) for cut in cuts])
    except TypeError:
        raise TypeError(
            f"indices_or_sections must be an integer or a sequence of them, not {cuts!r}"
        ) from None


def _ranges(cuts: Any, length: int) -> list[range]:
    """Each piece's positions along the axis. An empty one stops where it starts."""
    if isinstance(sections := cuts, int):
        if sections <= 0 or length % sections:
            raise ValueError(
                f"indices_or_sections is {sections}, but an axis of {length} does not split "
                "into that many equal sections"
            )
        cuts = [section * length // sections for section in range(1, sections)]
    ranges = [range(length)[a:b] for a, b in zip([0, *cuts], [*cuts, length], strict=True)]
    return [each or range(each.start, each.start) for each in ranges]
