"""The narrow types on a GPU with mma.sync and no wgmma, from sm_75 on."""

from kernellab._arithmetic import ceil_div
from kernellab.kernels.gemm.choose.workspace import adding_cycles
from kernellab.kernels.gemm.problem import Choice, Problem, Target, slice_counts
from kernellab.kernels.gemm.tensor_cores import step_of

TILE, WIDE_TILE = (128, 128), (128, 256)
_STEP, _STEP_ALONE = 1000, 1300  # A second block on a multiprocessor fills the first one's waits.
_START_AND_END = 3  # As so many more steps.
# The wide tile loads a quarter less, but has no second block to hide its start and end. Estimates.
_WIDE_STEP, _WIDE_START_AND_END = 1850, 6


def choices(problem: Problem, target: Target) -> list[Choice]:
    units = target.compute_units
    return [
        Choice("mma_sync", tile, slices)
        for tile, rooms in ((TILE, [units, 2 * units]), (WIDE_TILE, [units]))
        for slices in sorted(slice_counts(problem, tile, step_of(problem), rooms))
    ]


def cycles(choice: Choice, problem: Problem, target: Target) -> float:
    """A rough model of the busiest multiprocessor."""
    blocks = ceil_div(problem.tiles(choice.tile) * choice.slices, target.compute_units)
    steps = ceil_div(problem.a.columns, step_of(problem) * choice.slices)
    if choice.tile == TILE:
        busy = (steps + _START_AND_END) * max(blocks * _STEP, _STEP_ALONE)
    else:
        busy = (steps + _WIDE_START_AND_END) * blocks * _WIDE_STEP
    return busy + adding_cycles(choice.slices, problem, target)
