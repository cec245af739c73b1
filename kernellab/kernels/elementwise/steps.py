"""The kinds of step: each plans its launches for the views that it is given, and makes them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.source import Source
from kernellab.devices.steps import Number
from kernellab.devices.view import Shape, View, broadcast_strides, dense_strides, shared_order
from kernellab.kernels.dispatch.tunable import Tunable
from kernellab.kernels.elementwise import alternatives, generate, generate_rows
from kernellab.kernels.elementwise.graph import Graph
from kernellab.kernels.elementwise.grouping import PARTIAL_SUMS, Step
from kernellab.kernels.elementwise.passes import Passes
from kernellab.kernels.elementwise.plan import VECTOR, Operand, Plan, Style, plan
from kernellab.kernels.elementwise.row_walks import OnACpu, OnAGpu
from kernellab.kernels.elementwise.schedule import Schedule, schedule
from kernellab.kernels.elementwise.sharing import Needs, Target
from kernellab.kernels.elementwise.table import calls_built_in
from kernellab.measure.closeness import Tolerance
from kernellab.measure.tuning_record import Record

Scalars = dict[int, Number | np.generic]
"""By node: the kernels' scalar arguments."""

_LONG_GROUP = 100  # Operations. Beyond this, arithmetic binds, and lanes only slow the compiler.
_ADDING = ("sum", "mean", "var", PARTIAL_SUMS)


def target_of(device: Device, style: Style | None) -> Target:
    if style and style.target:
        return style.target
    info = device.info
    # OpenCL merges a team through local memory, and a kernel's own limit is often 256.
    most_threads = min(info.max_threads, 1024 if device.language == "CUDA" else 256)
    cluster = 8 if "wgmma" in info.instructions else 1
    return Target(info.compute_units, most_threads, cluster, info.is_cpu, info.threads_in_a_vector)


class Runner:
    """Runs a step. This one launches nothing, which suits a join: its pieces are in place."""

    def __init__(self, device: Device, graph: Graph, step: Step) -> None:
        self.device, self.graph, self.step = device, graph, step
        self.arrays: tuple[int, ...] = ()
        """The nodes whose views `order` and `run` take, the latter followed by the stores'."""

    def order(self, views: Sequence[View], store: int) -> Shape | None:
        return None

    def run(self, views: Sequence[View], scalars: Scalars) -> None:
        pass


