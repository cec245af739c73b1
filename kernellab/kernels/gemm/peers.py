"""cuBLAS and NumPy as variants that take (a, b, out)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernellab.arrays.kinds import device_of, to_numpy
from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.devices.view import View
from kernellab.kernels.gemm import cublas, reference
from kernellab.kernels.gemm.cublas_lt import Candidates
from kernellab.kernels.gemm.data import quantised
from kernellab.kernels.gemm.problem import FLOAT8_TYPES
from kernellab.kernels.gemm.public import RESULT_TYPES
from kernellab.kernels.gemm.run import problem_of
from kernellab.kernels.gemm.widen import widened
from kernellab.measure.ceilings import best_time_us
from kernellab.measure.variant import Variant

_PEAK_SIDE = 4096
_EXACT_INT8_TERMS = 1024  # This many products of int8 add up exactly in float32.


def _on_device(*arrays: Any) -> tuple[Device, list[View]]:
    device = device_of(arrays[0])
    if device is None:
        raise Unavailable("cuBLAS needs device arrays")
    return device, list(map(device.view, arrays))


def cublas_gemm(
    accumulation: str | None = None, algorithm: int = cublas.DEFAULT_ALGORITHM
) -> Callable[..., Any]:
    """cublasGemmEx on the operands as they are. `accumulation` may be "float16" or "tf32"."""

    def variant(a: Any, b: Any, out: Any) -> None:
        device, (left, right, result) = _on_device(a, b, out)
        problem = problem_of(left, right, result)
        cublas.gemm(device, left, right, result, problem, accumulation, algorithm)

    return variant


def cublas_lt_candidates(count: int) -> dict[str, Callable[..., Any]]:
    """cublasLtMatmul with each of its heuristic's first choices, and a 32 MiB workspace."""
    found: dict[Any, Candidates] = {}

    def candidate(rank: int) -> Callable[..., Any]:
        def variant(a: Any, b: Any, out: Any) -> None:
            device, views = _on_device(a, b, out)
            key = (device, problem_of(views[0], views[1], views[2]))
            if key not in found:
                found[key] = Candidates(*key, count)
            found[key].gemm(rank, *views)

        return variant

    return {f"candidate {rank + 1}": candidate(rank) for rank in range(count)}


@functools.cache
def peak_gflops(device: Device, dtype: str, accumulation: str | None = None) -> float | None:
    """cuBLAS's rate on a large product in its favourite layout; None where there is no cuBLAS."""
    if not cublas.is_present(device):
        return None
    tile = np.random.default_rng(0).uniform(-1, 1, (_PEAK_SIDE // 16, _PEAK_SIDE))
    a = device.asarray(np.tile(quantised(tile, dtype), (16, 1)))
    out = device.array(device.empty(a.shape, RESULT_TYPES[a.dtype]))
    multiply = functools.partial(cublas_gemm(accumulation), a, a.T, out)
    try:
        return 2 * _PEAK_SIDE**3 / best_time_us(device, multiply) / 1e3
    except Unavailable:
        return None


def _by_blas(a: Any, b: Any, out: Any) -> None:
    """BLAS has no narrow types, and NumPy's own loops for them are far slower than widening."""
    if a.dtype.itemsize >= 4:
        np.matmul(a, b, out=out)
    else:
        wide = np.float64 if a.dtype == np.int8 and a.shape[-1] > _EXACT_INT8_TERMS else np.float32
        out[...] = a.astype(wide) @ b.astype(wide)


numpy_blas = Variant(_by_blas, host=True)


def float64_answer(device: Device, a: Any, b: Any, dtype: Any) -> tuple[Any, float]:
    """The product as `dtype`, on a GPU where that is quicker; and its largest size."""
    with device.activate():
        if cublas.is_present(device):
            exact = _widened(device, a) @ _widened(device, b)
        else:
            exact = reference.matmul(to_numpy(a), to_numpy(b))
        return exact.astype(dtype, order="C", copy=False), float(max(exact.max(), -exact.min()))


def _widened(device: Device, x: Any) -> Any:
    if x.dtype.name == "bfloat16":  # The upper half of a float32. Not every CuPy can convert it.
        bits = device.array(device.view(x)._replace(dtype=np.dtype(np.uint16)))
        x = bits.astype(np.uint32) << 16
        x = device.array(device.view(x)._replace(dtype=np.dtype(np.float32)))
    elif x.dtype.name in FLOAT8_TYPES:
        x = device.array(widened(device, device.view(x)))
    return x.astype(np.float64)
