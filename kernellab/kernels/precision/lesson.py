"""All that notebooks/precision.ipynb needs beside `kernellab`. A shape is (M, N, K)."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernellab.devices.errors import Unavailable
from kernellab.devices.view import Shape
from kernellab.kernels.gemm import lesson as gemm
from kernellab.kernels.gemm import model
from kernellab.kernels.gemm.cases import Product
from kernellab.kernels.gemm.data import Pair, random_data
from kernellab.kernels.gemm.emulate import emulation
from kernellab.kernels.gemm.lesson import Entries, Rows, shape_of
from kernellab.kernels.gemm.peers import peak_gflops
from kernellab.kernels.gemm.public import matmul
from kernellab.kernels.gemm.run import FOLDER, problem_of, target_of
from kernellab.kernels.mma import has_mma_sync
from kernellab.results.comparison import Comparison
from kernellab.results.plots import plot_speed_and_error

__all__ = [
    "FOLDER",
    "PEERS",
    "Bench",
    "measured_errors",
    "modelled_errors",
    "positive",
    "random_data",
    "shape_of",
]

_FLOAT8 = "float8_e4m3fn"
_MODELLED_SIDE = 16
_SCALED_MM = "torch._scaled_mm"
PEERS = ("cuBLAS", "NumPy", _SCALED_MM)


def positive(data: Pair) -> Pair:
    """Truncation always errs toward zero, and in these sums nothing cancels that."""
    return np.abs(data[0]), np.abs(data[1])


def _as_three_products(data: Pair) -> Pair:
    """Operands three times as deep, whose product is low × high + high × low + high × high."""
    (a, b), (a_high, b_high) = data, (each.astype(np.float16) for each in data)
    return np.hstack([a - a_high, a_high, a_high]), np.vstack([b_high, b - b_high, b_high])


def _relative_error(rows: Any, data: Pair) -> float:
    exact = data[0][: len(rows)].astype(np.float64) @ data[1].astype(np.float64)
    return float(np.linalg.norm(rows - exact) / np.linalg.norm(exact))


def modelled_errors(data: Pair) -> Rows:
    """In a corner of the product: the error that a NumPy model of the tensor cores predicts."""
    corner = data[0][:_MODELLED_SIDE], data[1][:, :_MODELLED_SIDE]
    k = corner[0].shape[1]
    results = {"plain float32": model.plain(*corner)}
    results |= {f"promoted every {n} of K": model.emulated(*corner, n) for n in (32, 128) if n < k}
    results["never promoted"] = model.emulated(*corner, k)
    return [
        {"sums": name, "relative error": f"{_relative_error(result, corner):.1e}"}
        for name, result in results.items()
    ]


def measured_errors(results: Mapping[str, Comparison]) -> Rows:
    """For each of `meet_peer`'s float32 cases: the device variants' errors from float64."""
    lines = (
        {"case": name}
        | {
            label: f"{row.facts['relative_error']:.2e}"
            for label, row in result.rows.items()
            if "relative_error" in row.facts
        }
        for name, result in results.items()
    )
    return [line for line in lines if len(line) > 1]


def _scaled_mm() -> Callable[..., Any]:
    """With scales of one, and its accurate sums."""

    @functools.cache
    def pytorch() -> tuple[Any, Any]:
        try:
            import torch
        except ImportError:
            raise Unavailable("PyTorch is not installed") from None
        if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
            raise Unavailable("torch._scaled_mm needs PyTorch on sm_89 or later")
        return torch, torch.ones((), device="cuda")

    @functools.cache
    def tensor(address: int, shape: Shape, itemsize: int) -> Any:
        """DLPack does not carry these types everywhere, so the bytes are borrowed."""
        torch, _ = pytorch()
        interface = {"data": (address, False), "shape": shape, "typestr": f"<i{itemsize}"}
        holder = type("Bytes", (), {"__cuda_array_interface__": interface | {"version": 2}})
        dtype = torch.float8_e4m3fn if itemsize == 1 else torch.bfloat16
        return torch.as_tensor(holder()).view(dtype)

    def variant(a: Any, b: Any, out: Any) -> None:
        torch, one = pytorch()
        left, right, result = (tensor(x.data.ptr, x.shape, x.itemsize) for x in (a, b.T, out))
        torch._scaled_mm(left, right.T, one, one, out_dtype=torch.bfloat16, out=result)

    return variant


class _MayEmulate(Product):
    @property
    def peak_gflops(self) -> float | None:
        """Three float16 products can beat float32's peak."""
        by_halves = (peak_gflops(self._device, "float16") or 0) / 3
        return max(super().peak_gflops or 0, by_halves) or None


