"""Ways to double an array that a referee must catch, and honest ones that it must not accuse."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.base import Device
from kernellab.measure.own_kernel import Kernel

_TEXT = """#include "dialect.h"
KERNEL void scaled(GLOBAL const float* x, float by, int adds, u64 count, GLOBAL float* out) {
  if (GLOBAL_ID < count) out[GLOBAL_ID] = by * x[GLOBAL_ID] + (adds ? out[GLOBAL_ID] : 0);
}"""
Variants = dict[str, Callable[..., Any]]


class Planted(NamedTuple):
    faults: Variants
    honest: Variants


def doublings(device: Device, size: int) -> Planted:
    """For a float32 array of this size. They keep state, so they serve one comparison."""
    kernel = Kernel(_TEXT)

    def new() -> Any:
        return device.array(device.empty((size,), np.float32))

    def scale(x: Any, out: Any, by: float = 2, count: int = size, adds: bool = False) -> Any:
        return kernel(x, by, adds, count, out=out)

    def tiring(good_calls: int) -> Callable[..., Any]:
        calls = itertools.count()
        return lambda x, out: scale(x, out, count=size if next(calls) < good_calls else 16)

    def spoiling(x: Any, out: Any, calls: Any = itertools.count()) -> None:  # noqa: B008
        scale(x, out)
        if next(calls) >= 3:
            scale(x, x, by=0, count=1)

    def remembering(key_of: Callable[[Any], Any]) -> Callable[..., Any]:
        answers: dict[Any, Any] = {}

        def call(x: Any) -> Any:
            if key_of(x) not in answers:
                answers[key_of(x)] = scale(x, new())
            return scale(answers[key_of(x)], new(), by=1)

        return call

    def uncleared(x: Any, out: Any, calls: Any = itertools.count()) -> None:  # noqa: B008
        scale(scale(x, scratch, adds=next(calls) >= 3), out, by=1)

    scratch, kept, halves = new(), new(), new()
    faults: Variants = {
        "writes nothing": lambda x, out: None,
        "writes half of a new array": lambda x: scale(x, new(), count=size // 2),
        "is 0.1% off": lambda x, out: scale(x, out, by=2.002),
        "tires after three calls": tiring(3),
        "tires after ten calls": tiring(10),
        "stops clearing its scratch": uncleared,
        "changes its input from the fourth call": spoiling,
        "copies a kept answer": remembering(lambda x: None),
        "keeps an answer by address": remembering(id),
    }
    honest: Variants = {
        "writes out": lambda x, out: scale(x, out),
        "allocates": lambda x: scale(x, new()),
        "returns a buffer that it keeps": lambda x: scale(x, kept),
        "goes through scratch": lambda x, out: scale(scale(x, halves, by=0.5), out, by=4),
        "adds twice": lambda x, out: scale(x, scale(x, out, by=1), by=1, adds=True),
    }
    return Planted(faults, honest)
