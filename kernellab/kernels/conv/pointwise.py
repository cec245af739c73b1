"""Plan pointwise.cu, for 16-bit 1 × 1 layers with few channels and filters."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import (
    CHANNELS_LAST,
    Copies,
    Plan,
    Problem,
    Target,
    Tensor,
    copied,
)
from kernellab.kernels.conv.tensor_cores import CHUNK, STEP

_MOST_WEIGHTS = 1 << 14
"""Every block fetches them all."""
_MOST_FRAGMENTS = 16
"""Of x, in four registers each."""
_MOST_PIXELS = 1 << 30
_MANY_PIXELS = 512  # For each multiprocessor.
_REGISTERS, _OTHER_REGISTERS = 1 << 16, 48
_BLOCK_OVERHEAD_BYTES = 1 << 10
_WANTED_RUN_BYTES = 3 << 10


class Tile(NamedTuple):
    rows: int
    """Of 16 pixels, for each warp."""
    warps: int


def _padded(length: int) -> int:
    return ceil_div(length, 16) * 16


def _pitch(length: int) -> int:
    return length if length % 16 else length + 8


def takes(problem: Problem) -> bool:
    is_dense = all(each == Tensor.dense(each.shape, CHANNELS_LAST) for each in problem[:3:2])
    is_small = _padded(problem.channels) * _padded(problem.filters) <= _MOST_WEIGHTS
    is_plain = problem.is_half and problem.is_pointwise and problem.groups == 1
    return is_plain and is_dense and is_small and _pixels(problem) <= _MOST_PIXELS


def suits(problem: Problem, target: Target) -> bool:
    """The other kernels would pad the arrays, or leave much of a step or of a tile empty."""
    is_padded = problem.channels % CHUNK or problem.filters % CHUNK
    is_stream = _pixels(problem) >= _MANY_PIXELS * target.compute_units
    return bool(is_padded) or problem.channels < STEP or (is_stream and problem.filters < STEP)


def _pixels(problem: Problem) -> int:
    return math.prod(problem.y.shape) // problem.filters


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    problem = given._replace(w=Tensor.dense(given.w.shape))
    for tile in itertools.starmap(Tile, itertools.product((1, 2, 4), (4, 8, 16))):
        if takes(problem) and (found := _plan(problem, target, tile)):
            yield found._replace(copies=copied(given, problem))


def _plan(problem: Problem, target: Target, tile: Tile) -> Plan | None:
    channels, filters, threads = problem.channels, problem.filters, 32 * tile.warps
    fragments = tile.rows * ceil_div(channels, 16)
    run_bytes = 2 * 16 * tile.rows * (_pitch(channels) + _pitch(filters))
    shared_bytes = 2 * _padded(filters) * _pitch(channels) + tile.warps * run_bytes
    # With an odd number of channels, each pair of them takes two loads.
    registers = (4 + channels % 2) * fragments + 16 * tile.rows + _OTHER_REGISTERS
    room = (target.shared_bytes + _BLOCK_OVERHEAD_BYTES) // (shared_bytes + _BLOCK_OVERHEAD_BYTES)
    residents = min(room, _REGISTERS // (threads * registers))
    if not residents or fragments > _MOST_FRAGMENTS:
        return None
    runs = ceil_div(_pixels(problem), 16 * tile.rows)
    groups = min(ceil_div(runs, tile.warps), residents * target.compute_units)
    # No time is modelled: plans near these sizes were all about as fast.
    cycles = abs(math.log(run_bytes / _WANTED_RUN_BYTES)) + abs(math.log(tile.warps / 8))

    defines = problem.defines() | {"CHANNELS": channels, "FILTERS": filters, "ROWS": tile.rows}
    defines |= {"THREADS": threads, "RESIDENTS": residents, "SHARED_BYTES": shared_bytes}
    return Plan("pointwise", tile, problem, Copies(), defines, groups, cycles, shared_bytes)