class Fusion(Runner):
    def __init__(
        self,
        device: Device,
        graph: Graph,
        step: Step,
        literals: dict[int, Any],
        style: Style | None,
    ) -> None:
        super().__init__(device, graph, step)
        self.arrays = tuple(n for n in step.loads if not graph.nodes[n].is_on_host)
        constants = {n: literals[n] for n in step.loads if n in literals}
        numbers = tuple(n for n in step.loads if n not in constants and n not in self.arrays)
        self.group = generate.Group(graph, step, self.arrays, numbers, constants)
        self.shape = step.rows.shape if step.rows else graph.nodes[step.stores[0]].shape
        self.is_empty = not math.prod(self.shape)
        self._style = style

    def order(self, views: Sequence[View], store: int) -> Shape | None:
        rank = max(len(self.shape), len(self.graph.nodes[store].shape))
        shape = (*[1] * (rank - len(self.shape)), *self.shape)
        order = shared_order({(shape, broadcast_strides(v.shape, v.strides, rank)) for v in views})
        extra = rank - len(self.graph.nodes[store].shape)
        return order and tuple(axis - extra for axis in order if axis >= extra)

    def run(self, views: Sequence[View], scalars: Scalars) -> None:
        if not self.is_empty:
            numbers = [scalars[number] for number in self.group.numbers]
            self.launch(views, numbers, self._chosen(views, numbers))

    def described(self, views: Sequence[View]) -> tuple[str, str]:
        """Its schedule in words, and its source."""
        return self.described_as(views, self._chosen(views))

    def _chosen(self, views: Sequence[View], numbers: Sequence[Any] = ()) -> Style | None:
        return self._style or _Styles(self, views, numbers).winner()

    def styles(self, views: Sequence[View]) -> dict[str, Style]:
        """For a search, by name."""
        target = target_of(self.device, None)
        return alternatives.styles(self._usual(), lambda style: self._plan(views, style), target)

    def described_as(self, views: Sequence[View], style: Style | None) -> tuple[str, str]:
        return "", generate.kernel_text(self.group, self._plan(views, style).form)

    def launch(self, views: Sequence[View], numbers: Sequence[Any], style: Style | None) -> None:
        found = self._plan(views, style)
        source = self._source(generate.kernel_text(self.group, found.form))
        kernel = self.device.kept_kernel(source, generate.NAME, {})
        kernel.launch(
            found.groups, found.threads, *views, *numbers, *generate.geometry_arguments(found)
        )

    def _source(self, text: str) -> Source:
        return generate.source_of(text, not generate.may_contract(self.graph))

    def _usual(self) -> Style:
        info = self.device.info
        if not info.is_cpu:
            return Style(threads=min(256, info.max_threads))
        # Intel's compiler vectorises built-in functions only across a group's threads.
        calls = self._calls_built_ins(self.step.nodes)
        return Style(stretch_threads=info.threads_in_a_vector if calls else 1)

    def _plan(self, views: Sequence[View], style: Style | None) -> Plan:
        style = style or self._usual()
        style = style._replace(most_lanes=1) if len(self.step.nodes) > _LONG_GROUP else style
        return plan(self.shape, self._operands(views), style)

    def _calls_built_ins(self, numbers: Iterable[int]) -> bool:
        nodes = (self.graph.nodes[number] for number in numbers)
        return any(calls_built_in(n.operation, self.graph.is_exact, n.dtype) for n in nodes)

    def _operands(self, views: Sequence[View]) -> list[Operand]:
        operands = []
        for at, view in enumerate(views):
            size = view.dtype.itemsize
            strides = broadcast_strides(view.shape, view.strides, len(self.shape))
            steps = tuple(stride // size for stride in strides)
            operands.append(Operand(steps, size, view.offset % VECTOR, at >= len(self.arrays)))
        return operands


class Reduction(Fusion):
    def __init__(
        self,
        device: Device,
        graph: Graph,
        step: Step,
        literals: dict[int, Any],
        style: Style | None,
    ) -> None:
        super().__init__(device, graph, step, literals, style)
        self._target = target_of(device, style)
        self.passes = passes = Passes(self.group, self._target.is_cpu and device.info.has_float64)
        self._length = math.prod(self.shape[axis] for axis in step.rows.axes) if step.rows else 1
        sums = (math.prod(graph.nodes[n].shape) // self._length for n in passes.partial_sums)
        self._needs = Needs(
            len(passes.passes),
            tuple(map(passes.state_bytes, passes.reductions)),
            next(sums, 0),
            self._calls_built_ins(passes.varying.intersection(step.nodes)),
        )

    def order(self, views: Sequence[View], store: int) -> Shape | None:
        return None if store in self.passes.partial_sums else super().order(views, store)

    def styles(self, views: Sequence[View]) -> dict[str, Style]:
        found = alternatives.sharings(
            lambda target: self._schedule(views, Style(target=target)), self._needs, self._target
        )
        return {name: Style(sharing=sharing) for name, sharing in found.items()}

    def described_as(self, views: Sequence[View], style: Style | None) -> tuple[str, str]:
        found = self._schedule(views, style)
        return f"{found.described()}, in {_counted(self._needs.passes)}", self._text(found)

    def _text(self, found: Schedule) -> str:
        return (OnACpu if found.form.is_a_loop else OnAGpu)(self.passes, found.form).text()

    def reads(self, views: Sequence[View]) -> dict[int, int]:
        """How often each load that is read more than once is. A CPU's cache holds a short row."""
        form, uses = (
            self._schedule(views, self._chosen(views)).form,
            [n for each in self.passes.passes for n in each.arrays],
        )
        if form.is_held or (self._target.is_cpu and not form.is_split):
            return {}
        return {number: uses.count(number) for number in uses}

    def launch(self, views: Sequence[View], numbers: Sequence[Any], style: Style | None) -> None:
        found = self._schedule(views, style)
        source = self._source(self._text(found))
        states = math.prod(found.kept) * found.parts
        sizes = self._needs.state_bytes if found.form.is_split else ()
        saved = [self.device.empty((states * size,), np.uint8) for size in sizes]
        leader = views[found.form.peeled_for or 0]
        phase = leader.offset % VECTOR // leader.dtype.itemsize
        threads, teams = found.form.threads, self._needs.partial_rows
        for name, groups in generate_rows.launches(self.passes, found):
            kernel, busy = self.device.kept_kernel(source, name, {}), teams
            # A block that had to wait for a place would take its rows when all the others are done.
            if teams and (resident := kernel.resources(threads).resident_groups):
                busy = min(busy, resident * self._target.compute_units * threads // found.form.team)
            geometry = generate_rows.geometry_arguments(found, teams, busy, phase)
            kernel.launch(groups, threads, *views, *saved, *numbers, *geometry)

    def _schedule(self, views: Sequence[View], style: Style | None) -> Schedule:
        assert self.step.rows
        shape, axes = self.step.rows
        operands = self._operands(views)
        row = tuple(length if axis - len(shape) in axes else 1 for axis, length in enumerate(shape))
        places = broadcast_strides(row, dense_strides(row, 1), len(shape))
        for at, number in enumerate(self.step.stores, len(self.arrays)):
            if number in self.passes.partial_sums:  # Its rows are the teams', not the step's.
                aligned = math.gcd(VECTOR, self._length * operands[at].itemsize) % VECTOR
                operands[at] = operands[at]._replace(strides=places, misalignment=aligned)
        operands += [Operand(places, 0)] * self.passes.has_places
        target, sharing = (style.target, style.sharing) if style else (None, None)
        return schedule(shape, axes, operands, self._needs, target or self._target, sharing)


class _Styles(Tunable[Style]):
    """What `kl.tuning()` chooses among for one step. Its generated source stands for the step."""

    operator = "fuse"

    def __init__(self, step: Fusion, views: Sequence[View], numbers: Sequence[Any]) -> None:
        super().__init__(step.device, views[: len(step.arrays)], views[len(step.arrays) :])
        self._step, self._views, self._numbers = step, views, numbers

    def record(self) -> Record:
        step = self._step
        layouts = [(v.shape, v.strides, v.dtype.name, v.offset % VECTOR) for v in self._views]
        facts = step.described_as(self._views, None), step.graph.is_exact, step.step.rows
        return self.record_for(Path(__file__).parent, facts, layouts)

    def candidates(self) -> Mapping[str, Style]:
        return self._step.styles(self._views)

    def run(self, candidate: Style, operands: Sequence[View], results: Sequence[View]) -> None:
        self._step.launch([*operands, *results], self._numbers, candidate)

    def tolerance(self) -> Tolerance | None:
        """Sums may be added in another order. Otherwise exact=True keeps its bits."""
        graph = self._step.graph
        nodes = (graph.nodes[number] for number in self._step.step.nodes)
        adds = any(n.operation in _ADDING and n.dtype.kind == "f" for n in nodes)
        return Tolerance() if adds or not graph.is_exact else None


def _counted(passes: int) -> str:
    return "one pass" if passes == 1 else f"{passes} passes"
