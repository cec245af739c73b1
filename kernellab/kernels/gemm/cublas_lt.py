"""cuBLASLt's heuristic candidates, through nvmath-python: today's form of the algorithm sweep."""

import weakref
from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.devices.view import View
from kernellab.kernels.gemm import cublas
from kernellab.kernels.gemm.problem import Problem

_WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper.


class Candidates:
    """The heuristic's best few for one problem, in its own order."""

    def __init__(self, device: Device, problem: Problem, wanted: int) -> None:
        if not cublas.is_present(device):
            raise Unavailable("cuBLASLt needs a CUDA device")
        try:
            from nvmath.bindings import cublasLt as lt
        except ImportError:
            raise Unavailable("cuBLASLt needs nvmath-python (the cuda12 or cuda13 extra)") from None
        self._device, self._lt = device, lt
        self._call = call = cublas.describe(problem, None)
        self._workspace = device.empty((_WORKSPACE_BYTES,), "u1")
        m, n, k = problem.sizes
        self._handle = self._create("")
        scalar_type = cublas.DATA_TYPES[call.one_and_zero.dtype.name]
        self._product = self._create("matmul_desc_", call.compute_type, scalar_type)
        for attribute, operand in (("TRANSA", call.b), ("TRANSB", call.a)):
            attribute = getattr(lt.MatmulDescAttribute, attribute)
            self._set("matmul_desc_", self._product, attribute, np.int32(operand.is_transposed))
        self._b = self._layout(call.operand_type, (n, k), call.b)
        self._a = self._layout(call.operand_type, (k, m), call.a)
        self._c = self._layout(call.result_type, (n, m), cublas.Operand(False, call.c_pitch))

        preference = self._create("matmul_preference_")
        for name, value in (
            ("MAX_WORKSPACE_BYTES", np.uint64(_WORKSPACE_BYTES)),
            ("REDUCTION_SCHEME_MASK", np.uint32(lt.ReductionScheme.COMPUTE_TYPE)),
        ):
            wish = getattr(lt.MatmulPreferenceAttribute, name)
            self._set("matmul_preference_", preference, wish, value)
        self._found, count = lt.MatmulHeuristicResult(wanted), np.zeros(1, np.int32)
        layouts = (self._b, self._a, self._c, self._c)
        search = (preference, wanted, self._found.ptr, count.ctypes.data)
        self._run("matmul_algo_get_heuristic", self._handle, self._product, *layouts, *search)
        # Each result starts with its algorithm.
        self._algorithms = [self._found[rank].ptr for rank in range(count[0])]

    def gemm(self, rank: int, a: View, b: View, c: View) -> None:
        if rank >= len(self._algorithms):
            raise Unavailable(f"the heuristic offers only {len(self._algorithms)} candidates")
        one = self._call.one_and_zero.ctypes.data
        zero, result = one + self._call.one_and_zero.itemsize, (c.offset, self._c)
        self._device.log_library_call("cublasLtMatmul")
        self._run(
            *("matmul", self._handle, self._product, one, b.offset, self._b, a.offset, self._a),
            *(zero, *result, *result, self._algorithms[rank]),
            *(self._workspace.offset, _WORKSPACE_BYTES, self._device.stream()),
        )

    def _run(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._lt, name)(*arguments)
        except self._lt.cuBLASLtError as error:
            raise Unavailable(f"refused by cuBLASLt: {error}") from None

    def _create(self, kind: str, *arguments: Any) -> int:
        made: int = self._run(f"{kind}create", *arguments)
        weakref.finalize(self, getattr(self._lt, f"{kind}destroy"), made)
        return made

    def _layout(self, data_type: int, shape: tuple[int, int], operand: cublas.Operand) -> int:
        stored = shape[::-1] if operand.is_transposed else shape
        return self._create("matrix_layout_", data_type, *stored, operand.pitch)

    def _set(self, kind: str, owner: int, attribute: Any, value: np.generic) -> None:
        held = np.array([value])
        self._run(f"{kind}set_attribute", owner, attribute, held.ctypes.data, held.nbytes)
