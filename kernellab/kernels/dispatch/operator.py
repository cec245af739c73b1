"""The dispatcher. A warm call is a fingerprint, a lookup, an allocation and the launches."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from kernellab.arrays import kinds
from kernellab.arrays.kinds import NUMPY, is_tracing, library_of
from kernellab.arrays.library import Library
from kernellab.arrays.tape import Recorded
from kernellab.devices.base import Device
from kernellab.devices.edits import bundled_files
from kernellab.devices.group_limit import planned_again_if_refused
from kernellab.devices.steps import recorded_by
from kernellab.devices.view import View, dense_strides
from kernellab.kernels.copy import copy
from kernellab.kernels.dispatch import overlap, staging, tunable
from kernellab.kernels.dispatch.prepared import Recording
from kernellab.kernels.dispatch.recognise import Recogniser, recogniser
from kernellab.kernels.dispatch.work import Work, check_out
from kernellab.measure.tuning import carried, is_tuning

MOST_PREPARED = 4096
_prepared: dict[Hashable, Any] = {}
_kinds: dict[tuple[type, ...], tuple[Library, list[int]]] = {}
_changing = threading.Lock()
_MOST_RECOGNISED = 256
"""Arrays in a call. Beyond that, compiling a recogniser takes longer than it is likely to save."""


@dataclass(slots=True, eq=False)
class _Entry:
    call: Callable[..., Any]
    """The prepared call. With outs it tells how they overlap, and that completes the key."""
    table: dict[Hashable, Any]
    key: tuple[Any, ...]
    places_of: Recogniser | None = None
    """Made when the call first comes again."""
    follower: "_Entry | None" = None
    """The operator's next call, the last time. A loop or a model repeats its order."""


def forget() -> None:
    """Have every call prepared anew. One that is being prepared now is not kept either."""
    global _prepared
    _prepared = {}


bundled_files.listeners.append(forget)
tunable.listeners.append(forget)


def _keep(table: dict[Any, Any], key: Hashable, value: Any) -> None:
    with _changing:
        if len(table) >= MOST_PREPARED and key not in table:
            oldest = table.pop(next(iter(table)))
            if isinstance(oldest, _Entry):
                oldest.follower, oldest.table = None, {}
        table[key] = value


