"""How a fusion group walks its operands: shapes, strides and alignment in, a launch out.

The elements are numbered in the first result's memory order, and a thread takes `lanes` of them in
a row. Lengths and strides are arguments, so one `Form`, and one kernel, serves many shapes.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape, dense_strides, memory_order

VECTOR = 16
FAST_DIVISION_BELOW = 2**31
_MOST_BYTES_PER_THREAD = 256
STRETCH = 8192


class Operand(NamedTuple):
    strides: Shape
    """In elements, for each axis of the result; zero where it is broadcast."""
    itemsize: int
    misalignment: int = 0
    """Of its first element, in bytes from a multiple of 16."""
    is_stored: bool = False


class Style(NamedTuple):
    """The defaults are the fastest on a GPU. The experiment turns them off one at a time."""

    most_lanes: int = VECTOR
    one_width: bool = False
    """Every operand gets the widest access that all of them allow."""
    serial_tail: bool = False
    fast_division: bool = True
    merge: bool = True
    in_stretches: bool = False
    """For a CPU: a thread loops over a stretch of elements, row by row."""
    threads: int = 256


class Access(NamedTuple):
    steps: tuple[int | None, ...]
    """Along each merged axis: 0, 1, or None for a stride that is an argument."""
    is_flat: bool
    """An element's number is its offset."""
    pieces: Shape = ()
    """How many lanes each of a thread's accesses moves, if they are known to be neighbours."""


class Form(NamedTuple):
    """All that the kernel's text depends on, besides the operations."""

    accesses: tuple[Access, ...]
    lanes: int
    span: Literal["one row", "two rows", "any rows"]
    """What a thread's elements can lie in."""
    is_wide: bool
    """Indices have 64 bits."""
    fast_division: bool
    serial_tail: bool
    in_stretches: bool

    @property
    def rank(self) -> int:
        return len(self.accesses[0].steps)


class Plan(NamedTuple):
    form: Form
    groups: int
    threads: int
    shape: Shape
    """With the axes merged, slowest first."""
    strides: tuple[Shape, ...]
    head: int = 0
    """Elements before the first vector. The tail's threads take these too."""


def plan(shape: Shape, operands: Sequence[Operand], style: Style) -> Plan:
    """The shape is not empty, and at least one operand is stored."""
    shape, strides = _merged(shape, operands, style.merge)
    count, width = math.prod(shape), shape[-1]
    reaches = (sum((n - 1) * abs(s) for n, s in zip(shape, each, strict=True)) for each in strides)
    is_wide = max(count, *reaches) >= FAST_DIVISION_BELOW
    flat = [each == dense_strides(shape, 1) for each in strides]
    if not style.merge:  # Seeing that an operand is flat is merging its axes.
        flat = [is_flat and o.is_stored for is_flat, o in zip(flat, operands, strict=True)]

    lanes = 1 if style.in_stretches else _lanes(shape, operands, strides, style)
    head = _head(operands, flat, lanes, count) if len(shape) == 1 and not style.one_width else 0
    stays_in_row = len(shape) == 1 or width % lanes == 0
    accesses = []
    for operand, steps, is_flat in zip(operands, strides, flat, strict=True):
        is_run = is_flat or (stays_in_row and steps[-1] == 1)
        pieces = _pieces(operand, () if is_flat else steps[:-1], lanes, head) if is_run else ()
        accesses.append(Access(tuple(s if s in (0, 1) else None for s in steps), is_flat, pieces))
    form = Form(
        tuple(accesses),
        lanes,
        "one row" if stays_in_row else "two rows" if width >= lanes else "any rows",
        is_wide,
        style.fast_division and not is_wide,
        style.serial_tail,
        style.in_stretches,
    )
    if style.in_stretches:
        return Plan(form, ceil_div(count, STRETCH), 1, shape, strides)
    vectors, leftovers = divmod(count - head, lanes)
    groups = ceil_div(max(vectors, head + leftovers), style.threads)
    return Plan(form, groups, style.threads, shape, strides, head)


def fast_divisor(divisor: int) -> tuple[int, int]:
    """(m, s) such that n // divisor is (mul_hi(n, m) + n) >> s in 32 bits, for n < 2³¹."""
    shift = (divisor - 1).bit_length()
    return 2**32 * (2**shift - divisor) // divisor + 1, shift


def _merged(
    shape: Shape, operands: Sequence[Operand], merge: bool
) -> tuple[Shape, tuple[Shape, ...]]:
    """Two axes become one if every operand steps through them as through one."""
    leader = next(operand for operand in operands if operand.is_stored)
    lengths: list[int] = []
    steps: list[list[int]] = []
    for axis in memory_order(leader.strides):
        if shape[axis] == 1:
            continue
        here = [operand.strides[axis] for operand in operands]
        if merge and steps and steps[-1] == [stride * shape[axis] for stride in here]:
            lengths[-1] *= shape[axis]
            steps[-1] = here
        else:
            lengths.append(shape[axis])
            steps.append(here)
    return tuple(lengths or [1]), tuple(zip(*steps or [[1] * len(operands)], strict=True))


def _lanes(
    shape: Shape, operands: Sequence[Operand], strides: Sequence[Shape], style: Style
) -> int:
    """Enough to give the narrowest type 16 bytes."""
    moving = [o for o, steps in zip(operands, strides, strict=True) if steps[-1]]
    lanes = min(style.most_lanes, VECTOR // min(operand.itemsize for operand in moving))
    while lanes > 1 and lanes * sum(o.itemsize for o in moving) > _MOST_BYTES_PER_THREAD:
        lanes //= 2
    if style.one_width:
        for operand, steps in zip(operands, strides, strict=True):
            first = operand.misalignment // operand.itemsize
            lanes = math.gcd(lanes, first, *(steps[:-1] if steps[-1] else ()))
        lanes = math.gcd(lanes, shape[-1]) if len(shape) > 1 else lanes
    return lanes


def _head(operands: Sequence[Operand], flat: Sequence[bool], lanes: int, count: int) -> int:
    """Where to start so that accesses are fewest. A split store costs more than a split load."""

    def cost(head: int) -> int:
        return sum(
            len(_pieces(operand, (), lanes, head)) * (1 + operand.is_stored)
            for operand, is_flat in zip(operands, flat, strict=True)
            if is_flat
        )

    return min(range(min(lanes, count)), key=cost)


def _pieces(operand: Operand, row_strides: Shape, lanes: int, head: int) -> Shape:
    """The widest aligned accesses that cover a thread's lanes, and nothing else."""
    widest = math.gcd(VECTOR // operand.itemsize, lanes, *row_strides)
    at, left = operand.misalignment // operand.itemsize + head, lanes
    pieces = []
    while left:
        pieces.append(min(math.gcd(widest, at), 1 << left.bit_length() - 1))
        at, left = at + pieces[-1], left - pieces[-1]
    return tuple(pieces)
