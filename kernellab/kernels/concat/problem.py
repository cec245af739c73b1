"""What a plan is made from, and what it is made of. No device is involved."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from kernellab.devices.view import Shape

VECTOR = 16
"""Bytes in the widest access."""


class Setting(NamedTuple):
    """What a search varies. Each field's default leaves it to the plan."""

    kernel: str = ""
    """Where the pieces allow it."""
    threads: int = 0
    items: int = 0
    """The vectors or units that a thread has in flight."""
    repeats: int = 0
    """The tiles that a work-group stages."""
    tile: int = 0
    """The side of a transposed square, or the vectors in a CPU's tile."""

    def __str__(self) -> str:
        changed = [f"{name}={value}" for name, value in self._asdict().items() if value]
        return ", ".join(changed) or "as planned"


class Target(NamedTuple):
    """The direction, and what a plan needs to know of the device."""

    split: bool = False
    is_cpu: bool = False
    table_words: int = 0
    """How many words a table passed by value may have; 0 puts it in device memory."""
    buffers: bool = False
    """Each piece is a buffer argument, because the device does not promise addresses."""
    threads: int = 256
    least_groups: int = 1024
    """Enough work-groups to keep the device busy."""
    setting: Setting = Setting()


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    misalignment: int = 0
    """The first element's address, modulo VECTOR."""


class Rows(NamedTuple):
    """A piece that is rows of contiguous bytes, as is its part of the joined array."""

    piece: int
    column: int
    """Where it starts in a row of the joined array. Like the next two, in bytes."""
    width: int
    pitch: int
    misalignment: int


class Joined(NamedTuple):
    rows: int
    pitch: int
    misalignment: int


class Launch(NamedTuple):
    file: str
    kernel: str
    defines: dict[str, int | str]
    groups: int
    threads: int
    pieces: tuple[int, ...]
    """Whose addresses open the table."""
    geometry: bytes
    """The rest of the table."""
    joined_shift: int
    """Bytes from the joined array's first element to where this launch's part begins."""
    scalars: tuple[Any, ...]

    @property
    def words(self) -> int:
        return len(self.pieces) + len(self.geometry) // 8


def pack_words(words: Iterable[int]) -> bytes:
    unsigned = [word % 2**64 for word in words]
    return struct.pack(f"={len(unsigned)}Q", *unsigned)


def widest_unit(numbers: Iterable[int], limit: int = VECTOR) -> int:
    """The largest power of two, up to `limit`, that divides them all."""
    for number in numbers:
        limit |= number
    return limit & -limit


def index_type(largest: int) -> str:
    return "u32" if largest < 2**32 else "u64"
