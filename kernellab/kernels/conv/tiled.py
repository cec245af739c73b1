"""Plan tiled.cl."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import Plan, Problem, Target, Tensor, copied

_STATIC_SHARED_BYTES = 48 << 10
_REGISTERS = 1 << 16
_WARP, _SCHEDULERS = 32, 4
_MOST_PLACES = 12  # Each takes a register.
# A thread's rows, columns and filters.
_REGISTER_TILES = (
    *((2, 4, 8), (1, 4, 16), (1, 4, 8), (1, 4, 4), (2, 4, 4), (2, 4, 16)),
    *((1, 7, 8), (7, 1, 8), (1, 7, 4), (2, 2, 8), (1, 1, 4)),
)


class Tile(NamedTuple):
    rows: int
    columns: int
    filters: int
    across: int
    down: int
    images: int
    deep: int
    split: int

    @property
    def threads(self) -> int:
        pairs = ceil_div(self.across * self.down * self.images, 2)
        return ceil_div(2 * pairs * self.deep, _WARP) * _WARP * self.split


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    w = given.w
    is_dense = w.are_merged(1, 2, 3) and next(filter(None, w.strides[:0:-1]), 1) == 1
    problem = given if is_dense else given._replace(w=Tensor.dense(w.shape))
    copies = copied(given, problem)
    for rows, columns, filters in _REGISTER_TILES:
        shaped = problem.with_width(columns)
        images, _, height, width = shaped.y.shape
        wanted = ceil_div(width, columns), ceil_div(height, rows), images
        for deep, split, threads in itertools.product((1, 2, 4, 8, 16), (1, 2, 4), (128, 256)):
            if (deep // 2 * filters < problem.filters and split <= problem.channels) and (
                threads <= target.max_threads
            ):
                for pixels in _pixel_threads(*wanted, threads // split // deep):
                    tile = Tile(rows, columns, filters, *pixels, deep, split)
                    if found := plan(shaped, target, tile, copies):
                        yield found


@functools.lru_cache(maxsize=4096)
def _pixel_threads(across: int, down: int, images: int, most: int) -> list[tuple[int, int, int]]:
    """The two ways to cover the pixels with the fewest tiles, and of those the squarest."""
    ways = set()
    for wide in range(1, min(across, most) + 1):
        wide = ceil_div(across, ceil_div(across, wide))
        for high in {
            min(down, most // wide),
            *(min(h, most // wide) for h in (1, 2, ceil_div(down, 2))),
        }:
            high = ceil_div(down, ceil_div(down, high))
            ways.add((wide, high, min(images, most // (wide * high))))

    def waste(way: tuple[int, int, int]) -> tuple[int, float]:
        return math.prod(map(ceil_div, (across, down, images), way)), 1 / way[0] + 1 / way[1]

    return sorted(ways, key=waste)[:2]


def plan(problem: Problem, target: Target, tile: Tile, copies: str) -> Plan | None:
    x, y, threads = problem.x, problem.y, tile.threads
    tile_h, tile_w = tile.down * tile.rows, tile.across * tile.columns
    tile_k, outputs = tile.deep * tile.filters, tile.rows * tile.columns * tile.filters
    patch_h, patch_w = problem.patch(tile_h, tile_w)
    run = math.gcd(tile.columns * problem.stride[1], 4)
    pitch = ceil_div(patch_w, run) * run
    plane = tile.images * patch_h * pitch
    piece = 4 if run == 4 and not problem.padding[1] % 4 and x.has_runs(3, 4) else 1
    places = ceil_div(plane // piece, threads)

    # As many channels as fit, up to some 72 taps for each team.
    room = min(target.shared_bytes, _STATIC_SHARED_BYTES) // 4
    channel_floats = plane + problem.taps * (tile_k + 4)
    fitting = min(
        (room // 2 - 4) // channel_floats, max(min(16, 72 // problem.taps), 1) * tile.split
    )
    handover = threads // tile.split * outputs if tile.split > 1 else 0
    if fitting < tile.split or places > _MOST_PLACES or handover > room:
        return None
    channels = min(
        1 << fitting.bit_length() - 1, ceil_div(problem.channels, tile.split) * tile.split
    )
    shared_bytes = 4 * max(2 * channels * channel_floats, handover)

    window_h, window_w = problem.patch(tile.rows, tile.columns)
    inputs = min(window_h, tile.rows * problem.w.shape[2]) * ceil_div(window_w, run)
    registers = outputs + 2 * tile.filters + min(inputs * run, 24) + places + 24
    residents = min(
        _REGISTERS // (threads * registers), max(target.shared_bytes // shared_bytes, 1)
    )
    if not residents:
        return None
    along = [(problem.filters, tile_k), (y.shape[3], tile_w), (y.shape[2], tile_h)]
    groups = math.prod(itertools.starmap(ceil_div, [*along, (y.shape[0], tile.images)]))
    groups *= problem.groups

    steps = ceil_div(problem.channels, channels)
    fetches = channels * (plane / piece + problem.taps * tile_k) / threads
    reads = inputs + problem.taps * tile.filters / 4
    instructions = ceil_div(problem.channels, tile.split) * (outputs * problem.taps + 2 * reads + 6)
    instructions += steps * (6 * fetches + 40) + 300 + outputs * 2 * tile.split
    at_once = min(ceil_div(groups, target.compute_units), residents)
    warps = ceil_div(groups, target.compute_units) * threads / _WARP / _SCHEDULERS
    idle = 0.4 / max(at_once * threads / _WARP / _SCHEDULERS, 1)
    cycles = math.ceil(warps) * instructions * (1 + idle)

    stored = next(
        count
        for count in (4, 2, 1)
        if (y.has_runs(1, count) and not problem.filters % count)
        or (y.has_runs(3, count) and not tile.columns % count)
    )
    defines = problem.defines() | {name.upper(): value for name, value in tile._asdict().items()}
    defines |= {"THREADS": threads, "CHANNELS": channels, "PITCH": pitch, "PIECE": piece}
    defines |= {"STORED": stored, "CHANNELS_LAST": y.strides[1] == 1}
    defines["RESIDENTS"] = min(residents, 512 // threads, at_once)
    return Plan("tiled", tile, problem, copies, defines, groups, cycles)
