"""Cut a graph into steps: fusion groups, and the products that cannot be fused.

A node's stage is how many products lie before it on its longest path. Nodes of one stage cannot
depend on each other through a product, so groups that stay within a stage make no cycle.
"""

import math
from collections import defaultdict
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


def group(graph: Graph) -> list[Step]:
    """The steps, in an order in which they can run."""
    readers: list[list[int]] = [[] for _ in graph.nodes]
    stages: list[int] = []
    members: defaultdict[int, list[int]] = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        after = (stages[i] + (graph.nodes[i].operation == MATMUL) for i in node.inputs)
        stages.append(max(after, default=0))
        members[stages[number]].append(number)
        for operand in node.inputs:
            readers[operand].append(number)
    products = {number for number, node in enumerate(graph.nodes) if node.operation == MATMUL}
    wanted = {*graph.outputs, *(i for product in products for i in graph.nodes[product].inputs)}

    steps = []
    for stage in range(max(stages) + 1):
        fusible = {number for number in members[stage] if graph.nodes[number].is_fusible}
        # What is joined to nothing that is wanted now is put off, and fuses with its readers.
        due = _reached(graph, wanted & fusible, fusible, readers)
        members[stage + 1] += fusible - due
        stores: defaultdict[Shape, list[int]] = defaultdict(list)
        for number in sorted(due):
            if number in wanted or not due.issuperset(readers[number]):
                stores[graph.nodes[number].shape].append(number)
        for stored in stores.values():
            nodes = _reached(graph, set(stored), due)
            loads = {operand for number in nodes for operand in graph.nodes[number].inputs} - nodes
            steps.append(Step(tuple(sorted(nodes)), tuple(sorted(loads)), tuple(stored)))
        for product in sorted(products.intersection(members[stage])):
            steps.append(Step((product,), graph.nodes[product].inputs, (product,)))
    return steps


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
