"""What a graph's nodes mean, in NumPy."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernellab.kernels.elementwise.graph import (
    ARRAY,
    CONSTANT,
    CONVERT,
    MATMUL,
    NUMBER,
    Graph,
    Node,
)
from kernellab.kernels.elementwise.grouping import Step


def given_values(graph: Graph, args: Sequence[Any]) -> dict[int, Any]:
    """By node: the arguments, and all that is computed on the host before any step runs."""
    values: dict[int, Any] = {}
    for number, node in enumerate(graph.nodes):
        if node.operation in (ARRAY, NUMBER):
            values[number] = args[node.value]
        elif node.operation == CONSTANT:
            values[number] = node.value == "True" if node.dtype is bool else node.dtype(node.value)
        elif node.operation == CONVERT:
            values[number] = np.asarray(values[node.inputs[0]], node.dtype)
        elif node.is_on_host:
            values[number] = getattr(operator, node.operation)(*(values[i] for i in node.inputs))
    return values


def run_step(graph: Graph, step: Step, loaded: Sequence[Any]) -> list[Any]:
    """What the step stores, from what it loads."""
    values = dict(zip(step.loads, loaded, strict=True))
    for number in step.nodes:
        node = graph.nodes[number]
        values[number] = np.asarray(_compute(node, [values[operand] for operand in node.inputs]))
    return [values[number] for number in step.stores]


def _compute(node: Node, inputs: list[Any]) -> Any:
    if node.operation == "cast":
        return inputs[0].astype(node.dtype)
    if node.operation == "broadcast":
        return np.broadcast_to(inputs[0], node.shape).copy()
    if node.operation == MATMUL:
        return np.matmul(*inputs, dtype=node.dtype)
    return getattr(np, node.operation)(*inputs)
