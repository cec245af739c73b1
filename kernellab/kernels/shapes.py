"""Shapes from a case's text, such as `(1, 90, 64) + 4 * (1, 8..32 by 8, 64)`."""

import re

import numpy as np

from kernellab.devices.view import Shape

_TERM = re.compile(r"(?:(\d+)\s*[*×]\s*)?\((.*)\)")
_LENGTH = re.compile(r"(\d+)(?:\s*\.\.\s*(\d+)(?:\s+by\s+([1-9]\d*))?)?")


def shapes_of(text: str, seed: int) -> list[Shape]:
    """A range of lengths includes both ends, and is drawn anew for each input."""
    rng = np.random.default_rng(seed)
    shapes = []
    for term in text.split("+"):
        match = _TERM.fullmatch(term.strip())
        parts = match[2].strip().removesuffix(",").split(",") if match else []
        lengths = [found for part in parts if (found := _LENGTH.fullmatch(part.strip()))]
        choices = [range(int(n[1]), int(n[2] or n[1]) + 1, int(n[3] or 1)) for n in lengths]
        if not match or len(lengths) != len(parts) or not all(choices):
            raise ValueError(f"{term.strip()!r} is not a shape such as '4 * (16, 8..128 by 8)'")
        for _ in range(int(match[1] or 1)):
            shapes.append(tuple(choice[rng.integers(len(choice))] for choice in choices))
    return shapes
