"""Cut the joined array into tiles: its rows into bands, and its columns into strips.

A strip is several whole pieces and one tile wide, or one piece and several tiles wide. A tile holds
a set number of slots: the aligned vectors that touch its pieces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.kernels.concat.problem import VECTOR, Joined, Rows

_CACHE_LINE = 128
_SLOTS_WASTED_BY_A_RUN = 8  # About a cache line is lost at the ends of each contiguous run.


class Place(NamedTuple):
    """Where a piece is in its strip's tile."""

    first_slot: int
    row_slots: int
    """Slots for each row; 0 if the piece's rows are one contiguous run."""
    column: int
    width: int


@dataclass
class Strip:
    first_piece: int
    column: int
    width: int = 0
    tile_width: int = 0
    slots: int = 0
    places: list[Place] = field(default_factory=list)

    @property
    def tiles(self) -> int:
        return ceil_div(self.width, self.tile_width)

    def add(self, width: int, tile_width: int, slots: int, row_slots: int) -> None:
        self.places.append(Place(self.slots, row_slots, self.width, tile_width))
        self.width += width
        self.tile_width += tile_width
        self.slots += slots


class Cut(NamedTuple):
    band_rows: int
    strips: list[Strip]


def stage_bytes(slots: int) -> int:
    """Room for a full tile, and for the padding that keeps its rows aligned."""
    return slots * (VECTOR + 1) + 2 * VECTOR


def best_cut(pieces: Sequence[Rows], joined: Joined, slots: int) -> Cut:
    def cost(cut: Cut) -> float:
        tiles = sum(strip.tiles for strip in cut.strips)
        runs = len(pieces) + (cut.band_rows * tiles if tiles > 1 else 1)
        return ceil_div(joined.rows, cut.band_rows) * (
            tiles * slots + runs * _SLOTS_WASTED_BY_A_RUN
        )

    heights = _band_heights(pieces, joined.rows, slots)
    cuts = (Cut(height, _strips(pieces, joined, height, slots)) for height in heights)
    return min((cut for cut in cuts if cut.strips), key=cost)


def _band_heights(pieces: Sequence[Rows], rows: int, slots: int) -> list[int]:
    """Heights worth trying: those that fill a tile with whole rows, and those that make the runs
    about as long in the pieces as in the joined array. One row always fits."""
    width = sum(piece.width for piece in pieces)
    heights = {1}
    for room in (slots, slots - len(pieces)):  # A misaligned piece takes one more slot.
        filling = room * VECTOR // width
        heights.add(filling // VECTOR * VECTOR or filling)
    balanced = 1 << round(math.log2(max(1, slots * VECTOR * len(pieces) / width)) / 2)
    heights |= {balanced // 4, balanced // 2, balanced, balanced * 2}
    return sorted({min(height, rows) for height in heights if height > 0})


def _strips(pieces: Sequence[Rows], joined: Joined, band_rows: int, slots: int) -> list[Strip]:
    """The strips for bands of this height; none if a tile cannot hold that many rows."""
    room = stage_bytes(slots) - VECTOR

    def fits(used_slots: int, width: int) -> bool:
        stage_pitch = width + (joined.pitch - width) % VECTOR
        return used_slots <= slots and band_rows * stage_pitch <= room

    strips: list[Strip] = []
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
            open_strip = Strip(number, piece.column)
            strips.append(open_strip)
        if open_strip.places or fits(needed, piece.width):
            open_strip.add(piece.width, piece.width, needed, row_slots)
            continue

        # Too wide for one tile. A row in the stage may be up to 15 bytes longer than the tile's.
        spare = _slots(VECTOR, piece.misalignment, piece.pitch if joined.rows > 1 else 0) - 1
        widest = min(slots // band_rows - spare, room // band_rows // VECTOR - 1) * VECTOR
        if widest <= 0:
            return []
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
