"""A layer with too few tiles splits its sum: each slice of it has work-groups of its own.

Their float32 sums go to a workspace, and add_partial_sums.cl adds them up.
"""

import math
from collections.abc import Iterable

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import CHANNELS_LAST, Copies, Plan, Problem, Target, Tensor

_LAUNCH = 5000
_L2_BYTES_A_CYCLE = 20  # For each multiprocessor.
_SLICE_LATENCY = 60
_DOUBT = 1.1  # A split must be predicted to gain this much.
_THREADS = 128


def workspace_for(y: Tensor) -> Tensor:
    """One slice's sums."""
    return Tensor.dense(y.shape, CHANNELS_LAST if y.is_channels_last else None)


def lengths(whole: int, step: int, tiles: int, rooms: Iterable[int]) -> list[int]:
    """Of a slice, in whole steps, so that the tiles fill each of these numbers of work-groups."""
    found = {ceil_div(whole, step * max(room // tiles, 1)) * step for room in rooms}
    return sorted(length for length in found if length < whole)


def adding_cycles(slices: int, workspace: Tensor, target: Target) -> float:
    there_and_back = 8 * slices * math.prod(workspace.shape)
    moving = there_and_back / (_L2_BYTES_A_CYCLE * target.compute_units)
    return _LAUNCH + moving + _SLICE_LATENCY * slices


def sliced(plan: Plan, whole: int, length: int, workspace: Tensor, target: Target) -> Plan:
    """From a plan that writes to the workspace, and whose groups and cycles count every slice."""
    slices = ceil_div(whole, length)
    return plan._replace(
        copies=plan.copies._replace(y=None),
        defines=plan.defines | {"SLICES": slices, "SLICE_LENGTH": length},
        cycles=(plan.cycles + adding_cycles(slices, workspace, target)) * _DOUBT,
        slices=slices,
        workspace=workspace,
    )


def adding(given: Problem, workspace: Tensor, slices: int, target: Target) -> Plan:
    """The second launch."""
    y, is_channels_last = given.y, workspace.strides[1] == 1
    axis = 1 if is_channels_last else 3
    stored = 4 if y.has_runs(axis, 4) and workspace.has_runs(axis, 4) else 1
    problem, threads = given._replace(x=workspace), min(_THREADS, target.max_threads)
    defines = {"OFFSET": problem.defines()["OFFSET"], "PARTIAL_SUMS": slices}
    defines |= given.element_defines()
    defines |= {"CHANNELS_LAST": is_channels_last, "STORED": stored, "THREADS": threads}
    groups = ceil_div(math.prod(y.shape) // stored, threads)
    return Plan("add_partial_sums", (), problem, Copies(), defines, groups, 0, workspace=workspace)
