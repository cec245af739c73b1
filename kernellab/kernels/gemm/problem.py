"""What a product's plan is made from, and what it is made of. No device is involved."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from kernellab._arithmetic import ceil_div

TENSOR_TYPES = ("float16", "bfloat16", "int8")
FLOAT8_TYPES = ("float8_e4m3fn", "float8_e5m2")
HALF_PAIRS = "half_pairs"
"""float32, split into two float16 for the tensor cores."""
BFLOAT16_TRIPLES = "bfloat16_triples"
"""float32, split into three bfloat16 and a zero. Each of the four counts as an element."""
PROMOTED_TYPES = (*FLOAT8_TYPES, HALF_PAIRS, BFLOAT16_TRIPLES)
"""Only Hopper's pipeline takes these. It adds each step's sums to float32 totals of its own."""
ALIGNMENT = 16
MOST_BATCH_AXES = 3
"""A tensor map has five axes, of which the matrix takes two."""

Order = Literal["C", "F"]


class Matrix(NamedTuple):
    """The layout of one of A, B and C."""

    rows: int
    columns: int
    row_stride: int
    """In elements, like the next."""
    column_stride: int
    itemsize: int
    misalignment: int = 0
    """The first element's address, modulo ALIGNMENT."""
    batch_strides: tuple[int, ...] = ()
    """For each of the batch's axes. Zero broadcasts."""

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.columns, self.rows, self.column_stride, self.row_stride, *self[4:])

    def pitch(self, order: Order, alignment: int = 1) -> int | None:
        """Elements from one line to the next, if the lines are contiguous and aligned."""
        lines, length, pitch, stride, *_ = self if order == "C" else self.transposed
        if lines == 1:  # Any pitch describes a single line.
            pitch = ceil_div(length, ALIGNMENT) * ALIGNMENT
        is_laid_out = (stride == 1 or length == 1) and pitch >= length
        is_laid_out &= min(self.batch_strides, default=0) >= 0
        step = math.gcd(pitch, *self.batch_strides) * self.itemsize
        is_aligned = (step | self.misalignment) % alignment == 0
        return pitch if is_laid_out and is_aligned else None

    def order(self, alignment: int = 1, among: tuple[Order, ...] = ("C", "F")) -> Order | None:
        """The first of these orders that it has."""
        return next((order for order in among if self.pitch(order, alignment)), None)

    @property
    def nearest_order(self) -> Order:
        """The order in which it is cheapest to copy."""
        if 1 in (self.rows, self.columns):
            return "C" if self.rows == 1 else "F"
        return "C" if abs(self.column_stride) <= abs(self.row_stride) else "F"

    def repacked(self, order: Order, batch: tuple[int, ...]) -> "Matrix":
        """Its copy in this order, each line starting a cache line unless the lines are short."""
        lines, length = self[:2] if order == "C" else self.transposed[:2]
        step = (128 if length * self.itemsize >= 512 else ALIGNMENT) // self.itemsize
        pitch = ceil_div(length, step) * step
        strides = (pitch, 1) if order == "C" else (1, pitch)
        kept = [n if stride else 1 for n, stride in zip(batch, self.batch_strides, strict=True)]
        return Matrix(*self[:2], *strides, self.itemsize, 0, _stacked(kept, lines * pitch))


def _stacked(batch: Sequence[int], elements: int) -> tuple[int, ...]:
    """The strides of matrices of this many elements, one after the other."""
    return tuple(elements * math.prod(batch[at + 1 :]) * (n > 1) for at, n in enumerate(batch))


class Registers(NamedTuple):
    """What an epilogue takes of a thread's in Hopper's pipeline, for each part of a tile."""

    products: int
    """Two share A and a tile."""
    loaded: int
    working: int = 0
    """For its arithmetic, beyond what any kernel leaves free."""


