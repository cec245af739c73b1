"""Plan wide_vectors.cl."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv.problem import Copies, Plan, Problem, Target

BLOCK = 16
"""Filters in a vector."""
_MOST_PATCH_FLOATS = 1 << 14
_MOST_FILTER_FLOATS = 5 << 10  # A block's share of a step stays in a 32 KiB cache.
_MOST_BLOCKS = 4
# Columns and blocks that stay in registers, of which AVX2 has 8 vectors' worth and AVX-512 32.
_HELD = ((6, 1), (5, 1), (4, 1), (12, 1))
_HELD_WITH_AVX512 = ((8, 2), (7, 2), (6, 2), (4, 2), (12, 1), (8, 1), (7, 1))
_MOST_WIDTH = 48


class Tile(NamedTuple):
    columns: int
    held_blocks: int
    height: int
    width: int


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    held = _HELD_WITH_AVX512 if "avx512" in target.instructions else _HELD
    for (columns, blocks), rows in itertools.product(held, (8, 4, 1)):
        problem = given.with_width(7 * columns).with_width(4 * columns)
        _, _, height, width = problem.y.shape
        width = ceil_div(width, ceil_div(width, _MOST_WIDTH) * columns) * columns
        tile = Tile(columns, blocks, ceil_div(height, ceil_div(height, rows)), width)
        if found := plan(problem, target, tile):
            yield found


def plan(problem: Problem, target: Target, tile: Tile) -> Plan | None:
    patch_h, patch_w = problem.patch(tile.height, tile.width)
    in_cache = max(_MOST_FILTER_FLOATS // (BLOCK * problem.taps), 1)
    fitting = min(_MOST_PATCH_FLOATS // (patch_h * patch_w), in_cache)
    if not fitting:
        return None
    channels = min(1 << fitting.bit_length() - 1, problem.channels)
    images, _, height, width = problem.y.shape
    all_blocks = ceil_div(problem.filters, BLOCK)
    blocks = min(ceil_div(all_blocks, tile.held_blocks) * tile.held_blocks, _MOST_BLOCKS)
    copies = images * problem.groups * ceil_div(all_blocks, blocks)
    groups = copies * ceil_div(height, tile.height) * ceil_div(width, tile.width)

    per_tap = _cycles_per_tap(tile, target)
    multiplying = copies * blocks * height * ceil_div(width, tile.columns) * problem.taps * per_tap
    cycles = (multiplying + groups * patch_h * patch_w / 2) * (
        1 + target.compute_units / 2 / groups
    )

    x = problem.x
    defines = problem.defines() | {"COLUMNS": tile.columns, "BLOCKS": blocks, "CHANNELS": channels}
    defines |= {"TILE_H": tile.height, "TILE_W": tile.width, "THREADS": 1}
    defines |= {"HELD_BLOCKS": tile.held_blocks}
    defines |= {"CHANNELS_LAST": x.strides[1] == 1, "UNIT_COLUMNS": x.strides[3] == 1}
    return Plan("wide_vectors", tile, problem, Copies(), defines, groups, cycles)


def _cycles_per_tap(tile: Tile, target: Target) -> float:
    """For one block. Two FMA units need eight chains of sums in registers to stay busy."""
    if "avx512" in target.instructions:
        return (max(tile.held_blocks * tile.columns, 8) + 1.5) / 2 / tile.held_blocks
    return {12: 24, 4: 4.6, 5: 5.2}.get(tile.columns, tile.columns)  # Twelve spill.