class Bench(gemm.Bench):
    """Every variant multiplies the same float32 data, narrowed as it needs, with B transposed."""

    def emulated(self, a: Any, b: Any, out: Any) -> None:
        """`emulate=True` as a variant that is unavailable where it would be the plain product."""
        left, right, result = map(self._device.view, (a, b, out))
        self._require_emulation(problem_of(left, right, result))
        matmul(a, b, out=out, emulate=True)

    @functools.cache  # noqa: B019  A bench lasts as long as its notebook.
    def _require_emulation(self, problem: Any) -> None:
        if not emulation(problem, target_of(self._device, False)):
            raise Unavailable("kl.matmul emulates only on sm_90, and only where that is faster")

    @property
    def summed_outside_tensor_cores(self) -> list[str]:
        """The variants of three products whose long sums are made by ordinary additions here."""
        has_tensor_cores = has_mma_sync(self._device.info.instructions, "float16")
        return ["emulated"] + ["three products"] * (not has_tensor_cores)

    def in_float32(self, data: Pair) -> Entries:
        product = _MayEmulate(self._device, data, "float32", "NT")
        return {
            "float32": (product, self.best_known(product)),
            "emulated": (product, self.emulated),
        }

    def by_halves(self, data: Pair) -> Entries:
        """float16 products into float32, by our ordinary kernels, which never promote a sum."""
        call = functools.partial(matmul, vendor=False, out_dtype="float32")
        forms = {"one product": data, "three products": _as_three_products(data)}
        return {
            name: (Product(self._device, form, "float16", "NT", out_dtype="float32"), call)
            for name, form in forms.items()
        }

    def every_way(self, data: Pair) -> Entries:
        entries = dict(self.in_float32(data))
        dtypes = ["float64"] * self._device.info.has_float64 + ["float16", "bfloat16", "int8"]
        entries |= {dtype: (self.product(data, dtype, "NT"), matmul) for dtype in dtypes}
        if self.has_cublas:
            tf32 = functools.partial(matmul, tf32=True)
            entries["TF32"] = self.product(data, "float32", "NT", "tf32"), tf32
        return entries | {t: self._in_8_bits(data, t) for t in (_FLOAT8, "float8_e5m2")}

    def _in_8_bits(self, data: Pair, dtype: str) -> tuple[Product, Any]:
        product = Product(self._device, data, dtype, "NT", out_dtype="bfloat16")
        return product, functools.partial(matmul, out_dtype="bfloat16")

    def meet_peer(self, name: str, case: Any) -> Comparison:
        """A case of float32 or e4m3: our kernels, and kl.matmul, beside the best library's."""
        m, n, k = shape_of(case)
        data = random_data(m, n, k, self._seed)
        if case.dtype == "float32":
            product: Product = _MayEmulate(self._device, data, "float32", "NT")
            call, peers = functools.partial(matmul, emulate=True), self.peers
        else:
            product, call = self._in_8_bits(data, _FLOAT8)
            peers = {_SCALED_MM: _scaled_mm()} if self.has_cublas else self.peers
        calls = peers | {"ours": functools.partial(call, vendor=False), "kl.matmul": call}
        result = self.race(name, product, calls)
        if case.dtype == "float32":  # In 8 bits, rounding the operands hides all else.
            entries = {label: (product, each) for label, each in calls.items()}
            for label, error in self.errors(result, entries).items():
                result.add_facts(label, {"relative_error": error} if error > 0 else {})
        return result

    def errors_from(self, data: Pair, result: Comparison, entries: Entries) -> dict[str, float]:
        """Each variant's relative error from float64 on `data`; NaN if it could not run."""
        return {
            label: _relative_error(product.first_rows(call), data)
            if result.median(label)
            else math.nan
            for label, (product, call) in entries.items()
        }

    def speed_against_error(self, result: Comparison, errors: Any) -> Any:
        timed = {name: error for name, error in errors.items() if result.median(name)}
        return self._lab.figure("Speed against error.", plot_speed_and_error(result, timed))
