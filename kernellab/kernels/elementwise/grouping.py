"""Cut a graph into steps: fusion groups, and the products that cannot be fused.

A node's stage is how many products lie before it on its longest path. Nodes of one stage cannot
depend on each other through a product, so groups that stay within a stage make no cycle.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kernellab.devices.view import Shape
from kernellab.kernels.elementwise.graph import MATMUL, Graph


class Step(NamedTuple):
    """One launch. All its stores have one shape; a smaller value that it needs is recomputed."""

    nodes: tuple[int, ...]
    loads: tuple[int, ...]
    """Arguments, numbers from the host, and what earlier steps stored."""
    stores: tuple[int, ...]

    def bytes_moved(self, graph: Graph) -> int:
        arrays = (graph.nodes[number] for number in (*self.loads, *self.stores))
        return sum(math.prod(a.shape) * a.dtype.itemsize for a in arrays if not a.is_on_host)


class Policy(NamedTuple):
    """The defaults fuse all that can be. The experiment holds some of it back."""

    unfused: Collection[str] = ()
    """Operations that get a step each, as products do."""
    stores_all: bool = False
    most_operands: int = 64
    """A group with more would not fit a kernel's parameters, and is cut."""
    most_nodes: int = 2**31


def group(graph: Graph, policy: Policy = Policy()) -> list[Step]:  # noqa: B008
    """The steps, in an order in which they can run."""
    alone = {
        number
        for number, node in enumerate(graph.nodes)
        if node.operation == MATMUL or (node.is_fusible and node.operation in policy.unfused)
    }
    readers: list[list[int]] = [[] for _ in graph.nodes]
    stages: list[int] = []
    members: defaultdict[int, list[int]] = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        stages.append(max((stages[i] + (i in alone) for i in node.inputs), default=0))
        members[stages[number]].append(number)
        for operand in node.inputs:
            readers[operand].append(number)
    wanted = {*graph.outputs, *(i for number in alone for i in graph.nodes[number].inputs)}

    def steps_for(due: set[int]) -> Iterator[Step]:
        stores: defaultdict[Shape, list[int]] = defaultdict(list)
        for number in sorted(due):
            if policy.stores_all or number in wanted or not due.issuperset(readers[number]):
                stores[graph.nodes[number].shape].append(number)
        found = [_step(graph, _reached(graph, set(s), due), s) for s in stores.values()]
        if len(due) == 1 or all(_fits(graph, step, policy) for step in found):
            yield from found
        else:
            in_order = sorted(due)
            yield from steps_for(set(in_order[: len(due) // 2]))
            yield from steps_for(set(in_order[len(due) // 2 :]))

    steps: list[Step] = []
    for stage in range(max(stages) + 1):
        fusible = {number for number in members[stage] if graph.nodes[number].is_fusible} - alone
        # What is joined to nothing that is wanted now is put off, and fuses with its readers.
        due = _reached(graph, wanted & fusible, fusible, readers)
        members[stage + 1] += fusible - due
        steps += steps_for(due)
        steps += (_step(graph, {n}, [n]) for n in sorted(alone.intersection(members[stage])))
    return steps


def _step(graph: Graph, nodes: set[int], stores: list[int]) -> Step:
    loads = {operand for number in nodes for operand in graph.nodes[number].inputs} - nodes
    return Step(tuple(sorted(nodes)), tuple(sorted(loads)), tuple(stores))


def _fits(graph: Graph, step: Step, policy: Policy) -> bool:
    operands = len(step.stores) + sum(number not in graph.constants for number in step.loads)
    return operands <= policy.most_operands and len(step.nodes) <= policy.most_nodes


def _reached(
    graph: Graph, starts: set[int], within: set[int], readers: list[list[int]] | None = None
) -> set[int]:
    """Through inputs, and with `readers` the other way too."""
    reached, waiting = set(starts), list(starts)
    while waiting:
        number = waiting.pop()
        for neighbour in (*graph.nodes[number].inputs, *(readers[number] if readers else ())):
            if neighbour in within and neighbour not in reached:
                reached.add(neighbour)
                waiting.append(neighbour)
    return reached
