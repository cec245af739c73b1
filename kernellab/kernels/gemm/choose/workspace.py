"""What split-K through a workspace costs on a GPU."""

from kernellab.kernels.gemm.problem import Problem, Target

_LAUNCH = 5000
_L2_BYTES_A_CYCLE = 20  # For each multiprocessor.
_SLICE_LATENCY = 60


def adding_cycles(slices: int, problem: Problem, target: Target) -> float:
    if slices == 1:
        return 0
    return _LAUNCH + moving_cycles(slices, problem, target) + _SLICE_LATENCY * slices


def moving_cycles(slices: int, problem: Problem, target: Target) -> float:
    m, n, _ = problem.sizes
    there_and_back = 2 * slices * problem.products * m * n * problem.sum_bytes
    return there_and_back / (_L2_BYTES_A_CYCLE * target.compute_units)
