"""Plan emulated.cu: a float32 layer on Hopper's tensor cores, from bfloat16 triples."""

import math
from collections.abc import Iterator

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv import tensor_cores
from kernellab.kernels.conv.problem import (
    CHANNELS_LAST,
    Copies,
    Defines,
    Plan,
    Problem,
    Target,
    Tensor,
)
from kernellab.kernels.conv.tensor_cores import STEP
from kernellab.kernels.gemm import problem as gemm
from kernellab.kernels.gemm.choose import sm90

THREADS = 128
DEFINES: Defines = {"SCALE": "0x1p23f"}
"""It takes the last bit of a subnormal to the smallest normal number."""
_CHANNELS_IN_A_LINE = 16
_FEWEST_TERMS = 256
"""A plain sum of fewer is the more accurate: tensor cores truncate as they add."""
_MOST_ELEMENTS = 1 << 30  # Of a copy: 2 GiB.
_SPLITTING_LAUNCH = 4000
_SPLIT_BYTES_A_CYCLE = 13  # For each multiprocessor.
_DOUBT = 1.1  # It must be predicted to gain this much on the plain kernels.


def takes(problem: Problem, target: Target) -> bool:
    has_long_sums = problem.channels * problem.taps >= _FEWEST_TERMS
    return not problem.is_half and "wgmma" in target.instructions and has_long_sums


def triples_of(tensor: Tensor) -> Tensor:
    """As triples.cl lays them out, in 16-bit elements."""
    outer, channels, *pixels = tensor.shape
    width = ceil_div(channels, _CHANNELS_IN_A_LINE) * STEP
    return Tensor.dense((outer, width, *pixels), CHANNELS_LAST)


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    problem = given._replace(x=triples_of(given.x), w=triples_of(given.w))
    elements = [math.prod(each.shape) for each in problem[:2]]
    if not takes(given, target) or max(elements) > _MOST_ELEMENTS:
        return
    if not tensor_cores.is_in_reach(problem):
        return
    moved = 2 * sum(elements) + 4 * sum(math.prod(each.shape) for each in given[:2])
    splitting = _SPLITTING_LAUNCH + moved / (_SPLIT_BYTES_A_CYCLE * target.compute_units)
    product = tensor_cores.as_product(problem)
    for choice in tensor_cores.im2col_choices(problem, target):
        has_workspace = choice.rung == "persistent" and choice.slices > 1
        if not has_workspace and sm90.has_registers_for(choice, product):
            found = tensor_cores.im2col_plan(problem, target, choice, Copies())
            yield found._replace(
                route="emulated",
                defines=found.defines | DEFINES | {"C_BY_TMA": False},
                cycles=(splitting + _cycles(choice, product, target)) * _DOUBT,
            )


def _cycles(choice: gemm.Choice, product: gemm.Problem, target: Target) -> float:
    """Fitted on Hopper. The more multiprocessors are busy, the slower each is."""
    (height, width), steps = choice.tile, ceil_div(product.a.columns, STEP * choice.slices)
    waves = product.tiles(choice.tile) * choice.slices / target.compute_units
    ending = height * width * (0.5 + 0.22 * (choice.slices > 1))
    tile = steps * (0.016 * height * width + 2.2 * width + 170) + ending
    return math.ceil(waves) * tile + 0.012 * waves * steps * height * width
