"""Race an operator's own candidates on twins of a call's arrays, with random values."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernellab.devices.ahead import compile_ahead
from kernellab.devices.base import Device
from kernellab.devices.steps import Step, recorded_by
from kernellab.devices.view import View
from kernellab.measure.answer import Answer, WrongResult
from kernellab.measure.closeness import Tolerance, epsilon_of
from kernellab.measure.rounds import Entry
from kernellab.measure.search import Search
from kernellab.measure.timer import timer_of
from kernellab.measure.tools import which_differ
from kernellab.measure.tuning_record import STARTED, Record, Trial
from kernellab.measure.twins import Twins
from kernellab.results.estimates import CALL, DEVICE

Launch = Callable[[Sequence[View], Sequence[View]], None]
"""Takes the operands and the results."""
_POISON = 0x5A  # No NaN, which could pass for an answer.
_SECONDS = 10.0
"""After which no more candidates are tried."""
_GLANCE = 1024


def fastest(
    device: Device,
    record: Record,
    candidates: Mapping[str, Launch],
    reference: Launch,
    layouts: tuple[Sequence[View], Sequence[View]],
    tolerance: Tolerance | None,
) -> str:
    """The first candidate, unless another gives the reference's answer and is clearly faster.

    With no tolerance, the answer must have the same bits.
    """
    bench = _Bench(device, layouts, reference, tolerance)
    if device.compiles_in_parallel and not record.trials:
        # This also runs them. If one ends the process, the next search finds out which.
        record.trials[next(iter(candidates))] = Trial(STARTED, starts=0)
        record.save()
        compile_ahead(device, (functools.partial(bench.run, each) for each in candidates.values()))
    builders = {name: functools.partial(bench.checked, name, it) for name, it in candidates.items()}
    return Search(device, record, lambda: None, favours_first=True).best_of(builders, _SECONDS)


class _Steps:
    """A candidate's launches, so that it is timed without its planning."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._steps: list[Step] = []

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def temporary(self, nbytes: int) -> tuple[Any, int, int]:
        return *self._device.allocate(nbytes), 0

    def again(self) -> None:
        for step in self._steps:
            self._device.perform(step)


class _Bench:
    def __init__(
        self,
        device: Device,
        layouts: tuple[Sequence[View], Sequence[View]],
        reference: Launch,
        tolerance: Tolerance | None,
    ) -> None:
        self._device, self._tolerance = device, tolerance
        self._operands, self._results = (Twins(device, each) for each in layouts)
        self._expected = Twins(device, layouts[1])
        for is_positive in (False, True):  # Signs test more, but logarithms and roots refuse them.
            self._operands.randomise(is_positive)
            self._expected.fill(_POISON)
            reference(self._operands.views, self._expected.views)
            if all(map(self._starts_finite, self._expected.views)):
                break

    def run(self, launch: Launch) -> None:
        launch(self._operands.views, self._results.views)

    def checked(self, name: str, launch: Launch) -> Entry:
        self._results.fill(_POISON)
        with recorded_by(steps := _Steps(self._device)):
            self.run(launch)
        self._require_the_answer()
        metrics = [CALL] if timer_of(self._device).clock_fault else [CALL, DEVICE]
        return Entry(name, steps.again, metrics)

    def _require_the_answer(self) -> None:
        device, got, wanted = self._device, self._results, self._expected
        if not any(which_differ(device, [*zip(got.rooms, wanted.rooms, strict=True)])):
            return
        if self._tolerance is None:
            raise WrongResult("its result does not have the default's bits")
        if any(which_differ(device, [*zip(got.margins, wanted.margins, strict=True)])):
            raise WrongResult("it wrote outside its result")
        if doubts := self._answer.require([*map(device.array, got.views)], _POISON).doubts:
            raise WrongResult("; ".join(doubts))

    @functools.cached_property
    def _answer(self) -> Answer:
        views = enumerate(self._expected.views)
        parts = {f"result {at}": self._device.array(view) for at, view in views}
        return Answer(self._device, parts, self._tolerance or Tolerance(0, 0), None)

    def _starts_finite(self, view: View) -> bool:
        if not (view.nbytes and epsilon_of(view.dtype)):
            return True
        span, size = view.span(), view.dtype.itemsize
        start = View(*span[:2], (min(span.nbytes // size, _GLANCE),), (size,), view.dtype)
        return bool(np.isfinite(self._device.get(start)).all())
