"""Plan direct.cl, which takes any problem."""

from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import (
    ALIGNMENT,
    CHANNELS_LAST,
    Plan,
    Problem,
    Target,
    Tensor,
    copied,
)

_THREADS = 128
_MOST_HELD_WEIGHTS, _MOST_HELD_BYTES = 100, 400
_MOST_UNROLLED_TAPS, _USABLE_REGISTERS = 25, 224
_PIXELS = ((1, 1), (2, 1), (4, 1), (7, 1), (1, 2), (1, 4), (2, 2), (4, 2), (7, 2), (2, 4), (4, 4))


class Tile(NamedTuple):
    rows: int
    columns: int
    lanes: int


def has_lanes(problem: Problem, lanes: int) -> bool:
    """Whether a thread can have this many channels, in whole groups, and all their weights."""
    is_square = problem.channels == problem.filters and lanes % problem.channels == 0
    has_runs = problem.x.has_runs(1, lanes) and problem.y.has_runs(1, lanes)
    weights, nbytes = lanes * problem.taps, lanes * problem.itemsize
    fits = weights <= _MOST_HELD_WEIGHTS and nbytes <= ALIGNMENT
    fits &= weights * problem.channels * problem.itemsize <= _MOST_HELD_BYTES
    return is_square and has_runs and fits


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    for lanes in (1, 2, 4, 8):
        if lanes == 1 or has_lanes(given, lanes):
            for rows, columns in _PIXELS:
                tile = Tile(rows, columns, lanes)
                if rows * columns * lanes <= 64 and _fits_32_bits(given, tile):
                    yield plan(given, target, tile)


def _fits_32_bits(problem: Problem, tile: Tile) -> bool:
    """A thread works out coordinates even for those of its outputs that lie past the edge."""
    is_near = max(problem.patch(tile.rows, tile.columns)) <= 2**30
    return is_near and _threads_in_image(problem, tile) <= 2**32 - _THREADS


def _threads_in_image(problem: Problem, tile: Tile) -> int:
    _, filters, height, width = problem.y.shape
    return filters // tile.lanes * ceil_div(height, tile.rows) * ceil_div(width, tile.columns)


def plan(given: Problem, target: Target, tile: Tile) -> Plan:
    problem = (
        given._replace(w=Tensor.dense(given.w.shape, CHANNELS_LAST)) if tile.lanes > 1 else given
    )
    threads = min(_THREADS, target.max_threads)
    groups = problem.y.shape[0] * ceil_div(_threads_in_image(problem, tile), threads)

    outputs, is_channels_last = tile.rows * tile.columns, problem.y.is_channels_last
    patch_h, patch_w = problem.patch(tile.rows, tile.columns)
    loads = min(patch_h * patch_w, outputs * problem.taps)
    # Fitted on an H100. A warp's access costs more if its threads are columns apart.
    per_access = 6 + (tile.lanes if is_channels_last else 2 * tile.columns)
    mixed = problem.channels if tile.lanes > 1 else 1
    per_channel = (loads / mixed + problem.taps) * per_access + outputs * tile.lanes * problem.taps
    instructions = problem.channels * per_channel + outputs * per_access + 150
    registers = loads * tile.lanes * problem.itemsize / 4 + outputs * tile.lanes
    cycles = (groups / target.compute_units + 2) * instructions * (1 + (registers / 128) ** 2)
    if tile.lanes * problem.itemsize < 4:  # Half of each load and of each register is unused.
        cycles *= 1.3
    # A loop over channels keeps each unrolled load's address in two registers, and may spill.
    has_loop = mixed != problem.channels and problem.taps <= _MOST_UNROLLED_TAPS
    if has_loop and not target.is_cpu and 3 * loads + 2 * problem.taps > _USABLE_REGISTERS:
        cycles *= 2

    defines = problem.defines() | {name.upper(): value for name, value in tile._asdict().items()}
    defines |= {"THREADS": threads, "CHANNELS_LAST": is_channels_last}
    defines |= {"LANE_BYTES": tile.lanes * problem.itemsize, "MIXED": mixed}
    defines["ONE_PASS"] = mixed == problem.channels
    return Plan("direct", tile, problem, copied(given, problem), defines, groups, cycles)
