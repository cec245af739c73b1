"""Plan the staged and blocked kernels: deal the tiles to work-groups, as tile.h expects."""

from collections.abc import Sequence

import numpy as np

from kernellab._arithmetic import ceil_div
from kernellab.kernels.concat.problem import (
    VECTOR,
    Joined,
    Launch,
    Rows,
    Target,
    pack_words,
    widest_unit,
)
from kernellab.kernels.concat.strips import Cut, best_cut, stage_bytes

_CPU_TILE_SLOTS = 1024  # 16 kB: half of a small L1 cache.
# These three are the best of a sweep on an H100. By the unit's size: a smaller unit has more
# places to work out and to keep, so it wants more tiles a work-group and smaller work-groups.
_VECTORS = 2
_THREADS_AND_REPEATS = {1: (128, 4), 2: (256, 4), 4: (256, 2)}
_TURN = 32


def plan_blocked(pieces: Sequence[Rows], joined: Joined, target: Target) -> Launch:
    cut = best_cut(pieces, joined, target.setting.tile or _CPU_TILE_SLOTS)
    return _launch("blocked", {}, 1, pieces, joined, cut, 1)


def plan_staged(pieces: Sequence[Rows], joined: Joined, unit: int, target: Target) -> Launch:
    unit = min(unit, 4)
    threads, repeats = _THREADS_AND_REPEATS[unit]
    threads = target.setting.threads or min(threads, target.threads)
    vectors, repeats = target.setting.items or _VECTORS, target.setting.repeats or repeats
    slots = threads * vectors
    cut = best_cut(pieces, joined, slots)
    tiles = ceil_div(joined.rows, cut.band_rows) * sum(strip.tiles for strip in cut.strips)
    repeats = max(1, min(repeats, tiles // target.least_groups))
    defines = _needed_features(pieces, joined, cut)
    defines |= {"THREADS": threads, "VECTORS": vectors, "UNIT": unit}
    defines["STAGE_BYTES"] = stage_bytes(slots)
    return _launch("staged", defines, threads, pieces, joined, cut, repeats)


def _needed_features(pieces: Sequence[Rows], joined: Joined, cut: Cut) -> dict[str, int | str]:
    """The switches of staged.cl. An edge is where any run of any tile can start or end."""
    places = [place for strip in cut.strips for place in strip.places]
    heights = (cut.band_rows, joined.rows)
    piece_edges: list[int] = []
    for piece, place in zip(pieces, places, strict=True):
        piece_edges += piece.misalignment, cut.band_rows * piece.pitch
        if place.row_slots:
            piece_edges += piece.width, piece.pitch
        else:
            piece_edges += (height * piece.width for height in heights)

    joined_edges = [joined.misalignment, *(strip.column for strip in cut.strips)]
    if [strip.width == strip.tile_width == joined.pitch for strip in cut.strips] == [True]:
        joined_edges += (height * joined.pitch for height in heights)
    else:
        joined_edges += joined.pitch, *(strip.width for strip in cut.strips)

    longest_pitch = max(abs(joined.pitch), *(abs(piece.pitch) for piece in pieces))
    reach = max(joined.rows * longest_pitch, pieces[-1].column + pieces[-1].width)
    return {
        "ROW_RUNS": any(place.row_slots for place in places),
        "PARTIAL_SLOTS": widest_unit(piece_edges) < VECTOR,
        "RAGGED_ENDS": widest_unit(joined_edges) < VECTOR,
        "OFFSET": "int" if reach < 2**30 else "i64",
    }


def _launch(
    kernel: str,
    defines: dict[str, int | str],
    threads: int,
    pieces: Sequence[Rows],
    joined: Joined,
    cut: Cut,
    repeats: int,
) -> Launch:
    band_rows, strips = cut
    full_bands, rows_left = divmod(joined.rows, band_rows)
    # Bands that are `turn` apart have the same alignment, so one layout serves them all.
    pitches = (joined.pitch, *(piece.pitch for piece in pieces))
    turn = VECTOR // widest_unit(band_rows * pitch for pitch in pitches)
    if full_bands >= _TURN * repeats:
        turn = _TURN
    if full_bands >= max(turn * repeats, *(strip.tiles for strip in strips)):
        rounds, bands_left = divmod(full_bands, turn * repeats)
        groups_down = rounds * turn + min(bands_left, turn)
    else:
        groups_down, turn = full_bands, 0

    geometry = [piece.pitch for piece in pieces]
    for first_slot, row_slots, column, width in (p for strip in strips for p in strip.places):
        geometry.append(first_slot | row_slots << 16 | column << 32 | width << 48)
    groups_across = 0
    for strip in strips:
        full_tiles = strip.width // strip.tile_width
        groups = full_tiles if turn else ceil_div(full_tiles, repeats)
        geometry += groups_across | strip.first_piece << 32 | len(strip.places) << 48, strip.column
        geometry += strip.width, strip.tile_width, full_tiles | groups << 32
        groups_across += groups + strip.tiles - full_tiles

    counts = [band_rows, full_bands, groups_down, groups_across, len(strips), repeats, turn]
    return Launch(
        file=f"{kernel}.cl",
        kernel=kernel,
        defines=defines,
        groups=(groups_down + bool(rows_left)) * groups_across,
        threads=threads,
        pieces=tuple(piece.piece for piece in pieces),
        geometry=pack_words(geometry),
        joined_shift=0,
        scalars=(np.int64(joined.pitch), np.uint64(joined.rows), *np.array(counts, np.uint32)),
    )
