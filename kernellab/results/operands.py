"""The types and shapes of what a variant was given, as the column `operands` spells them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

_MOST_TERMS = 16


class Operand(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def operands_text(operands: Sequence[Operand]) -> str:
    """Such as `float16 (1, 90, 64) + 4 * float16 (1, 32, 64)`.

    Thousands of shapes would not fit a spreadsheet's cell, so a long list gives the range
    of each length, for each type and rank: `1000 * float32 (16, 8..128)`.
    """
    groups = [list(equal) for _, equal in itertools.groupby(operands)]
    if len(groups) > _MOST_TERMS:
        alike: dict[tuple[str, int], list[Operand]] = {}
        for operand in operands:
            alike.setdefault((operand.dtype, len(operand.shape)), []).append(operand)
        groups = list(alike.values())
    return " + ".join(map(_term, groups))


def _term(group: list[Operand]) -> str:
    axes = zip(*(operand.shape for operand in group), strict=True)
    lengths = ["..".join(map(str, sorted({min(axis), max(axis)}))) for axis in axes]
    text = f"{group[0].dtype} ({', '.join(lengths)}{',' * (len(lengths) == 1)})"
    return text if len(group) == 1 else f"{len(group)} * {text}"
