"""Cut the joined array into tiles for the staged and blocked kernels. tile.h reads the result.

Rows are cut into bands, and columns into strips. A strip is several whole pieces and one tile wide,
or one piece and several tiles wide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kernellab.kernels.concat.launch import (
    VECTOR,
    Joined,
    Launch,
    Rows,
    Target,
    ceil_div,
    pack_words,
)

_CPU_TILE_SLOTS = 1024  # 16 kB: half of a small L1 cache.
_CACHE_LINE = 128


@dataclass
class _Strip:
    first_piece: int
    column: int
    width: int = 0
    tile_width: int = 0
    slots: int = 0
    places: list[int] = field(default_factory=list)

    @property
    def tiles(self) -> int:
        return ceil_div(self.width, self.tile_width)

    def add(self, width: int, tile_width: int, slots: int, row_slots: int) -> None:
        self.places.append(self.slots | row_slots << 16 | self.width << 32 | tile_width << 48)
        self.width += width
        self.tile_width += tile_width
        self.slots += slots


def stage_bytes(slots: int) -> int:
    """Room for a full tile, and for the padding that keeps its rows aligned."""
    return slots * (VECTOR + 1) + 2 * VECTOR


def plan_staged(pieces: Sequence[Rows], joined: Joined, unit: int, target: Target) -> Launch:
    slots = target.threads * target.staged_vectors
    defines: dict[str, int | str] = {
        "THREADS": target.threads,
        "VECTORS": target.staged_vectors,
        "STAGE_BYTES": stage_bytes(slots),
        "UNIT": min(unit, 4),
    }
    return _plan("staged", defines, target.threads, pieces, joined, slots, target.band_rows)


def plan_blocked(pieces: Sequence[Rows], joined: Joined) -> Launch:
    return _plan("blocked", {}, 1, pieces, joined, _CPU_TILE_SLOTS)


def _plan(
    kernel: str,
    defines: dict[str, int | str],
    threads: int,
    pieces: Sequence[Rows],
    joined: Joined,
    slots: int,
    forced: int = 0,
) -> Launch:
    cuts = {
        band_rows: strips
        for band_rows in ([min(forced, joined.rows)] if forced else _band_heights(pieces, joined.rows, slots))
        if (strips := _cut(pieces, joined, band_rows, slots))
    }

    def cost(band_rows: int) -> float:
        # Short runs cost partial accesses at their ends: the constant is a tile's worth of them.
        strips = cuts[band_rows]
        tiles = sum(strip.tiles for strip in strips)
        runs = len(pieces) + (band_rows * tiles if tiles > 1 else 1)
        return ceil_div(joined.rows, band_rows) * (tiles + runs * 8 / slots)

    band_rows = min(cuts, key=cost)
    geometry = [piece.pitch for piece in pieces]
    geometry += [place for strip in cuts[band_rows] for place in strip.places]
    band_tiles = 0
    for strip in cuts[band_rows]:
        members = strip.first_piece << 32 | len(strip.places) << 48
        geometry += band_tiles | members, strip.column, strip.width, strip.tile_width
        band_tiles += strip.tiles
    scalars = (
        np.int64(joined.pitch),
        np.uint64(joined.rows),
        np.uint32(band_rows),
        np.uint32(band_tiles),
        np.uint32(len(cuts[band_rows])),
    )
    groups = ceil_div(joined.rows, band_rows) * band_tiles
    numbers = tuple(piece.piece for piece in pieces)
    table = pack_words(geometry)
    return Launch(f"{kernel}.cl", kernel, defines, groups, threads, numbers, table, 0, scalars)


def _band_heights(pieces: Sequence[Rows], rows: int, slots: int) -> list[int]:
    """Heights worth trying: those that fill a tile with whole rows, and those that make the runs
    about as long in the pieces as in the joined array. One row always fits."""
    width = sum(piece.width for piece in pieces)
    heights = {1}
    for room in (slots, slots - len(pieces)):  # A misaligned piece takes one more slot.
        filling = room * VECTOR // width
        heights |= {filling // VECTOR * VECTOR or filling}
    balanced = 1 << round(math.log2(max(1, slots * VECTOR * len(pieces) / width)) / 2)
    heights |= {balanced // 4, balanced // 2, balanced, balanced * 2}
    return sorted({min(height, rows) for height in heights if height > 0})


def _cut(pieces: Sequence[Rows], joined: Joined, band_rows: int, slots: int) -> list[_Strip] | None:
    """The strips for bands of this height, or None if a tile cannot hold that many rows."""
    room = stage_bytes(slots) - VECTOR

    def fits(used_slots: int, width: int) -> bool:
        stage_pitch = width + (joined.pitch - width) % VECTOR
        return used_slots <= slots and band_rows * stage_pitch <= room

    strips: list[_Strip] = []
    open_strip = None
    for number, piece in enumerate(pieces):
        if piece.pitch == piece.width or band_rows == 1:
            step = band_rows * piece.pitch if joined.rows > band_rows else 0
            needed, row_slots = _slots(band_rows * piece.width, piece.misalignment, step), 0
        else:
            row_slots = _slots(piece.width, piece.misalignment, piece.pitch)
            needed = band_rows * row_slots

        if not (
            open_strip
            and open_strip.column + open_strip.width == piece.column
            and fits(open_strip.slots + needed, open_strip.width + piece.width)
        ):
            open_strip = _Strip(number, piece.column)
            strips.append(open_strip)
        if fits(needed, piece.width) or open_strip.places:
            open_strip.add(piece.width, piece.width, needed, row_slots)
            continue

        # Too wide for one tile. A tile's last stretch may need a stage row 15 bytes longer.
        step = piece.pitch if joined.rows > 1 else 0
        spare = _slots(VECTOR, piece.misalignment, step) - 1
        widest = min(slots // band_rows - spare, room // band_rows // VECTOR - 1) * VECTOR
        if widest <= 0:
            return None
        even = ceil_div(piece.width, ceil_div(piece.width, widest))
        tile_width = min(widest, ceil_div(even, _CACHE_LINE) * _CACHE_LINE)
        row_slots = tile_width // VECTOR + spare
        open_strip.add(piece.width, tile_width, band_rows * row_slots, row_slots)
        open_strip = None
    return strips


def _slots(length: int, misalignment: int, step: int) -> int:
    """The most aligned vectors that a run can touch, if it starts any number of steps on."""
    period = math.gcd(step, VECTOR)
    return ceil_div(VECTOR - period + misalignment % period + length, VECTOR)
