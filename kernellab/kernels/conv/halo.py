"""Plan halo.cu."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv import split
from kernellab.kernels.conv.problem import (
    CHANNELS_LAST,
    Copies,
    Plan,
    Problem,
    Target,
    Tensor,
    copied,
)
from kernellab.kernels.conv.tensor_cores import CHUNK, in_chunks
from kernellab.kernels.mma import has_cp_async

_REGISTERS = 1 << 16
_BLOCK_OVERHEAD_BYTES = 1 << 10
_MOST_HELD_ROWS = 16
_MOST_THREAD_REGISTERS, _STAGING_REGISTERS = 255, 24
_LOAD_LATENCY = 600
_PAIRING_PAYS = 0.8  # If it leaves at most this share of the tiles.
# Warps across and down for pixels, and deep for filters.
_WARPS = ((1, 4, 1), (2, 2, 1), (2, 4, 1), (1, 8, 1), (1, 2, 2), (1, 4, 2))


class HaloTile(NamedTuple):
    rows: int
    filters: int
    across: int
    down: int
    deep: int
    channels: int
    stages: int


class PairedTile(NamedTuple):
    """Eight columns from each of two images. A type of its own leaves other plans their names."""

    rows: int
    filters: int
    across: int
    down: int
    deep: int
    images: int
    channels: int
    stages: int


Tile = HaloTile | PairedTile


def _folded(given: Problem) -> tuple[Problem, Copies]:
    """For a few channels, which would fill little of a step: a filter row's columns count as more.

    In a dense copy of x they are contiguous, so that is a view whose pixels overlap.
    """
    (images, _, height, _), (filters, _, r, s) = given.x.shape, given.w.shape
    width, (stride_h, stride_w) = given.y.shape[3], given.stride
    pixel = 4 if given.channels <= 4 and stride_w % 2 == 0 else CHUNK
    taps = s + s * pixel % CHUNK // pixel
    x = Tensor.dense((images, pixel, height, (width - 1) * stride_w + taps), CHANNELS_LAST)
    w = Tensor.dense((filters, pixel, r, taps), CHANNELS_LAST)
    problem = given._replace(
        x=Tensor.of((images, s * pixel, height, width), (*x.strides[:3], stride_w * pixel)),
        w=Tensor.of((filters, s * pixel, r, 1), w.strides),
        stride=(stride_h, 1),
        padding=(given.padding[0], 0),
    )
    return problem, Copies(x, w, None, given.padding[1])


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    chunked, workspace = in_chunks(given), given.y.in_chunks(CHUNK)
    problem, copies = chunked, copied(given, chunked)
    # The folded copy holds the padding, of which there may be any amount.
    is_compact = given.dilation[1] == 1 and given.padding[1] <= given.x.shape[3] + given.w.shape[3]
    if given.channels < CHUNK and given.w.shape[3] > 1 and is_compact:
        problem, copies = _folded(given)
    rooms = [blocks * target.compute_units for blocks in (1, 2)]
    for tile in _tiles(problem.with_width(16), target):
        y = given.y if tile.filters < 32 else chunked.y
        copies = copies._replace(y=None if y == given.y else y)
        if not (whole := _plan(problem._replace(y=y).with_width(16), target, tile, copies)):
            continue
        yield whole
        for length in split.lengths(problem.channels, tile.channels, whole.groups, rooms):
            shaped = problem._replace(y=workspace).with_width(16)
            if part := _plan(shaped, target, tile, copies, length):
                yield split.sliced(part, problem.channels, length, workspace, target)


def _tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    narrow = [filters for filters in (8, 16) if problem.filters <= filters][:1]
    depths = (1, 2, 3) if has_cp_async(target.instructions) else (1, 2)
    images, _, height, width = problem.y.shape
    shapes = [*itertools.product((1, 2, 4), (32, 64, *narrow), _WARPS)]
    # Such heights are those of most image classifiers' later layers.
    if height % 7 == 0 and height % 8 and problem.taps > 1:
        shapes += [(7, 32, warps) for warps in (*_WARPS, (1, 1, 4))]
    choices = itertools.product(shapes, (16, 32, 64), depths)
    paired, single = ceil_div(images, 2) * ceil_div(width, 8), images * ceil_div(width, 16)
    for (rows, filters, warps), channels, stages in choices:
        is_needed = channels // 2 < max(problem.channels, 16)
        if is_needed and filters * warps[2] // 2 < max(problem.filters, min(filters, 32)):
            yield HaloTile(rows, filters, *warps, channels, stages)
            if warps[0] == 1 and paired <= _PAIRING_PAYS * single:
                yield PairedTile(rows, filters, *warps, 2, channels, stages)


def _plan(
    problem: Problem, target: Target, tile: Tile, copies: Copies, length: int = 0
) -> Plan | None:
    """A block sums `length` channels; by default all."""
    length = length or problem.channels
    at_a_time = tile.images if isinstance(tile, PairedTile) else 1
    tile_h, tile_k = tile.rows * tile.down, tile.filters * tile.deep
    tile_w = 16 * tile.across // at_a_time
    warps, steps = tile.across * tile.down * tile.deep, ceil_div(length, tile.channels)
    (patch_h, patch_w), (r, s) = problem.patch(tile_h, tile_w), problem.w.shape[2:]
    patch_w *= at_a_time
    patch_bytes = patch_h * patch_w * (2 * tile.channels + 16)
    slice_bytes = tile_k * (2 * problem.taps * tile.channels + 16)
    images, _, height, width = problem.y.shape
    tiles = ceil_div(images, at_a_time) * ceil_div(height, tile_h) * ceil_div(width, tile_w)
    filter_tiles = problem.groups * ceil_div(problem.filters, tile_k)
    filter_tiles *= ceil_div(problem.channels, length)
    held_rows = min(problem.patch(tile.rows, 1)[0], tile.rows * r)

    # sm_75 keeps its second stage in registers, and none of its shared memory for the driver.
    is_turing = not has_cp_async(target.instructions)
    stages, is_staged = (1, tile.stages > 1) if is_turing else (tile.stages, False)
    overhead = 0 if is_turing else _BLOCK_OVERHEAD_BYTES
    has_many_tiles = tiles * filter_tiles > target.compute_units
    kept_bytes = stages * patch_bytes + steps * slice_bytes
    keeps_filters = steps <= stages or (has_many_tiles and kept_bytes <= target.shared_bytes)
    slices = steps if keeps_filters else stages
    shared_bytes = stages * patch_bytes + slices * slice_bytes
    registers = tile.rows * tile.filters // 2 + 4 * held_rows + 56
    if is_staged:
        chunks = [n * tile.channels // CHUNK for n in (tile_k * problem.taps, patch_h * patch_w)]
        registers += _STAGING_REGISTERS + 4 * sum(ceil_div(n, 32 * warps) for n in chunks)
    by_shared = (target.shared_bytes + overhead) // (shared_bytes + overhead)
    residents = min(by_shared, _REGISTERS // (32 * warps * registers), 4)
    if not residents or held_rows > _MOST_HELD_ROWS or registers > _MOST_THREAD_REGISTERS:
        return None
    rounds = ceil_div(tiles, max(residents * target.compute_units // filter_tiles, 1))
    groups = ceil_div(tiles, rounds) * filter_tiles
    at_once = min(residents, ceil_div(groups, target.compute_units))

    # Fitted on an H100.
    parts = warps * s * tile.channels / 16
    multiplying = 1.6 * parts * r * tile.rows * tile.filters / 8 * (1 + is_turing)
    reading = 0.7 * parts * (held_rows * min(problem.stride[1], 2) + r * ceil_div(tile.filters, 16))
    lines = 2 * tile.channels / 64
    patch, weights = patch_h * patch_w * lines, tile_k * problem.taps * lines
    fetching = patch + weights / (rounds if keeps_filters else 1)
    stalled = 675 + 0.2 * fetching + (tile.stages == 1) * (420 + 0.45 * fetching)
    if is_turing and not is_staged:  # Each turn's loads are waited for. An estimate.
        stalled += _LOAD_LATENCY * ceil_div(patch_h, warps) + fetching
    step = at_once * (multiplying + reading + fetching * (1.25 + 12 / tile.channels)) + stalled
    cycles = rounds * steps * step + 2.3 * at_once * (patch + weights)
    if tile.filters < 32 or copies.y:  # Results leave one at a time, or through a copy.
        cycles += 0.4 * math.prod(problem.y.shape) / target.compute_units

    defines = problem.defines() | {name.upper(): value for name, value in tile._asdict().items()}
    defines |= {"THREADS": 32 * warps, "RESIDENTS": at_once, "SHARED_BYTES": shared_bytes}
    defines |= {"KEEPS_FILTERS": keeps_filters, "HELD_SLICES": slices}
    defines |= {"STAGES": stages, "STAGED": is_staged, "IMAGES": at_a_time}
    defines["WHOLE_CHUNKS"] = problem.channels % CHUNK == 0
    return Plan("halo", tile, problem, copies, defines, groups, cycles, shared_bytes)
