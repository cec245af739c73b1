"""All that notebooks/gemm.ipynb needs beside `kernellab`. A shape is (M, N, K)."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kernellab.devices.ahead import compile_ahead
from kernellab.devices.view import Shape
from kernellab.kernels.gemm import cublas, portable, tensor_cores
from kernellab.kernels.gemm.cases import LAYOUTS, Product, rehearsal
from kernellab.kernels.gemm.data import Pair, published_data, random_data
from kernellab.kernels.gemm.peers import cublas_gemm, cublas_lt_candidates, numpy_blas
from kernellab.kernels.gemm.public import matmul
from kernellab.kernels.gemm.run import FOLDER
from kernellab.kernels.gemm.variants import rung
from kernellab.results.comparison import Comparison
from kernellab.results.plots import plot_speed_and_error
from kernellab.results.tables import digits

if TYPE_CHECKING:
    from kernellab.experiment.handle import Experiment

__all__ = [
    "FOLDER",
    "INSTRUCTIONS",
    "LADDERS",
    "LAYOUTS",
    "Bench",
    "cublas_gemm",
    "cublas_lt_candidates",
    "numpy_blas",
    "plot_speed_and_error",
    "published_data",
    "random_data",
    "rung",
    "shape_of",
]

_NARROW_RUNGS = ("double_buffered", "row_panels", *tensor_cores.RUNGS)
LADDERS = {
    ("float32", "NN"): portable.RUNGS,
    ("float16", "NN"): _NARROW_RUNGS,
    ("int8", "NT"): _NARROW_RUNGS,
}
"""The rungs that each type and layout is measured on."""
INSTRUCTIONS = {"FMA": r"fma\.rn\.f32", "mma": r"\bmma\.sync", "wgmma": r"wgmma\.mma_async"}
"""What to count in the PTX, to see which unit does the multiplying."""

Entries = Mapping[str, tuple[Product, Any]]
"""By a variant's name: its operands, and the callable that multiplies them."""
Rows = list[dict[Any, Any]]


def shape_of(case: Any) -> Shape:
    return int(case.m), int(case.n), int(case.k)


class Bench:
    """Makes products on an experiment's device, and measures them."""

    def __init__(self, lab: "Experiment") -> None:
        self._lab, self._device = lab, lab.device
        self.has_cublas = cublas.is_present(lab.device)
        self.maker = "cuBLAS" if self.has_cublas else "our kernels"
        """Whose product `best_known` gives."""
        self.algorithms = cublas.ALGORITHMS if self.has_cublas else cublas.ALGORITHMS[:2]
        self.peers: dict[str, Any] = {"cuBLAS": cublas_gemm()}
        if not self.has_cublas:
            self.peers["NumPy"] = numpy_blas

    def compile(self, shape: Shape, cases: Iterable[Any]) -> None:
        """On all cores: our kernels take longer to compile than to measure."""
        wanted = [(rung(name), shape, *kind) for kind, names in LADDERS.items() for name in names]
        wanted += [(matmul, shape, dtype, layout) for dtype, _ in LADDERS for layout in LAYOUTS]
        wanted += [(rung("ours"), shape, dtype, "NN") for dtype, _ in LADDERS]
        wanted += [(rung("ours"), shape_of(case), case.dtype, case.layout) for case in cases]
        compile_ahead(self._device, [rehearsal(self._device, *each) for each in wanted])

    def product(
        self, data: Pair, dtype: str, layout: str = "NN", sums: str | None = None
    ) -> Product:
        """`sums` is "float16" or "tf32" for variants that are allowed that much error."""
        return Product(self._device, data, dtype, layout, sums)

    def best_known(self, product: Product) -> Callable[..., Any]:
        return cublas_gemm(product.accumulation) if self.has_cublas else rung("ours")

    def with_best_known(self, products: Mapping[str, Product]) -> Entries:
        return {name: (each, self.best_known(each)) for name, each in products.items()}

    def measure(self, name: str, entries: Entries, **options: Any) -> Comparison:
        """Variants that each have their own operands, such as one for each type."""
        products = [product for product, _ in entries.values()]
        variants = {label: product.variant(call) for label, (product, call) in entries.items()}
        options |= {"flops": products[0].flops, "nbytes": min(each.nbytes for each in products)}
        options["peak_gflops"] = max(each.peak_gflops or 0 for each in products)
        return self._lab.compare(name, variants, reference=None, call_every=3, **options)

    def race(
        self, name: str, product: Product, calls: Mapping[str, Any], **options: Any
    ) -> Comparison:
        """Variants that share their operands."""
        entries = {label: (product, call) for label, call in calls.items()}
        return self.measure(name, entries, **options)

    def first_outputs(self, products: Mapping[str, Product]) -> Rows:
        rows: Rows = []
        for dtype, (product, call) in self.with_best_known(products).items():
            rows.append({"type": dtype, "relative error": f"{product.relative_error(call):.1e}"})
            rows[-1] |= {i: f"{x:.4f}" for i, x in enumerate(product.first_rows(call)[0, :10])}
        return rows

    def errors(self, result: Comparison, entries: Entries) -> dict[str, float]:
        """Each device variant's relative error from float64; NaN if it could not run."""
        return {
            label: product.relative_error(call) if result.median(label) else math.nan
            for label, (product, call) in entries.items()
            if call is not numpy_blas
        }

    def two_clocks(self, result: Comparison, entries: Entries) -> Rows:
        return [
            {"variant": label, "the published way, µs": digits(product.host_clock_us(call))}
            | {"device time, cold cache, µs": digits(result.median(label) or 0)}
            for label, (product, call) in entries.items()
            if result.row(label).status == "ok" and call is not numpy_blas
        ]

    def shares(self, ladders: Mapping[str, Comparison]) -> Rows:
        """Each rung's speed as a share of the fastest peer's."""
        return [
            {"rung": name} | {t: _share(each, name, self.peers) for t, each in ladders.items()}
            for name in (*portable.RUNGS, *tensor_cores.RUNGS)
        ]


def _share(result: Comparison, name: str, peers: Collection[str]) -> str:
    timed = [label for label, row in result.rows.items() if row.status == "ok"]
    ratios = [result.speedup(name, peer).ratio for peer in peers if {name, peer} <= {*timed}]
    return f"{min(ratios):.1%}" if ratios else ""
