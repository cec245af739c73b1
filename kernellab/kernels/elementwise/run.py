"""Run a graph's steps on a device."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.base import Device, Kernel
from kernellab.devices.errors import Unavailable
from kernellab.devices.operands import Site
from kernellab.devices.view import Shape, View, shared_order
from kernellab.kernels.concat.run import aligned
from kernellab.kernels.elementwise import generate
from kernellab.kernels.elementwise.expressions import argument_type
from kernellab.kernels.elementwise.graph import ARRAY, MATMUL, Graph
from kernellab.kernels.elementwise.grouping import Policy, Step, group
from kernellab.kernels.elementwise.plan import VECTOR, Operand, Plan, Style, plan
from kernellab.kernels.elementwise.reference import host_value
from kernellab.kernels.gemm.public import fill
from kernellab.kernels.output import Output

Layouts = tuple[tuple[Shape, int], ...]
"""Each array's strides, and its offset modulo 16."""

_LONGEST_CPU_GROUP = 128  # Beyond this, Intel's compile time grows with the square, or worse.
_LONG_GROUP = 100  # Operations. Beyond this, arithmetic binds, and lanes only slow the compiler.
# These call built-in functions, which Intel's compiler vectorises only across a group's threads.
_BUILT_INS = {
    "absolute",
    "exp",
    "floor_divide",
    "fma",
    "log",
    "remainder",
    "sigmoid",
    "sqrt",
    "tanh",
}


class Launch(NamedTuple):
    kernel: Kernel
    groups: int
    threads: int
    geometry: list[np.generic]


def _style_of(device: Device, operations: set[str]) -> Style:
    if device.info.is_cpu:
        calls = operations & _BUILT_INS
        return Style(stretch_threads=device.info.threads_in_a_vector if calls else 1)
    return Style(threads=min(256, device.info.max_threads))


def in_place_or_apart(device: Device, given: View, reads: Sequence[View]) -> bool:
    """Whether one launch may write there: a thread reads its own elements before it writes them."""
    others = [
        view
        for view in reads
        if view[1:4] != given[1:4]
        or view.dtype.itemsize != given.dtype.itemsize
        or not (device.info.flat_addresses or view.memory is given.memory)
    ]
    return not device.overlaps(given, others)


def _surely_overlap(device: Device, a: Any, b: Any) -> bool:
    """Of views or NumPy arrays. Views with gaps may interleave, as x[::2] and x[1::2] do."""
    if type(a) is not View or type(b) is not View:
        return View not in (type(a), type(b)) and np.shares_memory(a, b)
    if not (a.nbytes and b.nbytes):
        return False
    # A view with gaps is only known to hold its first element.
    a, b = (v if v.span().nbytes == v.nbytes else v._replace(shape=(), strides=()) for v in (a, b))
    return device.overlaps(a, [b])


