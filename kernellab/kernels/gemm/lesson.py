"""All that notebooks/gemm.ipynb needs beside `kernellab`. A shape is (M, N, K)."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kernellab.devices.ahead import compile_ahead
from kernellab.devices.view import Shape
from kernellab.kernels.gemm import cublas, portable, tensor_cores
from kernellab.kernels.gemm.cases import LAYOUTS, Product, rehearsal
from kernellab.kernels.gemm.data import Pair, batches_of, published_data, random_data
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
    "Bench",
    "cublas_gemm",
    "cublas_lt_candidates",
    "numpy_blas",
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

_IDEAS = {
    "naive": ("naive.cl", "const u32 row", "STORE_C"),
    "coalesced": ("coalesced.cl", "const u32 row"),
    "shared_tiles": ("shared_tiles.cl", "for (u32 first", "  }"),
    "register_tiles": ("register_tiles.cl", "i < DEPTH", "BARRIER"),
    "double_buffered": ("double_buffered.cl", "NO_UNROLL for", "FETCH(buffer"),
    "row_panels": ("row_panels.cl", "held[r] += factors"),
    "mma": ("../mma.h", "d (16 × 8) += a × b", "m16n8k32"),
    "mma_sync": ("mma_sync.cu", "NO_UNROLL for", "multiply(totals"),
    "wgmma_tma": ("wgmma_tma.cu", "NO_UNROLL for", "advance()"),
    "slices": ("add_slices.cl", "Sums total", "  }"),
    "split_k": ("cluster_sums.h", "if (slice != finisher)", "add_received("),
    "producer_consumer": ("pipeline.h", "if (warp >= CONSUMERS * 4)", "consume(product"),
}
"""The file that holds each idea, and texts in its first and last lines."""

Entries = Mapping[str, tuple[Product, Any]]
"""By a variant's name: its operands, and the callable that multiplies them."""
Rows = list[dict[Any, Any]]


def shape_of(case: Any) -> Shape:
    return int(case.m), int(case.n), int(case.k)


