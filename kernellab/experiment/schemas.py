"""The columns of each experiment's case file, and what a case needs of a device."""

import functools
import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16.
import numpy as np

from kernellab.devices.info import Info
from kernellab.experiment.spellings import dtype_among, for_both_axes, one_of, shapes, whole
from kernellab.kernels.elementwise.cases import FUNCTIONS
from kernellab.kernels.gemm.data import batches_of
from kernellab.kernels.shapes import shapes_of
from kernellab.kernels.softmax import cases as softmax

# Checking keeps a copy of each array, and the ceiling and the peers need their own.
_COPIES_ON_DEVICE, _COPIES_ON_CPU = 4, 8


class Column(NamedTuple):
    read: Callable[[str], str]
    default: str | None = None
    always_names: bool = True
    """Whether its default is among the values that name a case with no label."""

    def takes(self, text: str) -> bool:
        try:
            self.read(text)
        except ValueError:
            return False
        return True


class Schema(NamedTuple):
    columns: dict[str, Column]
    sizes: Callable[[SimpleNamespace], list[int]]
    """Each array's bytes. Raises ValueError if the columns do not fit each other."""

    @property
    def needed(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.default is None]


def _concat_sizes(case: SimpleNamespace) -> list[int]:
    listed, axis = shapes_of(case.inputs, 0), int(case.axis)
    rank = len(listed[0])
    if not -rank <= axis < rank:
        raise ValueError(f"inputs of {rank} dimensions have no axis {axis}")
    if len({(len(s), s[: axis % rank], s[axis % rank + 1 :]) for s in listed}) > 1:
        raise ValueError(f"the inputs may differ only along axis {axis}")
    sizes = [math.prod(shape) * np.dtype(case.dtype).itemsize for shape in listed]
    return [*sizes, sum(sizes)]


def _elementwise_sizes(case: SimpleNamespace) -> list[int]:
    listed, names = shapes_of(case.inputs, 0), case.dtype.split(" + ")
    wanted = len(inspect.signature(FUNCTIONS[case.function]).parameters)
    if len(listed) != wanted:
        raise ValueError(f"{case.function} takes {wanted} inputs, not {len(listed)}")
    if case.function == "casts" and names != ["float16", "float32"]:
        raise ValueError("casts takes the types float16 + float32")
    if case.function != "casts" and len(set(names)) > 1:
        raise ValueError(f"{case.function} takes one type")
    rank = max(map(len, listed))
    sides = [
        set(each) - {1} for each in zip(*((1,) * (rank - len(s)) + s for s in listed), strict=True)
    ]
    if max(map(len, sides)) > 1:
        raise ValueError("the inputs do not broadcast together")
    result = [max(side, default=1) for side in sides]
    return [math.prod(shape) * np.dtype(names[-1]).itemsize for shape in (*listed, result)]


def _gemm_sizes(case: SimpleNamespace) -> list[int]:
    m, n, k = int(case.m), int(case.n), int(case.k)
    each = 4 * batches_of(case)  # The reference's float64 copies count too.
    return [each * m * k, each * k * n, each * m * n]