class Program:
    """A graph's steps, for operands of any strides."""

    def __init__(self, device: Device, graph: Graph, policy: Policy, style: Style | None) -> None:
        if not device.info.has_float64 and any(n.dtype is np.dtype(float) for n in graph.nodes):
            raise Unavailable(f"{device.name} cannot compute in float64")
        self.device, self.graph = device, graph
        nodes = list(enumerate(graph.nodes))
        self.arguments = [(number, node.value) for number, node in nodes if node.operation == ARRAY]
        self.constants: dict[int, Any] = {}
        for number in sorted(graph.constants):
            self.constants[number] = host_value(graph.nodes[number], self.constants, ())
        self._numbers = [
            (n, node) for n, node in nodes if node.is_on_host and n not in self.constants
        ]

        # An array takes a pointer, an offset and a stride for each axis; an axis takes a divisor.
        rank = max(sum(length > 1 for length in node.shape) for node in graph.nodes)
        room = (device.info.parameter_bytes - 96 - 16 * rank) // (16 + 8 * rank)
        policy = policy._replace(most_operands=min(policy.most_operands, room))
        if device.info.is_cpu:
            policy = policy._replace(most_nodes=_LONGEST_CPU_GROUP)
        self.steps = [
            Product(self, step)
            if graph.nodes[step.nodes[0]].operation == MATMUL
            else Fusion(self, step, style)
            for step in group(graph, policy)
        ]
        last_readers = {number: step for step in self.steps for number in step.arrays}
        self._spent = {
            step: [number for number in step.arrays if last_readers[number] is step]
            for step in self.steps
        }

    def host_values(self, args: Sequence[Any]) -> dict[int, Any]:
        values = self.constants.copy() if self._numbers else {}
        for number, node in self._numbers:
            values[number] = host_value(node, values, args)
        return values

    def run(self, site: Site, args: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
        """`args` are views and scalars. There is an `out`, or None, for each of the outputs."""
        device, nodes = self.device, self.graph.nodes
        values = self.host_values(args)
        for number, position in self.arguments:
            values[number] = aligned(device, args[position])
        in_use = [values[number] for number, _ in self.arguments]
        is_one_launch = len(self.steps) == 1 and isinstance(self.steps[0], Fusion)

        def may_write(given: View) -> bool:
            if is_one_launch:
                return in_place_or_apart(device, given, in_use)
            return is_fusion and not device.overlaps(given, in_use)

        wanted = dict(zip(self.graph.outputs, outs, strict=True))
        if len(outs) > 1 or not is_one_launch:  # None of them is written unless all will do.
            given = {
                place: site.out_view(out, nodes[number].shape, nodes[number].dtype) or out
                for place, (number, out) in enumerate(wanted.items())
                if out is not None
            }
            for first, second in itertools.combinations(given, 2):
                if _surely_overlap(device, given[first], given[second]):
                    raise ValueError(f"out[{first}] and out[{second}] overlap")
        outputs = {}
        for step in self.steps:
            loads = [values[number] for number in step.arrays]
            order = step.order(tuple([view.strides for view in loads]))
            is_fusion = isinstance(step, Fusion)
            for number in step.step.stores:
                shape, dtype = nodes[number].shape, nodes[number].dtype
                if number not in wanted:
                    values[number] = device.empty(shape, dtype, order)
                    continue
                outputs[number] = Output(site, wanted[number], shape, dtype, order, may_write)
                values[number] = outputs[number].view
                if not is_one_launch:
                    in_use.append(values[number])
            step.run(loads + [values[number] for number in step.step.stores], values)
            for number in self._spent[step]:
                del values[number]
        return [outputs[number].finish() for number in self.graph.outputs]


class Product:
    def __init__(self, program: Program, step: Step) -> None:
        self.step, self.arrays, self._device = step, step.loads, program.device
        self.inputs = program.graph.nodes[step.nodes[0]].inputs

    def order(self, strides: tuple[Shape, ...]) -> None:
        return None

    def run(self, views: Sequence[View], values: dict[int, Any]) -> None:
        a, b = self.inputs
        fill(self._device, values[a], values[b], views[-1])


class Fusion:
    def __init__(self, program: Program, step: Step, style: Style | None) -> None:
        graph, nodes = program.graph, program.graph.nodes
        self.step, self._device, self._nodes = step, program.device, nodes
        self.arrays = tuple(number for number in step.loads if not nodes[number].is_on_host)
        constants = {n: program.constants[n] for n in step.loads if n in graph.constants}
        numbers = tuple(n for n in step.loads if nodes[n].is_on_host and n not in constants)
        self.numbers = [(number, argument_type(nodes[number].dtype)) for number in numbers]
        self.group = generate.Group(graph, step, self.arrays, numbers, constants)
        style = style or _style_of(program.device, {nodes[n].operation for n in step.nodes})
        self._style = style._replace(most_lanes=1) if len(step.nodes) > _LONG_GROUP else style
        self._shape = nodes[step.stores[0]].shape
        self.is_empty = not math.prod(self._shape)
        self.order: Callable[[tuple[Shape, ...]], Shape | None] = functools.lru_cache(64)(
            self._order
        )
        self.launch = functools.lru_cache(64)(self._launch)

    def run(self, views: Sequence[View], values: dict[int, Any]) -> None:
        if self.is_empty:
            return
        kernel, groups, threads, geometry = self.launch(layouts_of(views))
        pointer = self._device.pointer
        pointers = [part for view in views for part in pointer(view)]
        kernel(groups, threads, *pointers, *self.number_arguments(values), *geometry)

    def number_arguments(self, values: dict[int, Any]) -> list[np.generic]:
        return [kind(values[number]) for number, kind in self.numbers]

    def planned(self, layouts: Layouts) -> tuple[Plan, str]:
        """The plan and the kernel's text, for the layouts of the arrays and then the stores."""
        operands = []
        for number, (strides, offset) in zip(
            (*self.arrays, *self.step.stores), layouts, strict=True
        ):
            itemsize = self._nodes[number].dtype.itemsize
            steps = tuple(stride // itemsize for stride in self._broadcast(number, strides))
            operands.append(Operand(steps, itemsize, offset, number in self.step.stores))
        found = plan(self._shape, operands, self._style)
        return found, generate.kernel_text(self.group, found.form)

    def _launch(self, layouts: Layouts) -> Launch:
        found, text = self.planned(layouts)
        kernel = self._device.kept_kernel(text, lambda: generate.source_of(text), generate.NAME)
        return Launch(kernel, found.groups, found.threads, generate.geometry_arguments(found))

    def _order(self, strides: tuple[Shape, ...]) -> Shape | None:
        pairs = zip(self.arrays, strides, strict=True)
        return shared_order({(self._shape, self._broadcast(*pair)) for pair in pairs})

    def _broadcast(self, number: int, strides: Shape) -> Shape:
        shape = self._nodes[number].shape
        own = (stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
        return (*[0] * (len(self._shape) - len(shape)), *own)


def layouts_of(views: Sequence[View]) -> Layouts:
    return tuple([(view.strides, view.offset % VECTOR) for view in views])
