"""cublasGemmEx, through CuPy's bindings."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.devices.view import View
from kernellab.kernels.gemm.problem import Matrix, Problem

DEFAULT_ALGORITHM = -1
ALGORITHMS = (*range(-1, 24), *range(99, 116))
# cudaDataType_t, and cublasComputeType_t with the type of alpha and beta.
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}
_ACCUMULATIONS = {
    "float16": (64, "float16"),
    "float32": (68, "float32"),
    "float64": (70, "float64"),
    "int32": (72, "int32"),
    "tf32": (77, "float32"),
}
_NO_REDUCED_PRECISION_REDUCTION = 16
_REFUSALS = ("NOT_SUPPORTED", "INVALID_VALUE", "ARCH_MISMATCH")


class Operand(NamedTuple):
    """A matrix as the column-major cuBLAS sees its transpose."""

    is_transposed: bool
    pitch: int


class Call(NamedTuple):
    """cuBLAS computes Cᵀ = Bᵀ × Aᵀ, so B comes first and the result is row-major."""

    b: Operand
    a: Operand
    c_pitch: int
    operand_type: int
    result_type: int
    compute_type: int
    one_and_zero: np.ndarray[Any, Any]


def is_present(device: Device) -> bool:
    try:
        _handle(device)
    except Unavailable:
        return False
    return True


@functools.lru_cache(maxsize=1024)
def describe(problem: Problem, accumulation: str | None) -> Call:
    """By default sums are kept in float32, int32 or float64."""
    dtype = problem.dtype
    accumulation = accumulation or {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
    compute_type, scalar_type = _ACCUMULATIONS[accumulation]
    c_pitch = problem.c.pitch("C")
    if c_pitch is None:
        raise Unavailable("cuBLAS needs a row-major result")
    types = DATA_TYPES[dtype], DATA_TYPES["int32" if dtype == "int8" else dtype]
    return Call(
        _operand(problem.b),
        _operand(problem.a),
        c_pitch,
        *types,
        compute_type,
        np.array([1, 0], scalar_type),
    )


def _operand(matrix: Matrix) -> Operand:
    order = matrix.order(16) or matrix.order()
    if order is None or (pitch := matrix.pitch(order) or 0) >= 2**31:
        raise Unavailable("cuBLAS needs contiguous rows or columns")
    return Operand(order == "F", pitch)


def gemm(
    device: Device,
    a: View,
    b: View,
    c: View,
    problem: Problem,
    accumulation: str | None = None,
    algorithm: int = DEFAULT_ALGORITHM,
) -> None:
    handle, call = _handle(device), describe(problem, accumulation)
    library = _library()
    m, n, k = problem.sizes
    one = call.one_and_zero.ctypes.data
    device.log_library_call("cublasGemmEx")
    try:
        with device.activate():
            library.gemmEx(
                *(handle, call.b.is_transposed, call.a.is_transposed, n, m, k, one),
                *(b.offset, call.operand_type, call.b.pitch),
                *(a.offset, call.operand_type, call.a.pitch),
                *(one + call.one_and_zero.itemsize, c.offset, call.result_type, call.c_pitch),
                *(call.compute_type, algorithm),
            )
    except library.CUBLASError as error:
        if any(refusal in str(error) for refusal in _REFUSALS):
            raise Unavailable(f"refused by cuBLAS: {error}") from None
        raise


@functools.cache
def _library() -> Any:
    from cupy_backends.cuda.libs import cublas

    return cublas


def _handle(device: Device) -> int:
    return _thread_handle(device, threading.get_ident())


@functools.cache
def _thread_handle(device: Device, thread: int) -> int:
    """Our own, so that no setting of CuPy's reaches it and none of ours leaks out."""
    if not device.id.startswith("cuda"):
        raise Unavailable("cuBLAS needs a CUDA device")
    try:
        with device.activate():
            handle = int(_library().create())
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"cuBLAS cannot be loaded: {error}") from None
    # Otherwise cuBLAS may add up the parts of a split sum in float16.
    _library().setMathMode(handle, _NO_REDUCED_PRECISION_REDUCTION)
    return handle
