"""cuBLASLt's heuristic candidates: today's form of the algorithm sweep. CuPy does not bind them."""

import ctypes
import functools
import weakref
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.devices.view import View
from kernellab.kernels.gemm import cublas
from kernellab.kernels.gemm.problem import Problem

_WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper.
_TRANSPOSE_FIRST, _TRANSPOSE_SECOND = 3, 4
_PREFER_WORKSPACE, _PREFER_REDUCTION_SCHEMES = 1, 3
_REDUCE_IN_COMPUTE_TYPE = 2


class _Candidate(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("status", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


@functools.cache
def _library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except (OSError, RuntimeError) as error:
        raise Unavailable(f"cuBLASLt cannot be loaded: {error}") from None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise Unavailable(f"refused by cuBLASLt: cublasLt{name} gave status {status}")


class Candidates:
    """The heuristic's best few for one problem, in its own order."""

    def __init__(self, device: Device, problem: Problem, wanted: int) -> None:
        if not cublas.is_present(device):
            raise Unavailable("cuBLASLt needs a CUDA device")
        self._device = device
        self._call = call = cublas.describe(problem, None)
        self._workspace = device.empty((_WORKSPACE_BYTES,), "u1")
        m, n, k = problem.sizes
        self._handle = self._create("")
        scalar_type = cublas.DATA_TYPES[call.one_and_zero.dtype.name]
        self._product = self._create("MatmulDesc", call.compute_type, scalar_type)
        for attribute, operand in ((_TRANSPOSE_FIRST, call.b), (_TRANSPOSE_SECOND, call.a)):
            self._set("MatmulDesc", self._product, attribute, c_int(operand.is_transposed))
        self._b = self._layout(call.operand_type, (n, k), call.b)
        self._a = self._layout(call.operand_type, (k, m), call.a)
        self._c = self._layout(call.result_type, (n, m), cublas.Operand(False, call.c_pitch))

        preference = self._create("MatmulPreference")
        self._set("MatmulPreference", preference, _PREFER_WORKSPACE, c_uint64(_WORKSPACE_BYTES))
        schemes = c_uint32(_REDUCE_IN_COMPUTE_TYPE)
        self._set("MatmulPreference", preference, _PREFER_REDUCTION_SCHEMES, schemes)
        found, count = (_Candidate * wanted)(), c_int()
        layouts = (self._b, self._a, self._c, self._c)
        search = (self._handle, self._product, *layouts, preference, wanted, found, byref(count))
        _call("MatmulAlgoGetHeuristic", *search)
        self._found = found[: count.value]

    def gemm(self, rank: int, a: View, b: View, c: View) -> None:
        import cupy

        if rank >= len(self._found):
            raise Unavailable(f"the heuristic offers only {len(self._found)} candidates")
        one = self._call.one_and_zero.ctypes.data
        zero, result = one + self._call.one_and_zero.itemsize, (c_void_p(c.offset), self._c)
        self._device.log_library_call("cublasLtMatmul")
        _call(
            "Matmul",
            *(self._handle, self._product, c_void_p(one)),
            *(c_void_p(b.offset), self._b, c_void_p(a.offset), self._a),
            *(c_void_p(zero), *result, *result, byref(self._found[rank])),
            *(c_void_p(self._workspace.offset), c_size_t(_WORKSPACE_BYTES)),
            c_void_p(cupy.cuda.get_current_stream().ptr),
        )

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        _call(f"{kind}Create", byref(made), *arguments)
        weakref.finalize(self, getattr(_library(), f"cublasLt{kind}Destroy"), made)
        return made

    def _layout(self, data_type: int, shape: tuple[int, int], operand: cublas.Operand) -> c_void_p:
        stored = shape[::-1] if operand.is_transposed else shape
        return self._create(
            "MatrixLayout", data_type, *map(c_uint64, stored), c_int64(operand.pitch)
        )

    @staticmethod
    def _set(kind: str, owner: c_void_p, attribute: int, value: Any) -> None:
        _call(f"{kind}SetAttribute", owner, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