class Problem(NamedTuple):
    """C = A × B, for each place in the batch. No size is zero."""

    a: Matrix
    b: Matrix
    c: Matrix
    dtype: str
    """Of A."""
    batch: tuple[int, ...] = ()
    """Up to MOST_BATCH_AXES lengths, each of two or more."""
    tf32: bool = False
    """Whether float32 operands may be rounded to 10 bits of mantissa."""
    b_dtype: str = ""
    """If it is not A's: the two 8-bit floats mix."""
    out_dtype: str = ""
    """If it is not A's, or for int8, int32."""
    epilogue: Registers | None = None

    @property
    def types(self) -> dict[str, int | str]:
        """As element.h's macros."""
        named = {"ELEMENT": self.dtype, "B_ELEMENT": self.b_dtype, "RESULT": self.out_dtype}
        return {macro: name.upper() for macro, name in named.items() if name}

    @property
    def products(self) -> int:
        return math.prod(self.batch)

    @property
    def sum_bytes(self) -> int:
        return max(self.a.itemsize, 4)

    @property
    def nbytes(self) -> int:
        """What must cross the memory bus."""
        return sum(
            each.rows
            * each.columns
            * each.itemsize
            * math.prod(n for n, step in zip(self.batch, each.batch_strides, strict=True) if step)
            for each in (self.a, self.b, self.c)
        )

    def tiles(self, tile: tuple[int, int]) -> int:
        """In the whole batch."""
        return self.products * ceil_div(self.c.rows, tile[0]) * ceil_div(self.c.columns, tile[1])

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        return self.a.rows, self.b.columns, self.a.columns


class Target(NamedTuple):
    """What a plan needs to know of the device."""

    compute_units: int
    is_cpu: bool = False
    shared_bytes: int = 48 << 10
    has_float64: bool = True
    instructions: frozenset[str] = frozenset()
    """As in the device's Info."""
    has_cublas: bool = False
    max_threads: int = 1024


class Choice(NamedTuple):
    """What an architecture's file decides. The rest of a plan follows from it."""

    rung: str
    tile: tuple[int, int]
    slices: int = 1
    """Of k, for split-K."""
    residents: int = 1
    """Blocks of Hopper's pipeline that share a multiprocessor."""

    def __str__(self) -> str:
        slices = f" in {self.slices} slices" * (self.slices > 1)
        residents = f", {self.residents} residents" * (self.residents > 1)
        return f"{self.rung} {self.tile[0]}×{self.tile[1]}{slices}{residents}"


class Split(NamedTuple):
    """Split-K: each slice of k is summed by other blocks."""

    slices: int
    slice_k: int
    """The last slice may be shorter, but is not empty."""
    workspace: Matrix | None = None
    """Where the first slice's sums go, if add_slices.cl adds them up. The others follow it."""


def split(problem: Problem, slices: int, step: int, in_workspace: bool = True) -> Split:
    """Into at most this many slices, of whole steps."""
    m, n, k = problem.sizes
    slice_k = ceil_div(k, slices * step) * step
    slices = ceil_div(k, slice_k)
    if slices == 1 or not in_workspace:
        return Split(slices, slice_k)
    strides = _stacked(problem.batch, slices * m * n)
    return Split(slices, slice_k, Matrix(m, n, n, 1, problem.sum_bytes, 0, strides))


def slice_counts(
    problem: Problem, tile: tuple[int, int], step: int, rooms: Sequence[int]
) -> set[int]:
    """One, and the most slices whose tiles fit in each of these numbers of blocks."""
    most = (max(room // problem.tiles(tile), 1) for room in rooms)
    return {1, *(split(problem, slices, step).slices for slices in most)}


class Plan(NamedTuple):
    route: str
    """A kernel's name, or "cublas"."""
    problem: Problem
    """As the route sees it: an operand that differs from the given one is copied first."""
    defines: dict[str, int | str] = {}  # noqa: RUF012
    groups: int = 0
    shared_bytes: int = 0
    split: Split = Split(1, 0)


def with_operands(
    problem: Problem,
    a_orders: tuple[Order, ...],
    b_orders: tuple[Order, ...],
    alignment: int,
    whole_lines: bool = False,
) -> Problem:
    """The problem with each operand repacked, unless it has one of its orders and its lines start
    aligned. With `whole_lines` they must end aligned too."""

    def fitted(matrix: Matrix, orders: tuple[Order, ...]) -> Matrix:
        order = matrix.order(alignment, orders)
        length = matrix.columns if order == "C" else matrix.rows
        if order and not (whole_lines and length * matrix.itemsize % alignment):
            return matrix
        order = matrix.nearest_order if matrix.nearest_order in orders else orders[0]
        return matrix.repacked(order, problem.batch)

    return problem._replace(a=fitted(problem.a, a_orders), b=fitted(problem.b, b_orders))