class Bench:
    """Makes products on an experiment's device, and measures them."""

    def __init__(self, lab: "Experiment", seed: int = 0) -> None:
        self._lab, self._device, self._seed = lab, lab.device, seed
        self.has_cublas = cublas.is_present(lab.device)
        self.maker = "cuBLAS" if self.has_cublas else "our kernels"
        """Whose product `best_known` gives."""
        self.peers: dict[str, Any] = {"cuBLAS": cublas_gemm()}
        if not self.has_cublas:
            self.peers["NumPy"] = numpy_blas

    def compile(self, shape: Shape, cases: Iterable[Any]) -> None:
        """On all cores: our kernels take longer to compile than to measure."""
        wanted = [(rung(name), shape, *kind) for kind, names in LADDERS.items() for name in names]
        wanted += [(matmul, shape, dtype, layout) for dtype, _ in LADDERS for layout in LAYOUTS]
        wanted += [(rung("ours"), shape, dtype, "NN") for dtype, _ in LADDERS]
        calls = [rehearsal(self._device, *each) for each in wanted]
        calls += [
            rehearsal(self._device, rung("ours"), shape_of(c), c.dtype, c.layout, batches_of(c))
            for c in cases
        ]
        compile_ahead(self._device, calls)

    def product(
        self, data: Pair, dtype: str, layout: str = "NN", sums: str | None = None
    ) -> Product:
        """`sums` is "float16" or "tf32" for variants that are allowed that much error."""
        return Product(self._device, data, dtype, layout, sums)

    def as_published(self, shape: Shape) -> dict[str, Product]:
        data, sums = published_data(*shape), {"float32": None, "float16": "float16", "int8": None}
        return {dtype: self.product(data, dtype, sums=each) for dtype, each in sums.items()}

    def in_each_precision(self, data: Pair) -> dict[str, Product]:
        """Each way to trade accuracy for speed, with B transposed."""
        dtypes = ("float32", "float16", "bfloat16", "int8")
        products = {dtype: self.product(data, dtype, "NT") for dtype in dtypes}
        if self.has_cublas:
            products["TF32"] = self.product(data, "float32", "NT", sums="tf32")
            products["float16, float16 sums"] = self.product(data, "float16", "NT", sums="float16")
        return products

    def algorithms(self, product: Product) -> dict[str, Any]:
        """cublasGemmEx with each value. Without cuBLAS, two are enough to say so."""
        values = cublas.ALGORITHMS if self.has_cublas else cublas.ALGORITHMS[:2]
        return {f"algorithm {n}": cublas_gemm(product.accumulation, n) for n in values}

    def by_each_maker(self, products: Mapping[str, Product]) -> Entries:
        entries: dict[str, tuple[Product, Any]] = {}
        entries |= {f"cuBLAS {t}": (p, cublas_gemm(p.accumulation)) for t, p in products.items()}
        entries |= {f"ours {t}": (p, rung("ours")) for t, p in products.items()}
        if not self.has_cublas:
            entries |= {f"NumPy {t}": (p, numpy_blas) for t, p in products.items()}
        return entries

    def in_each_layout(self, data: Pair, dtype: str) -> Entries:
        calls: dict[str, Any] = {"cuBLAS": cublas_gemm(), "kl.matmul": matmul}
        stored = {layout: self.product(data, dtype, layout) for layout in LAYOUTS}
        return {f"{by} {at}": (stored[at], calls[by]) for at in stored for by in calls}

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
        result = self._lab.compare(name, variants, reference=None, call_every=3, **options)
        _name_cublas_kernels(result)
        return result

    def race(
        self, name: str, product: Product, calls: Mapping[str, Any], **options: Any
    ) -> Comparison:
        """Variants that share their operands."""
        entries = {label: (product, call) for label, call in calls.items()}
        return self.measure(name, entries, **options)

    def types_by_size(
        self, products: Mapping[str, Product], shape: Shape, divisors: Iterable[int]
    ) -> dict[str, Comparison]:
        """These products' types on random data, with M, N and K divided by each divisor."""
        results = {}
        for divisor in divisors:
            m, n, k = (max(side // divisor, 1) for side in shape)
            label, data = f"{m}×{n}×{k}", random_data(m, n, k, self._seed)
            smaller = {t: self.product(data, t, sums=p.accumulation) for t, p in products.items()}
            results[label] = self.measure(f"types at {label}", self.with_best_known(smaller))
        return results

    def ladders(self, data: Pair) -> dict[str, Comparison]:
        """By type: every rung, and the peers."""
        return {
            dtype: self.race(
                f"ladder, {dtype}",
                self.product(data, dtype, layout),
                {name: rung(name) for name in names} | self.peers,
                instructions=INSTRUCTIONS,
            )
            for (dtype, layout), names in LADDERS.items()
        }

    def split_or_not(self, shape: Shape, dtypes: Iterable[str]) -> dict[str, Comparison]:
        """By type: our best kernel, the best without split-K, and the peers."""
        calls = {"split-K": rung("ours"), "unsplit": rung("unsplit")}
        layouts = {dtype: "NN" if dtype == "float32" else "NT" for dtype in dtypes}
        wanted = [(call, shape, *kind) for kind in layouts.items() for call in calls.values()]
        compile_ahead(self._device, [rehearsal(self._device, *each) for each in wanted])
        m, n, k = shape
        data = random_data(m, n, k, self._seed)
        calls |= self.peers
        return {
            dtype: self.race(f"split-K, {dtype}", self.product(data, dtype, layout), calls)
            for dtype, layout in layouts.items()
        }

    def meet_peers(self, cases: Mapping[str, Any]) -> dict[str, Comparison]:
        results, calls = {}, {"ours": rung("ours"), "kl.matmul": matmul} | self.peers
        for name, case in cases.items():
            m, n, k = shape_of(case)
            data = random_data(m, n, k, self._seed, batches=batches_of(case))
            results[name] = self.race(name, self.product(data, case.dtype, case.layout), calls)
        return results

    def source(self, *ideas: str) -> Any:
        """The lines that hold these rungs' ideas."""
        parts = (
            self._lab.listing(FOLDER / file, *at) for file, *at in map(_IDEAS.__getitem__, ideas)
        )
        return functools.reduce(operator.add, parts)

    def speed_against_error(self, result: Comparison, errors: Mapping[str, float]) -> Any:
        timed = {name: error for name, error in errors.items() if result.median(name)}
        caption = f"Speed against error, by {self.maker}."
        return self._lab.figure(caption, plot_speed_and_error(result, timed))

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
            if any(each.median(name) for each in ladders.values())
        ]


def _name_cublas_kernels(result: Comparison) -> None:
    """They are compiled beforehand, so equal names mean equal code. Ours differ by macros."""
    for name, row in result.rows.items():
        is_traced = row.launches and all(each.time_us is not None for each in row.launches)
        if is_traced and str(row.facts.get("kernels")).startswith("cublas"):
            kernels = (k.kernel + f" on a grid of {k.grid}" * bool(k.grid) for k in row.launches)
            result.add_facts(name, {"library_kernels": "; ".join(kernels)})


def _share(result: Comparison, name: str, peers: Collection[str]) -> str:
    timed = [label for label, row in result.rows.items() if row.status == "ok"]
    ratios = [result.speedup(name, peer).ratio for peer in peers if {name, peer} <= {*timed}]
    return f"{min(ratios):.1%}" if ratios else ""
