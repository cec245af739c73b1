"""Random NumPy functions, and a graph's steps run in NumPy."""

import operator

import numpy as np
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.elementwise import reference
from kernellab.kernels.elementwise.grouping import group
from kernellab.kernels.elementwise.trace import trace

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
SHAPES = [(4, 4), (4, 4), (4, 1), (4,), (1, 1)]
CALLS = [
    *((f, 2) for f in (operator.add, operator.sub, operator.mul, operator.truediv, operator.mod)),
    *((f, 2) for f in (operator.lt, operator.eq, operator.and_, np.maximum, np.logical_or)),
    *((f, 1) for f in (operator.neg, abs, np.square, np.sqrt, np.tanh, np.ones_like, kl.relu)),
    *[(operator.matmul, 2)] * 6,
    *((lambda x, dtype=dtype: x.astype(dtype), 1) for dtype in DTYPES),
    (np.where, 3),
    (kl.fma, 3),
    (lambda x: 3 - x * 0.1, 1),
    (lambda x: np.clip(x, 1, 2.5), 1),
    (lambda x: x * np.float32(0.3), 1),
]


def traced(function, *args):
    return trace(function, [(a.shape, a.dtype) if type(a) is np.ndarray else type(a) for a in args])


def run(graph, *args):
    """Each step sees only what it loads, so a missing store or a wrong order is a KeyError."""
    with np.errstate(all="ignore"):
        values = reference.given_values(graph, args)
        for step in group(graph):
            stored = reference.run_step(graph, step, [values[number] for number in step.loads])
            values.update(zip(step.stores, stored, strict=True))
    return [values[output] for output in graph.outputs]


def views(rng, shape, dtype):
    """Numbers up to 9: dense, shifted, padded, stepped, reversed or transposed."""
    order = rng.permutation(len(shape)) if rng.random() < 0.2 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, 1, 2, -1], len(shape))
    padding = rng.choice([0, 0, 0, 0, 1, 8], len(shape))
    room = np.array(shape, int)[order] * abs(steps) + padding
    shift = rng.choice([0, 0, 1, 2, 5])
    block = rng.uniform(0, 9, room.prod() + shift).astype(dtype)[shift:].reshape(room)
    stepped = block[*(slice(None, None, step) for step in steps), ...]
    return stepped[*(slice(shape[axis]) for axis in order), ...].transpose(np.argsort(order))


def is_undefined(call, operands, value):
    """A cast out of range, or a zero whose sign min and max are free to choose."""
    if value.dtype.kind in "iu" and operands[0].dtype.kind not in "biu" and len(operands) == 1:
        return not (np.trunc(operands[0].astype(float)) == value).all()
    return call is np.maximum and any(np.signbit(x.astype(float)).any() for x in operands)


@st.composite
def programs(draw, is_exact=False, products=False):
    """A function, its arguments and NumPy's answers.

    An exact one keeps to what has one right answer, and has products only if asked.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(choices):
        return choices[rng.integers(len(choices))]

    args = [views(rng, pick(SHAPES), pick(DTYPES)) for _ in range(4)]
    args = args if is_exact else [arg.copy() for arg in args]  # NumPy's sums depend on strides.
    values, lines = list(args), []
    for _ in range(draw(st.integers(1, 40))):
        call, count = pick(CALLS)
        operands = [pick(range(len(values))[-8:]) for _ in range(count)]
        try:
            with np.errstate(all="ignore"):
                value = call(*(values[i] for i in operands))
        except (TypeError, ValueError):
            continue  # NumPy refuses it too.
        is_inexact = call is np.tanh or (call is operator.matmul and not products)
        if is_exact and (is_inexact or is_undefined(call, [values[i] for i in operands], value)):
            continue
        is_matrix_product = value.dtype.kind == "f" and all(values[i].ndim == 2 for i in operands)
        if call is not operator.matmul or is_matrix_product:
            values.append(value)
            lines.append((call, operands))
    outputs = [len(values) - 1, pick(range(len(values))), pick(range(len(values)))]

    def function(*arrays):
        results = list(arrays)
        for call, operands in lines:
            results.append(call(*(results[i] for i in operands)))
        return [results[i] for i in outputs]

    return function, args, [values[i] for i in outputs]
