"""A graph's nodes as C expressions. arithmetic.h has the functions that they call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernellab.kernels.elementwise.graph import Node

DType = np.dtype[Any]

_STORAGE = {
    **{"bool": "u8", "int8": "i8", "int16": "short", "int32": "int", "int64": "i64"},
    **{"uint8": "u8", "uint16": "u16", "uint32": "u32", "uint64": "u64"},
    **{"float16": "u16", "bfloat16": "u16", "float32": "float", "float64": "double"},
}
_NARROW_FLOATS = {"float16": "half", "bfloat16": "bfloat16"}
_COMPARISONS = {
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
# These give one of their operands, or a truth value, so there is nothing to round or wrap.
_ANY_TYPE = {
    **{"where": "{0} ? {1} : {2}", "broadcast": "{0}", "positive": "{0}"},
    **{"minimum": "minimum({0}, {1})", "maximum": "maximum({0}, {1})"},
    **{"logical_and": "({0} != 0) & ({1} != 0)", "logical_or": "({0} != 0) | ({1} != 0)"},
    **{"logical_xor": "({0} != 0) ^ ({1} != 0)", "logical_not": "{0} == 0"},
    "relu": "{0} < 0 ? 0 : {0}",
}
_BITWISE = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_BOOLEAN = _BITWISE | {
    **{"add": "{0} | {1}", "multiply": "{0} & {1}", "fma": "({0} & {1}) | {2}"},
    **{"absolute": "{0}", "invert": "!{0}"},
}
_DIVISIONS = {name: name + "_{T}({0}, {1})" for name in ("floor_divide", "remainder")}
# In an unsigned type U of at least 32 bits, where C wraps as NumPy does.
_INTEGER = (_BITWISE | _DIVISIONS) | {
    **{"add": "({U}){0} + {1}", "subtract": "({U}){0} - {1}", "multiply": "({U}){0} * {1}"},
    **{"square": "({U}){0} * {0}", "fma": "({U}){0} * {1} + {2}", "invert": "~{0}"},
    **{"negative": "0 - ({U}){0}", "absolute": "{0} < 0 ? 0 - ({U}){0} : {0}"},
}
_FLOAT = _DIVISIONS | {
    **{"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "square": "{0} * {0}"},
    **{"divide": "divide_{T}({0}, {1})", "sqrt": "sqrt_{T}({0})", "fma": "fma({0}, {1}, {2})"},
    **{"exp": "exp({0})", "log": "log({0})", "tanh": "tanh({0})", "sigmoid": "sigmoid_{T}({0})"},
    **{"negative": "-{0}", "absolute": "fabs({0})"},
}


def storage_type(dtype: DType) -> str:
    return _STORAGE[dtype.name]


def value_type(dtype: DType) -> str:
    return "float" if dtype.name in _NARROW_FLOATS else storage_type(dtype)


def argument_type(dtype: DType) -> type[np.generic]:
    """The NumPy scalar that is passed for a `value_type`."""
    return (
        np.float32
        if dtype.name in _NARROW_FLOATS
        else np.uint8
        if dtype.kind == "b"
        else dtype.type
    )


def widened(stored: str, dtype: DType) -> str:
    if dtype.name in _NARROW_FLOATS:
        return f"{_NARROW_FLOATS[dtype.name]}_to_float({stored})"
    return f"{stored} != 0" if dtype.kind == "b" else stored


def narrowed(value: str, dtype: DType) -> str:
    name = _NARROW_FLOATS.get(dtype.name)
    return f"float_to_{name}({value})" if name else value


def literal(value: Any, dtype: DType) -> str:
    if dtype.kind in "biu":
        whole = int(value)
        return str(whole) if abs(whole) < 2**31 else f"({value_type(dtype)}){whole % 2**64:#x}ul"
    if not math.isfinite(value := float(value)):
        return f"float_from_bits({int(np.float32(value).view(np.uint32)):#x})"
    if dtype == np.float64:
        return repr(value)
    # The fewest digits that name it. A scalar's str depends on NumPy's print options.
    return f"{float(np.format_float_scientific(np.float32(value)))!r}f"


def expression(node: Node, inputs: Sequence[str], types: Sequence[DType]) -> str:
    """`inputs` are variables. The result is assigned to the node's `value_type`."""
    operation, dtype = node.operation, node.dtype
    if operation == "cast":
        return _cast(inputs[0], types[0], dtype)
    if operation in _COMPARISONS:
        return _comparison(_COMPARISONS[operation], inputs, types)
    if operation in _ANY_TYPE:
        return _ANY_TYPE[operation].format(*inputs)
    if dtype.kind == "b":
        return _BOOLEAN[operation].format(*inputs)
    if dtype.kind in "iu":
        signed, unsigned = ("i64", "u64") if dtype.itemsize == 8 else ("int", "u32")
        working = signed if dtype.kind == "i" else unsigned
        return _INTEGER[operation].format(*inputs, T=working, U=unsigned)
    exact = _FLOAT[operation].format(*inputs, T=value_type(dtype))
    return exact if operation in ("negative", "absolute") else _rounded(exact, dtype)


def _rounded(value: str, dtype: DType) -> str:
    name = _NARROW_FLOATS.get(dtype.name)
    return f"round_to_{name}({value})" if name else value


def _cast(value: str, source: DType, target: DType) -> str:
    if target.kind == "b":
        return f"{value} != 0"
    if source == np.float64 and target.name in _NARROW_FLOATS:
        value = f"to_odd_double({value})"
    elif source.kind in "iu" and source.itemsize > 2 and target.name == "bfloat16":
        value = f"to_odd_{source.kind}64({value})"
    elif value_type(source) != value_type(target):
        value = f"({value_type(target)}){value}"
    return _rounded(value, target)


def _comparison(sign: str, inputs: Sequence[str], types: Sequence[DType]) -> str:
    a, b = inputs
    if types[0] == types[1]:
        return f"{a} {sign} {b}"
    # int64 with uint64: a negative value is below every unsigned one.
    signed, when_negative = (a, f"0 {sign} 1") if types[0].kind == "i" else (b, f"1 {sign} 0")
    return f"{signed} < 0 ? {when_negative} : (u64){a} {sign} (u64){b}"