def _conv_sizes(case: SimpleNamespace) -> list[int]:
    listed = shapes_of(f"{case.input} + {case.filters}", 0)
    if [len(shape) for shape in listed] != [4, 4]:
        raise ValueError("input must be (N, C, H, W), and filters (K, C / groups, R, S)")
    x, w = listed
    if x[1] % w[1] or w[0] % (x[1] // w[1]):
        raise ValueError(f"{w[0]} filters of {w[1]} channels make no groups of {x[1]} channels")
    windows = [(taps - 1) * int(case.dilation) + 1 for taps in w[2:]]
    spans = [n + 2 * int(case.padding) - window for n, window in zip(x[2:], windows, strict=True)]
    if min(spans) < 0:
        raise ValueError("the filters are larger than the padded input")
    y = (x[0], w[0], *(span // int(case.stride) + 1 for span in spans))
    return [8 * math.prod(shape) for shape in (x, w, y)]


def _softmax_sizes(case: SimpleNamespace) -> list[int]:
    listed = softmax.input_shapes(case)
    results = softmax.FUNCTIONS[case.function].results(listed[0])
    return [4 * math.prod(shape) for shape in (*listed, *results)]  # The reference is wider.


def _own_sizes(case: SimpleNamespace) -> list[int]:
    listed = shapes_of(case.shape, 0)
    if len(listed) > 1:
        raise ValueError("shape must be one shape")
    return [math.prod(listed[0]) * np.dtype(case.dtype).itemsize] * 2


def _float_types(text: str) -> str:
    return " + ".join(map(dtype_among("float16", "float32", "float64"), text.split("+")))


def _elementwise(function: str, dtype: str) -> Schema:
    columns = {"inputs": Column(shapes), "dtype": Column(_float_types, dtype)}
    columns["function"] = Column(one_of({name: name for name in FUNCTIONS}), function)
    return Schema(columns, _elementwise_sizes)


_LAYOUTS = {"NCHW": "NCHW", "channels-last": "channels-last", "NHWC": "channels-last"}
_GEMM_TYPES = dtype_among("float64", "float32", "float16", "bfloat16", "int8")
SCHEMAS = {
    "concat": Schema(
        {
            "inputs": Column(shapes),
            "dtype": Column(dtype_among(), "float32"),
            "axis": Column(whole(-64), "1"),
        },
        _concat_sizes,
    ),
    "elementwise": _elementwise("a*b+c", "float32"),
    "fusion": _elementwise("casts", "float16 + float32"),
    "gemm": Schema(
        {
            **dict.fromkeys("mnk", Column(whole(1))),
            "dtype": Column(_GEMM_TYPES, "float16"),
            "layout": Column(one_of({name: name for name in ("NN", "NT", "TN", "TT")}), "NN"),
            # Not `batch`: in a list of a model's layers that is the model's, and is part of M.
            "batches": Column(whole(1), "1", always_names=False),
        },
        _gemm_sizes,
    ),
    "precision": Schema(
        {
            **dict.fromkeys("mnk", Column(whole(1))),
            "dtype": Column(dtype_among("float32", "float8_e4m3fn"), "float32"),
        },
        _gemm_sizes,
    ),
    "conv": Schema(
        {
            **dict.fromkeys(("input", "filters"), Column(functools.partial(shapes, rank=4))),
            "stride": Column(for_both_axes(1), "1"),
            "padding": Column(for_both_axes(0), "0"),
            "dilation": Column(for_both_axes(1), "1"),
            "dtype": Column(dtype_among("float32", "float16", "bfloat16"), "float32"),
            "layout": Column(one_of(_LAYOUTS), "NCHW"),
        },
        _conv_sizes,
    ),
    "softmax": Schema(
        {
            "inputs": Column(shapes),
            "dtype": Column(dtype_among("bfloat16", "float16", "float32"), "bfloat16"),
            "function": Column(one_of({name: name for name in softmax.FUNCTIONS}), "softmax"),
        },
        _softmax_sizes,
    ),
}
OWN = Schema({"shape": Column(shapes), "dtype": Column(dtype_among(), "float32")}, _own_sizes)
"""For a user's own experiment."""


def why_too_large(schema: Schema, case: SimpleNamespace, info: Info) -> str:
    sizes = schema.sizes(case)
    needed = sum(sizes) * (_COPIES_ON_CPU if info.is_cpu else _COPIES_ON_DEVICE)
    for what, wanted, there in (
        ("its arrays and their copies", needed, info.memory_bytes),
        ("one array", max(sizes), info.largest_array_bytes or info.memory_bytes),
    ):
        if wanted > there:
            amounts = (f"{each / 2**30:,.1f} GiB" for each in (wanted, there))
            return "too large: it needs {} for {what}, and the device has {}".format(
                *amounts, what=what
            )
    return ""
