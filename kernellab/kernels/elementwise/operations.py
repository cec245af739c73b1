"""The operations that can be traced, with NumPy's own rules for their types and shapes."""

import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from kernellab.arrays.kinds import dtype_of
from kernellab.kernels.elementwise.graph import CONSTANT, CONVERT, MATMUL, Builder, Node
from kernellab.kernels.gemm.public import RESULT_TYPES

TYPES = frozenset(map(np.dtype, [*"?bhiqBHIQefd", ml_dtypes.bfloat16]))
COMPARISONS = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
"""NumPy's names, and Python's."""
UFUNCS = frozenset(COMPARISONS) | {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder"),
    *("negative", "positive", "absolute", "square", "sqrt", "exp", "log", "tanh"),
    *("minimum", "maximum"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
}


def checked_type(dtype: Any) -> np.dtype[Any]:
    resolved: np.dtype[Any] = dtype_of(dtype)
    if resolved not in TYPES:
        raise TypeError(f"a fused function cannot compute in {resolved}")
    return resolved


def constant(graph: Builder, value: bool | int | float) -> int:
    return graph.add(Node(CONSTANT, (), type(value), value=repr(value)))


def on_host(graph: Builder, name: str, *operands: int) -> int:
    """Python's own arithmetic on Python numbers."""
    nodes = [graph.nodes[operand] for operand in operands]
    examples = [node.dtype(1) for node in nodes]
    if name == "pow" and nodes[1].operation == CONSTANT and nodes[1].value.startswith("-"):
        examples[1] = -examples[1]  # Which makes an integer's power a float.
    return graph.add(Node(name, operands, type(python_function(name)(*examples))))


def python_function(name: str) -> Any:
    return {"min": min, "max": max}.get(name) or getattr(operator, f"__{name}__")


def cast(graph: Builder, operand: int, dtype: Any) -> int:
    node, dtype = graph.nodes[operand], checked_type(dtype)
    if not isinstance(node.dtype, np.dtype):
        return graph.add(Node(CONVERT, (operand,), dtype))
    return (
        operand if node.dtype == dtype else graph.add(Node("cast", (operand,), dtype, node.shape))
    )


def broadcast(graph: Builder, operand: int, shape: tuple[int, ...]) -> int:
    node = graph.nodes[operand]
    if np.broadcast_shapes(node.shape, shape) != shape:
        raise ValueError(f"a value of shape {node.shape} does not fit shape {shape}")
    return graph.add(Node("broadcast", (operand,), node.dtype, shape))


def apply_ufunc(graph: Builder, ufunc: np.ufunc, operands: Sequence[int]) -> int:
    name = ufunc.__name__
    if name == MATMUL:
        return _matmul(graph, *operands)
    if name == "power":
        exponent = graph.nodes[operands[1]]
        if exponent.operation != CONSTANT or exponent.value not in ("2", "2.0"):
            raise TypeError(
                "a fused function cannot use ** or numpy.power but for ** 2; "
                "write x * x * x, or use numpy.sqrt"
            )
    elif name not in UFUNCS:
        raise TypeError(f"a fused function cannot use numpy.{name}")
    types = [graph.nodes[operand].dtype for operand in operands]
    types = [np.dtype(bool) if each is bool else each for each in types]
    is_exact = all(each is int or np.dtype(each).kind in "biu" for each in types)
    if name in COMPARISONS and is_exact and any(each is int for each in types):
        return _compare_by_value(graph, name, operands)
    *loop, result = ufunc.resolve_dtypes((*types, None))
    if name == "power":
        return _elementwise(graph, "square", operands[:1], loop[:1], result)
    return _elementwise(graph, name, operands, loop, result)


def _compare_by_value(graph: Builder, name: str, operands: Sequence[int]) -> int:
    """NumPy compares int8 with 300, and any other Python integer, without narrowing it."""
    arrays = [each for each in operands if isinstance(graph.nodes[each].dtype, np.dtype)]
    if not arrays:
        return cast(graph, on_host(graph, COMPARISONS[name], *operands), bool)
    dtype = graph.nodes[arrays[0]].dtype
    dtype = np.dtype(np.uint64 if dtype == np.uint64 else np.int64)
    (number,) = set(operands) - set(arrays)
    node, limits = graph.nodes[number], np.iinfo(dtype)
    if node.operation == CONSTANT and limits.min <= int(node.value) <= limits.max:
        return _elementwise(graph, name, operands, (dtype, dtype), bool)
    held = _limited(graph, _limited(graph, number, "max", limits.min), "min", limits.max)
    narrowed = [held if each == number else each for each in operands]
    within = _elementwise(graph, name, narrowed, (dtype, dtype), bool)
    if graph.nodes[arrays[0]].dtype.itemsize < dtype.itemsize:
        return within  # No element reaches the limits.
    # Every element is on the same side of a number beyond the limits.
    ends = [number if each == number else held for each in operands]
    beyond = on_host(graph, COMPARISONS[name], *ends)
    return where(graph, on_host(graph, "eq", held, number), within, beyond)


def _limited(graph: Builder, number: int, name: str, limit: int) -> int:
    return on_host(graph, name, number, constant(graph, limit))


def where(graph: Builder, condition: int, *choices: int) -> int:
    dtype = np.result_type(*(_example(graph, choice) for choice in choices))
    return _elementwise(graph, "where", (condition, *choices), (bool, dtype, dtype), dtype)


def special(graph: Builder, name: str, operands: Sequence[int]) -> int:
    dtype = special_type(name, [_example(graph, operand) for operand in operands])
    return _elementwise(graph, name, operands, [dtype] * len(operands), dtype)


def special_type(name: str, operands: Sequence[Any]) -> np.dtype[Any]:
    """relu and fma have their operands' common type, and sigmoid has exp's."""
    dtype = np.result_type(*operands)
    return checked_type(np.exp.resolve_dtypes((dtype, None))[1] if name == "sigmoid" else dtype)


def clip(graph: Builder, operand: int, low: int | None, high: int | None) -> int:
    examples = [None if each is None else _example(graph, each) for each in (low, high)]
    dtype = np.clip(_example(graph, operand), *examples).dtype
    result, own_type = cast(graph, operand, dtype), np.result_type(_example(graph, operand))
    for name, bound in (("maximum", low), ("minimum", high)):
        if bound is None:
            continue
        is_ignored = None
        if graph.nodes[bound].dtype is int and own_type.kind in "iu":
            # NumPy ignores a Python integer at or beyond the end of the operand's own type.
            limit = np.iinfo(own_type).min if name == "maximum" else np.iinfo(own_type).max
            if name == "minimum" and dtype != own_type:  # The other bound may be beyond it too.
                is_ignored = on_host(graph, "ge", bound, constant(graph, limit))
            bound = _limited(graph, bound, name[:3], limit)
        clipped = _elementwise(graph, name, (result, bound), (dtype, dtype), dtype)
        result = clipped if is_ignored is None else where(graph, is_ignored, result, clipped)
    return result


def _example(graph: Builder, operand: int) -> Any:
    """A zero that NumPy promotes as it would the operand."""
    dtype = graph.nodes[operand].dtype
    return np.zeros(1, dtype) if isinstance(dtype, np.dtype) else dtype()


def _elementwise(
    graph: Builder, name: str, operands: Sequence[int], types: Sequence[Any], result: Any
) -> int:
    inputs = tuple(cast(graph, *pair) for pair in zip(operands, types, strict=True))
    shape = np.broadcast_shapes(*(graph.nodes[operand].shape for operand in inputs))
    return graph.add(Node(name, inputs, checked_type(result), shape))


def _matmul(graph: Builder, a: int, b: int) -> int:
    left, right = graph.nodes[a], graph.nodes[b]
    if len(left.shape) != 2 or len(right.shape) != 2 or left.shape[1] != right.shape[0]:
        raise ValueError(f"@ takes matrices that fit, not shapes {left.shape} and {right.shape}")
    dtype = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[2]
    # NumPy's int8 product is the low byte of kl.matmul's.
    if dtype not in RESULT_TYPES:
        raise TypeError(f"a fused function cannot use @ on {dtype}")
    inputs, shape = (cast(graph, a, dtype), cast(graph, b, dtype)), (left.shape[0], right.shape[1])
    return cast(graph, graph.add(Node(MATMUL, inputs, RESULT_TYPES[dtype], shape)), dtype)
