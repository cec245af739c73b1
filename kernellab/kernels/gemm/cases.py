"""A product to measure: operands of one type and layout on a device, with the right answer."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernellab.devices.base import Device
from kernellab.devices.view import Shape
from kernellab.kernels.gemm import peers
from kernellab.kernels.gemm.data import Pair, dequantised, quantised
from kernellab.kernels.gemm.problem import FLOAT8_TYPES
from kernellab.kernels.gemm.public import RESULT_TYPES
from kernellab.measure.closeness import Tolerance
from kernellab.measure.variant import Case, Variant, VariantWithCase

LAYOUTS = {"NN": "CC", "NT": "CF", "TN": "FC", "TT": "FF"}
"""For A and B: N is row-major, and T is stored transposed."""
_SAMPLED_ROWS = 64


def rehearsal(
    device: Device,
    call: Callable[..., Any],
    sizes: Shape,
    dtype: str,
    layout: str = "NN",
    batches: int = 1,
) -> Callable[[], Any]:
    """`call` on operands that hold anything, for `compile_ahead`. `sizes` is (M, N, K)."""
    m, n, k = sizes
    batch = (batches,) * (batches > 1)
    orders = [_axes(order, 2 + len(batch)) for order in LAYOUTS[layout]]
    layouts = list(zip(((*batch, m, k), (*batch, k, n)), orders, strict=True))
    return lambda: call(*(device.array(device.empty(s, dtype, order)) for s, order in layouts))


def _axes(order: str, rank: int) -> Shape:
    """From the slowest in memory to the fastest. A batch's matrices lie one after another."""
    *batch, rows, columns = range(rank)
    return (*batch, rows, columns) if order == "C" else (*batch, columns, rows)


def _stored(x: NDArray[Any], order: str) -> NDArray[Any]:
    axes = _axes(order, x.ndim)
    return np.ascontiguousarray(x.transpose(axes)).transpose(axes)


class Product:
    def __init__(
        self,
        device: Device,
        data: Pair,
        dtype: str,
        layout: str = "NN",
        accumulation: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        """`accumulation` is "float16" or "tf32" for variants that are allowed that much error."""
        self._device, self._data = device, data
        self.dtype, self.accumulation = dtype, accumulation
        a, b = (quantised(values, dtype) for values in data)
        self._out_dtype = np.dtype(out_dtype) if out_dtype else RESULT_TYPES[a.dtype]
        self._operands = tuple(
            device.asarray(_stored(x, order))
            for x, order in zip((a, b), LAYOUTS[layout], strict=True)
        )
        rows, (k, n) = math.prod(a.shape[:-1]), b.shape[-2:]
        self.flops = 2 * rows * n * k
        self.nbytes = a.nbytes + b.nbytes + rows * n * self._out_dtype.itemsize

        # float32 holds the float64 answer far more finely than a 16-bit result can.
        kept = {"int32": np.int32, "float16": np.float32, "bfloat16": np.float32}.get(
            self._out_dtype.name, np.float64
        )
        left, right = self._operands
        expected, largest = peers.float64_answer(device, left, right, kept)
        tolerance = self._tolerance(k, largest)
        self._case = Case(self._operands, Variant(lambda *_: expected), tolerance, self._out_dtype)

    def _tolerance(self, k: int, largest: float) -> Tolerance:
        """Errors add up like a random walk, so this is far tighter than reference.error_bound."""
        if self.dtype == "int8":
            return Tolerance()
        if self.accumulation == "tf32" or self.dtype in FLOAT8_TYPES:
            summing = 2 * 2**-10
        elif self.accumulation == "float16":
            summing = 2 * 2**-10 * math.sqrt(k / 16)  # Tensor cores round once for 16 terms.
        else:
            summing = (
                4 * float(np.finfo("f8" if self.dtype == "float64" else "f4").eps) * math.sqrt(k)
            )
        return Tolerance(float(ml_dtypes.finfo(self._out_dtype).eps), summing * largest)

    @property
    def peak_gflops(self) -> float | None:
        if self.dtype in FLOAT8_TYPES:  # Tensor cores take them at int8's rate.
            return peers.peak_gflops(self._device, "int8")
        return peers.peak_gflops(self._device, self.dtype, self.accumulation)

    def variant(self, call: Callable[..., Any] | Variant) -> VariantWithCase:
        """`call`, given these operands and checked against their answer."""
        plain = call if isinstance(call, Variant) else Variant(call)
        fields = {field.name: getattr(plain, field.name) for field in dataclasses.fields(Variant)}
        return VariantWithCase(**fields, case=self._case)

    def first_rows(self, call: Callable[..., Any]) -> NDArray[np.float64]:
        """Of what `call` computes, on the scale of the data before it was quantised."""
        out = self._new_out()
        call(*self._operands, out=out)
        view = self._device.view(out)
        rows = view._replace(shape=(min(_SAMPLED_ROWS, view.shape[0]), view.shape[1]))
        return dequantised(self._device.get(rows))

    def relative_error(self, call: Callable[..., Any]) -> float:
        """Over those rows, from float64 on the data before it was quantised, in Frobenius norm."""
        rows = self.first_rows(call)
        exact = self._data[0][: len(rows)].astype(np.float64) @ self._data[1].astype(np.float64)
        return float(np.linalg.norm(rows - exact) / np.linalg.norm(exact))

    def host_clock_us(self, call: Callable[..., Any]) -> float:
        """The published way: ten calls on the host's clock, and the mean of all but the first."""
        out, ends = self._new_out(), []
        for _ in range(10):
            call(*self._operands, out=out)
            self._device.synchronize()
            ends.append(time.perf_counter())
        return (ends[-1] - ends[0]) / 9 * 1e6

    def _new_out(self) -> Any:
        a, b = self._operands
        view = self._device.empty((a.shape[0], b.shape[1]), self._out_dtype)
        self._device.fill(view, 0xFF)
        return self._device.array(view)
