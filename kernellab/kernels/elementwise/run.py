"""Run a graph's steps on a device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.devices.steps import Number
from kernellab.devices.view import Shape, View, dense_strides
from kernellab.kernels.copy import aligned, clear, copy
from kernellab.kernels.dispatch.work import Result, Work
from kernellab.kernels.elementwise import epilogues
from kernellab.kernels.elementwise.expressions import argument_type
from kernellab.kernels.elementwise.graph import (
    ARRAY,
    CONV2D,
    COUNT,
    JOIN,
    MATMUL,
    RESHAPE,
    VIEW,
    Graph,
)
from kernellab.kernels.elementwise.grouping import Policy, Step, group
from kernellab.kernels.elementwise.lowering import lowered
from kernellab.kernels.elementwise.partial_sums import with_partial_sums
from kernellab.kernels.elementwise.places import Memory, Places
from kernellab.kernels.elementwise.plan import Style
from kernellab.kernels.elementwise.precision import widened, with_reciprocals
from kernellab.kernels.elementwise.products import Convolution, Product, WithEpilogue
from kernellab.kernels.elementwise.reference import host_value
from kernellab.kernels.elementwise.steps import Fusion, Reduction, Runner, Scalars, target_of

_LONGEST_CPU_GROUP = 128  # Beyond this, Intel's compile time grows with the square, or worse.


class DryRun(NamedTuple):
    views: list[list[View]]
    """Of each step, with no memory behind them."""
    orders: dict[int, Shape | None]
    """Of each result."""
    steps: list[Runner]
    """As they run on these operands: some products have a group as their epilogue."""
    refusals: dict[Runner, str]
    """Why other products do not."""


class Program:
    """A graph's steps, for operands of any strides."""

    def __init__(self, device: Device, graph: Graph, policy: Policy, style: Style | None) -> None:
        if not device.info.has_float64 and any(str(n.dtype) == "float64" for n in graph.nodes):
            raise Unavailable(f"{device.name} cannot compute in float64")
        self._result_shapes = graph.result_shapes
        graph = lowered(graph if graph.is_exact else with_reciprocals(widened(graph)))
        self.device, self.graph = device, with_partial_sums(graph, target_of(device, style))
        graph, nodes = self.graph, list(enumerate(self.graph.nodes))
        self.arguments = [(number, node.value) for number, node in nodes if node.operation == ARRAY]
        self._constants: dict[int, Any] = {}
        literals: dict[int, Any] = {}
        for number in sorted(graph.constants):
            node = graph.nodes[number]
            self._constants[number] = host_value(node, self._constants, ())
            if node.operation != COUNT and literals.keys() >= set(node.inputs):
                literals[number] = self._constants[number]
        self._numbers = [
            (n, node) for n, node in nodes if node.is_on_host and n not in graph.constants
        ]

        # An array takes a pointer, an offset and a stride for each axis; an axis takes a divisor.
        rank = max(sum(length > 1 for length in node.shape) for node in graph.nodes)
        room = (device.info.parameter_bytes - 96 - 16 * rank) // (16 + 8 * rank)
        policy = policy._replace(most_operands=min(policy.most_operands, room))
        if device.info.is_cpu:
            policy = policy._replace(most_nodes=_LONGEST_CPU_GROUP)

        def made(step: Step) -> Runner:
            kinds = {MATMUL: Product, CONV2D: Convolution, JOIN: Runner}
            if kind := kinds.get(graph.nodes[step.nodes[0]].operation):
                return kind(device, graph, step)
            return (Reduction if step.rows else Fusion)(device, graph, step, literals, style)

        self.steps = [made(step) for step in group(graph, policy)]
        self._epilogues = self._with_epilogues(policy)
        self.has_a_choice = bool(self._epilogues) and policy.epilogues == "if faster" and not style
        """Between an epilogue and a pass."""
        self._turns = self._last_reads()
        passed = {n for step in self.steps if isinstance(step, Fusion) for n in step.group.numbers}
        self._kinds = {number: argument_type(graph.nodes[number].dtype) for number in passed}
        self._slots = sorted(passed - graph.constants)

    def _with_epilogues(self, policy: Policy) -> dict[Runner, list[WithEpilogue]]:
        """For a group, the kernels that could take it in: with all its products, then one fewer."""
        found = epilogues.candidates(self.graph, [step.step for step in self.steps], policy)
        products = {step.number: step for step in self.steps if isinstance(step, Product)}
        kernels: dict[Runner, list[WithEpilogue]] = {}
        for step in self.steps:
            if isinstance(step, Fusion) and step.step in found:
                numbers, kept = found[step.step]
                own, is_forced = [products[n] for n in numbers], policy.epilogues == "always"
                kernels[step] = [
                    WithEpilogue(own[at:], step, kept, is_forced) for at in range(len(own))
                ]
        return kernels

    def _last_reads(self) -> dict[Runner, list[int]]:
        """The steps in turn, each with the nodes that it is the last to read. A product that may
        take a group as its epilogue runs in that group's turn."""
        products = {step: first.products for step, (first, *_) in self._epilogues.items()}
        waiting = {each for own in products.values() for each in own}
        turns: dict[Runner, list[int]] = {step: [] for step in self.steps if step not in waiting}
        last_readers: dict[int, Runner] = {}
        for step in turns:
            for number in (n for each in (step, *products.get(step, ())) for n in each.arrays):
                last_readers[number] = step
                while self.graph.nodes[number].operation in (VIEW, RESHAPE):
                    (number,) = self.graph.nodes[number].inputs
                    last_readers[number] = step
        for number, step in last_readers.items():
            turns[step].append(number)
        return turns

    def numbers(self, args: Sequence[Any]) -> list[np.generic]:
        """The kernels' scalar arguments that a call can change, by slot."""
        values = self._constants.copy()
        for number, node in self._numbers:
            values[number] = host_value(node, values, args)
        return [self._kinds[number](values[number]) for number in self._slots]

    def _arranged(
        self, arguments: dict[int, View], memory: Memory, refusals: dict[Runner, str]
    ) -> Iterator[tuple[Runner, list[View]]]:
        """Each step, with the views that it reads and writes. Run it before taking the next."""
        places = Places(self.graph, arguments, memory)

        def views_of(step: Runner) -> list[View]:
            loads = [places.to_read(number) for number in step.arrays]
            return [*loads, *(places.to_write(n, step.order(loads, n)) for n in step.step.stores)]

        def alone(step: Runner) -> Iterator[tuple[Runner, list[View]]]:
            yield step, views_of(step)
            for number in step.step.stores:
                places.written(number)

        for step, spent in self._turns.items():
            for together in self._epilogues.get(step, ()):
                if not isinstance(found := together.prepared(views_of(together)), str):
                    yield from alone(found)
                    break
                refusals[together.products[0]] = found
                yield from alone(together.products[0])
            else:
                yield from alone(step)
            places.forget(spent)

    def dry_run(self, args: Sequence[Any]) -> DryRun:
        orders: dict[int, Shape | None] = {}

        def new(number: int, order: Shape | None, is_result: bool) -> View:
            node = self.graph.nodes[number]
            orders.update({number: order} if is_result else {})
            return View(
                None,
                0,
                node.shape,
                dense_strides(node.shape, node.dtype.itemsize, order),
                node.dtype,
            )

        arguments = {
            n: args[at] if args[at].is_aligned else new(n, None, False) for n, at in self.arguments
        }
        memory = Memory(new, lambda source, target: None, lambda view: None)
        refusals: dict[Runner, str] = {}
        steps, views = zip(*self._arranged(arguments, memory, refusals), strict=True)
        return DryRun([*views], orders, [*steps], refusals)

    def work(self, args: Sequence[Any]) -> Work:
        """`args` are views and scalars."""
        device, graph, orders = self.device, self.graph, self.dry_run(args).orders

        def launch(*results: View) -> None:
            def new(number: int, order: Shape | None, is_result: bool) -> View:
                if is_result:
                    return results[graph.outputs.index(number)]
                return device.empty(graph.nodes[number].shape, graph.nodes[number].dtype, order)

            scalars: Scalars = {
                n: self._kinds[n](self._constants[n]) for n in graph.constants & self._kinds.keys()
            }
            for slot, value in enumerate(self.numbers(args)):
                scalars[self._slots[slot]] = Number(value, slot)
            arguments = {number: aligned(device, args[at]) for number, at in self.arguments}
            memory = Memory(
                new, lambda *pair: copy(device, *pair), lambda view: clear(device, view)
            )
            for step, views in self._arranged(arguments, memory, {}):
                step.run(views, scalars)

        return Work(
            self._result_shapes,
            [Result(graph.nodes[number].dtype, orders[number]) for number in graph.outputs],
            launch,
            None if graph.is_single else tuple,
            self._works_in_place(),
            self.numbers if self._slots else None,
        )

    def _works_in_place(self) -> bool:
        """If each element is written by the thread that read it, and after its last read."""
        step, *others = self.steps
        if others or any(node.operation in (VIEW, RESHAPE) for node in self.graph.nodes):
            return False
        if isinstance(step, Reduction):
            return tuple(step.passes.passes[-1].stores) == step.step.stores
        return isinstance(step, Fusion)