class Operator:
    """Its `call` takes the operands, the outs if there are any, and hashable options.

    Args:
        name: Its own, among all operators.
        plan: Gets the device, the operands as Views, and the options. It checks them, and
            launches nothing. Options that compare equal, as 1 and True do, must mean the same.
        name_of: Gets an operand's position, their count and the options, and names it for errors.
        numbers: The classes of operands that stay scalars, and reach `plan` as they are.
        gradient: Its gradient rule, if it has one. arrays/tape.py says what that is.
    """

    def __init__(
        self,
        name: str,
        plan: Callable[..., Work],
        name_of: Callable[..., str],
        numbers: frozenset[type] = frozenset(),
        gradient: Callable[..., Recorded] | None = None,
    ) -> None:
        self.name, self.plan, self._name_of, self._numbers = name, plan, name_of, numbers
        self.gradient = gradient
        self._last = _Entry(int, {}, ())
        kinds.operators[name] = self

    def call(
        self, values: Sequence[Any], outs: Sequence[Any], options: Any, may_trace: bool = True
    ) -> Any:
        if may_trace and is_tracing():
            return kinds.traced_call(self, values, outs, options)
        everything = (*values, *outs) if outs else values
        if monotonic() > bundled_files.next_look:
            bundled_files.look()
        entry: Any = self._last.follower
        if not (
            entry
            and entry.table is _prepared
            and entry.key[2] is is_tuning()
            and (places := entry.places_of(everything, options, len(outs)))
        ):
            classes = (*map(type, everything),)
            library, arrays_at = _kinds.get(classes) or _kinds_of(classes, everything)
            are_all = len(arrays_at) == len(classes)
            fingerprint, places = library.read(
                everything if are_all else [everything[at] for at in arrays_at]
            )
            key = self.name, options, is_tuning(), len(outs), classes, fingerprint
            if not (entry := _prepared.get(key)):
                return self._cold(key, values, outs, may_trace)
            if len(classes) <= _MOST_RECOGNISED:
                if not entry.places_of:
                    entry.places_of = recogniser(library, everything, arrays_at, options, len(outs))
                self._last.follower = entry
        self._last = entry
        if not outs:
            return entry.call(values, outs, places)
        if not (prepared := _prepared.get((entry, entry.call(places)))):
            return self._cold(entry.key, values, outs, may_trace)
        returned = prepared(values, outs, places)
        _note_written(outs)
        return returned

    def arrays_of(self, values: Sequence[Any], outs: Sequence[Any], options: Any) -> staging.Arrays:
        def name_of(at: int) -> str:
            return self._name_of(at, len(values), *options) if at < len(values) else "out"

        found = {at: value for at, value in enumerate(values) if type(value) not in self._numbers}
        found |= {at: out for at, out in enumerate(outs, len(values)) if out is not None}
        for at, value in found.items():
            if self._numbers and at < len(values) and isinstance(value, np.matrix):
                raise TypeError(f"{name_of(at)} is a numpy.matrix, whose * is not elementwise")
        return staging.Arrays(found, len(values), name_of)

    def loses_gradients(self, outs: Sequence[Any]) -> str:
        """Why, as the middle of a sentence. Empty if it does not."""
        if self.gradient is None:
            return f"but {self.name} has no gradient rule"
        return "but a call with out= records none" if any(o is not None for o in outs) else ""

    def _tuned_gradient(self, *call: Any) -> Recorded:
        """On a GPU, autograd goes back on a thread of its own."""
        assert self.gradient
        recorded = self.gradient(*call)
        return recorded._replace(backward=carried(recorded.backward))

    @planned_again_if_refused
    def _cold(
        self, key: tuple[Any, ...], values: Sequence[Any], outs: Sequence[Any], may_trace: bool
    ) -> Any:
        table, options, count = _prepared, key[1], len(values)
        if may_trace and kinds.is_exporting():
            return kinds.traced_call(self, values, outs, options)
        arrays = self.arrays_of(values, outs, options)
        if needy := arrays.needing_gradients():
            if reason := self.loses_gradients(outs):
                raise kinds.lost_gradient(arrays.name_of(needy[0]), reason)
            library, (values, signature) = arrays.home()[0], arrays.kept_for_later(values)
            rule = self._tuned_gradient if is_tuning() else self.gradient
            recorded = library.recorder(rule, values, signature, options)
            if key[-1] is not None and NUMPY not in map(library_of, arrays.by_position.values()):
                _keep(table, key, _Entry(recorded, table, key))
            return recorded(values)
        if not arrays.are_on_a_device():

            def run_on(staged: dict[int, Any]) -> Any:
                both = [staged.get(at, each) for at, each in enumerate((*values, *outs))]
                return self.call(both[:count], both[count:], options, False)

            returned = arrays.staged(run_on, outs)
            bundled_files.look_soon()
            return returned

        library, device = arrays.home()
        recording = Recording(device, library)
        with device.on_stream(library.stream(device)()), recorded_by(recording):
            views = {at: recording.given(view) for at, view in arrays.views(device).items()}
            work = self.plan(device, [views.get(at, v) for at, v in enumerate(values)], *options)
            _launch(device, recording, work, views, count, len(outs))
        prepared = recording.prepared(work, outs)
        if key[-1] is not None and outs:
            listed = [*views.values()]
            reader = overlap.overlap_reader(device, listed, sum(at < count for at in views))
            entry = table.get(key) or _Entry(reader, table, key)
            _keep(table, key, entry)
            _keep(table, (entry, reader([device.place(*view[:2]) for view in listed])), prepared)
        elif key[-1] is not None:
            _keep(table, key, _Entry(prepared, table, key))
        _note_written(outs)
        bundled_files.look_soon()
        answer = recording.answer(work, outs)
        return (
            answer if views else staging.each_of(lambda _, result: kinds.to_numpy(result), answer)
        )


def _launch(
    device: Device, recording: Recording, work: Work, views: dict[int, View], count: int, outs: int
) -> None:
    """Into new arrays and the outs, or into temporaries where an out cannot be written directly."""
    shapes = work.shapes([views[at].shape if at in views else () for at in range(count)])
    if outs and outs != len(shapes):
        raise ValueError(f"out has {outs} arrays, but the function returns {len(shapes)}")
    given = {at - count: view for at, view in views.items() if at >= count}
    targets = {}
    for place, (shape, (dtype, order)) in enumerate(zip(shapes, work.results, strict=True)):
        if place in given:
            check_out(given[place], shape, dtype)
        else:
            strides = dense_strides(shape, dtype.itemsize, order)
            targets[place] = recording.result(View(None, 0, shape, strides, dtype))
    overlap.refuse_overlapping(device, given)
    in_use = [view for at, view in views.items() if at < count]
    for place, out in given.items():
        is_direct = overlap.may_write(device, out, in_use, work.works_in_place)
        targets[place] = out if is_direct else device.empty(out.shape, *work.results[place])
        in_use += [] if work.works_in_place else [out]
    work.launch(*(targets[place] for place in range(len(shapes))))
    for place, out in given.items():
        if targets[place] is not out and out.nbytes:
            copy(device, targets[place], out)


def _note_written(outs: Sequence[Any]) -> None:
    for out in outs:
        library_of(out).note_written(out)


def _kinds_of(classes: tuple[type, ...], values: Sequence[Any]) -> tuple[Library, list[int]]:
    """The arrays' one library and their positions. NumPy, with no fingerprint, for a mixture."""
    places = [at for at, value in enumerate(values) if not (value is None or np.isscalar(value))]
    libraries = {library_of(values[at]) for at in places}
    found = libraries.pop() if len(libraries) == 1 else NUMPY, places
    _keep(_kinds, classes, found)
    return found
