"""Sizes, strides and alignment in; the route and its launch out."""

from kernellab.kernels.gemm import portable, tensor_cores
from kernellab.kernels.gemm.problem import (
    ALIGNMENT,
    TENSOR_TYPES,
    Plan,
    Problem,
    Target,
    with_operands,
)

RUNGS = (*portable.RUNGS, *tensor_cores.RUNGS)
OURS, FASTEST = "ours", "fastest"


def plan(route: str, problem: Problem, target: Target) -> Plan:
    """`route` is a rung, OURS for the best rung, or FASTEST to allow cuBLAS too."""
    if route in portable.RUNGS:
        return portable.plan(route, problem, target)
    if route in tensor_cores.RUNGS:
        return tensor_cores.plan(route, problem, target)
    if route == FASTEST and target.has_cublas and _suits_cublas(problem, target):
        if problem.dtype == "int8":  # cuBLAS uses tensor cores only if both operands are K-major.
            return Plan("cublas", with_operands(problem, ("C",), ("F",), ALIGNMENT))
        return Plan("cublas", with_operands(problem, ("C", "F"), ("C", "F"), 1))
    return _plan_ours(problem, target)


def _plan_ours(problem: Problem, target: Target) -> Plan:
    if target.is_cpu:
        return portable.plan("row_panels", problem, target)
    if problem.dtype in TENSOR_TYPES and "wgmma" in target.instructions:
        # Lines that straddle cache lines cost double to fetch, and then sharing B pays.
        fitted = tensor_cores.plan("persistent", problem, target).problem
        straddles = not all(matrix.order(tensor_cores.LINE) for matrix in fitted[:2])
        rung = "clusters" if straddles and _is_large(problem, target) else "persistent"
        return tensor_cores.plan(rung, problem, target)
    if problem.dtype in TENSOR_TYPES and "mma.sync" in target.instructions:
        return tensor_cores.plan("mma_sync", problem, target)
    return portable.plan("double_buffered", with_operands(problem, ("C",), ("C",), 1), target)


def _is_large(problem: Problem, target: Target) -> bool:
    m, n, _ = problem.sizes
    return min(m, n) >= 256 and m * n > 128 * 256 * target.compute_units


def _suits_cublas(problem: Problem, target: Target) -> bool:
    """Whether cuBLAS takes the problem, and is the faster route by what was seen on an H100."""
    m, n, k = problem.sizes
    if problem.c.pitch("C") is None or max(max(each[2:4]) for each in problem[:3]) >= 2**31:
        return False
    has_wgmma = "wgmma" in target.instructions
    if problem.dtype == "int8":
        return not has_wgmma and n % 4 == k % 4 == 0 and problem.c.pitch("C", ALIGNMENT) is not None
    if problem.dtype not in TENSOR_TYPES or not has_wgmma:
        return True
    if all(matrix.order(ALIGNMENT) for matrix in problem[:3]):
        # Ours hides a tile's stores behind the next, so it wins where a block has four or more.
        is_widest = tensor_cores.best_tile(problem, target) == (128, 256)
        has_waves = m * n > 3 * 128 * 256 * target.compute_units
        return not (is_widest and has_waves and min(m, n, k) >= 256)
    # Misaligned rows leave cuBLAS an older kernel. Ours repacks them, which must be worth a pass.
    return min(m, n) < 128 or m * n * k < 2**30
