"""A 16-bit layer as a 1 × 1 layer on a copy of its windows, which unfolded.cl makes.

That suits a patch embedding, whose windows do not overlap and whose few channels would fill little
of a tensor core's step. It also takes the strides and dilations that no other such kernel does.
"""

import math
from collections.abc import Iterator

from kernellab._arithmetic import ceil_div
from kernellab.kernels.conv import halo, tensor_cores
from kernellab.kernels.conv.problem import CHANNELS_LAST, Copies, Plan, Problem, Target, Tensor
from kernellab.kernels.conv.tensor_cores import CHUNK

_MOST_ELEMENTS = 1 << 29
_THREADS = 128


def plans(given: Problem, target: Target) -> Iterator[Plan]:
    problem = as_pointwise(given)
    largest = max(math.prod(each.shape) for each in problem[:2])
    if given.groups == 1 and given.taps > 1 and largest <= _MOST_ELEMENTS:
        has_im2col = "wgmma" in target.instructions
        route = tensor_cores.im2col_plans if has_im2col else halo.plans
        yield from (each._replace(is_unfolded=True) for each in route(problem, target))


def as_pointwise(given: Problem) -> Problem:
    terms, (images, filters, *pixels) = given.channels * given.taps, given.y.shape
    x = Tensor.dense((images, terms, *pixels)).in_chunks(CHUNK)
    w = Tensor.dense((filters, terms, 1, 1)).in_chunks(CHUNK)
    return given._replace(x=x, w=w, stride=(1, 1), padding=(0, 0), dilation=(1, 1))


def unfoldings(given: Problem, target: Target) -> tuple[Plan, Plan | None]:
    """Of x, and of w unless it is laid out so already. A filter is an image with one window."""
    seen, w = as_pointwise(given), given.w
    of_x = _unfolding(given._replace(y=seen.x), target)
    if w == Tensor.dense(w.shape, CHANNELS_LAST) and given.channels * given.taps % CHUNK == 0:
        return of_x, None
    return of_x, _unfolding(seen._replace(x=w, w=w, y=seen.w), target)


def _unfolding(problem: Problem, target: Target) -> Plan:
    threads = min(_THREADS, target.max_threads)
    defines = problem.defines() | {"CHANNELS": problem.channels, "THREADS": threads}
    groups = ceil_div(math.prod(problem.y.shape) // CHUNK, threads)
    return Plan("unfolded", (), problem, Copies(), defines, groups, 0)
