"""Plan depthwise.cl."""

from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import Copies, Plan, Problem, Target

_LANES = 8
_MOST_FLOATS = 6 << 10  # A thread's weights, or its patch, stay in a 32 KiB cache.
_MOST_COLUMNS = 128
_THREADS_PER_CORE = 4


class Tile(NamedTuple):
    held: int
    rows: int
    run: int


def plans(problem: Problem, target: Target) -> Iterator[Plan]:
    x, y = problem.x, problem.y
    # Coordinates are worked out even for outputs past the edge.
    if problem.channels > 1 or max(problem.patch(_LANES, _MOST_COLUMNS)) > 2**20:
        return
    if x.strides[1] == y.strides[1] == problem.filters == 1 and problem.groups >= _LANES:
        found = [_along_channels(problem, target, held) for held in (4, 2)]
    elif x.strides[3] == y.strides[3] == 1:
        found = [_along_columns(problem, held) for held in (8, 7, 4)]
    else:
        return
    yield from (plan for plan in found if plan and plan.groups < 2**31)


def _along_channels(problem: Problem, target: Target, held: int) -> Plan | None:
    images, channels, height, _ = problem.y.shape
    run = min(_MOST_FLOATS // (2 * problem.taps), channels) // _LANES * _LANES
    if not run:
        return None
    copies = images * (channels // run)
    rows = ceil_div(height, ceil_div(_THREADS_PER_CORE * target.compute_units, copies))
    tile, groups = Tile(held, rows, run), copies * ceil_div(height, rows)
    return _plan(problem, tile, groups, 1 / held, channels_last=True)


def _along_columns(problem: Problem, held: int) -> Plan | None:
    images, filters, height, width = problem.y.shape
    run = ceil_div(width, ceil_div(width, _MOST_COLUMNS) * _LANES) * _LANES
    window, pitch = problem.patch(1, run)
    fitting = (_MOST_FLOATS // (pitch + problem.stride[1]) - window) // problem.stride[0] + 1
    if fitting < held:
        return None
    rows = ceil_div(height, ceil_div(height, fitting // held * held) * held) * held
    groups = images * filters * ceil_div(height, rows) * ceil_div(width, run)
    cycles = ceil_div(height, held) * (held + 1)
    return _plan(problem, Tile(held, rows, run), groups, cycles, channels_last=False)


def _plan(problem: Problem, tile: Tile, groups: int, cycles: float, *, channels_last: bool) -> Plan:
    defines = problem.defines() | {"HELD": tile.held, "ROWS": tile.rows, "RUN": tile.run}
    defines |= {"CHANNELS_LAST": channels_last, "THREADS": 1}
    return Plan("depthwise", tile, problem, Copies(), defines, groups, cycles)
