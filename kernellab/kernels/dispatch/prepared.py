"""Record a call's allocations and launches as it first runs, and make a prepared call of them.

Each array of the call has a slot: first the caller's, then the results, then the temporaries.
Numbers have the slots from the end backwards.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernellab.arrays.library import Library, Maker
from kernellab.devices.base import Device
from kernellab.devices.steps import Number, Place, Run, Step
from kernellab.devices.view import View
from kernellab.kernels.dispatch.work import Work

Prepared = Callable[[Sequence[Any], Sequence[Any], list[Place]], Any]
"""Takes the arguments, the outs, and the places of the arrays among them."""
_LINE, _MOST_SHARED_BYTES = 512, 1 << 20


class _Launch(NamedTuple):
    run: Run
    slots: list[int]
    shifts: list[int]
    """Bytes from the start of each slot's array."""


class Recording:
    def __init__(self, device: Device, library: Library) -> None:
        self._device, self._library = device, library
        self._starts: list[int] = []
        self._results: list[Maker] = []
        self._temporaries: dict[int, int] = {}
        self._launches: list[_Launch] = []
        self._logged: list[tuple[Any, int]] = []
        self.made: list[Any] = []

    def given(self, view: View) -> View:
        self._starts.append(view.offset)
        return view._replace(slot=len(self._starts) - 1)

    def result(self, like: View) -> View:
        self._results.append(maker := self._library.maker(self._device, like))
        self.made.append(made := maker.make())
        memory, offset = self._room(maker, made)
        return self.given(like._replace(memory=memory, offset=offset))

    def temporary(self, nbytes: int) -> tuple[Any, int, int]:
        slot = len(self._starts)
        self._temporaries[slot], maker = nbytes, self._library.scratch(self._device, nbytes)
        memory, offset = self._room(maker, maker.make())
        self._starts.append(offset)
        return memory, offset, slot

    def _room(self, maker: Maker, made: Any) -> tuple[Any, int]:
        place = maker.place(made)
        return (made, place) if self._device.info.flat_addresses else place

    def add(self, step: Step) -> None:
        slots, shifts = [], []
        for each in step.inputs:
            if each.slot is None:
                raise RuntimeError(f"{step.logged[0].name} uses an array from outside its call")
            is_number = isinstance(each, Number)
            slots.append(~each.slot if is_number else each.slot)
            shifts.append(0 if isinstance(each, Number) else each.offset - self._starts[each.slot])
        self._launches.append(_Launch(step.run, slots, shifts))
        self._logged.append(step.logged)

    def finisher(self, work: Work) -> Callable[[list[Any], Sequence[Any]], Any]:
        """Gives the caller's answer, from the new results and the outs."""
        makers, form = self._results, work.form

        def finish(made: list[Any], outs: Sequence[Any]) -> Any:
            arrays = [m.finish(a) if m.finish else a for m, a in zip(makers, made, strict=True)]
            if outs:
                new = iter(arrays)
                arrays = [next(new) if out is None else out for out in outs]
            return form(arrays) if form else arrays[0]

        return finish

    def prepared(self, work: Work) -> Prepared:
        device, logged, numbers = self._device, self._logged, work.numbers
        is_current, stream_of = device.is_current, self._library.stream(device)
        makers, finish = self._results, self.finisher(work)
        is_bare = not work.form and not any(maker.finish for maker in makers)
        room, workspace = [None] * len(self._temporaries), self._workspace()
        launches = [(launch.run, self._picker(launch)) for launch in self._launches]
        if self._temporaries and not workspace:
            launches = [(self._with_temporaries(launches), list)]

        def call(values: Sequence[Any], outs: Sequence[Any], places: list[Place]) -> Any:
            if not is_current():
                with device.activate():
                    return call(values, outs, places)
            made = []
            for make, place, _ in makers:
                made.append(array := make())
                places.append(place(array))
            if workspace:
                places.append(workspace.place(_alive := workspace.make()))
            places += room
            if numbers:
                places += reversed(numbers(values))
            if device.launch_log is not None:
                device.launch_log += logged
            stream = stream_of()
            for run, pick in launches:
                run(stream, pick(places))
            return (made or outs)[0] if is_bare else finish(made, outs)

        return call

    def _picker(self, launch: _Launch) -> Callable[[list[Place]], Sequence[Any]]:
        slots, shifts = launch.slots, launch.shifts
        if not any(shifts) and len(slots) > 1:
            return operator.itemgetter(*slots)
        pairs = [*zip(slots, shifts, strict=True)]
        if self._device.info.flat_addresses:
            return lambda at: [at[slot] + by if by else at[slot] for slot, by in pairs]
        return lambda at: [(at[s][0], at[s][1] + by) if by else at[s] for s, by in pairs]

    def _workspace(self) -> Maker | None:
        """Small temporaries share one allocation, in the first one's slot, to save host time."""
        sizes = [-(-nbytes // _LINE) * _LINE for nbytes in self._temporaries.values()]
        if not 0 < sum(sizes) <= _MOST_SHARED_BYTES:
            return None
        starts = dict(zip(self._temporaries, itertools.accumulate(sizes, initial=0), strict=False))
        for _, slots, shifts in self._launches:
            for at, slot in enumerate(slots):
                if slot in starts:
                    slots[at], shifts[at] = min(starts), shifts[at] + starts[slot]
        return self._library.scratch(self._device, sum(sizes))

    def _with_temporaries(self, launches: list[tuple[Run, Any]]) -> Run:
        """Each lives from the first launch that uses it to the last."""
        first, last = dict[int, int](), dict[int, int]()
        for number, launch in enumerate(self._launches):
            for slot in self._temporaries.keys() & launch.slots:
                first.setdefault(slot, number)
                last[slot] = number
        born: list[list[tuple[int, Maker]]] = [[] for _ in launches]
        spent: list[list[int]] = [[] for _ in launches]
        for slot in first:
            born[first[slot]].append(
                (slot, self._library.scratch(self._device, self._temporaries[slot]))
            )
            spent[last[slot]].append(slot)
        turns = [*zip(born, launches, spent, strict=True)]

        def run_all(stream: int, places: Any) -> None:
            alive = {}
            for new, (run, pick), old in turns:
                for slot, (make, place, _) in new:
                    alive[slot] = make()
                    places[slot] = place(alive[slot])
                run(stream, pick(places))
                for slot in old:
                    alive[slot] = places[slot] = None

        return run_all
