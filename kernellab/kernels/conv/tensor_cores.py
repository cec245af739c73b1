"""Plan im2col.cu. Like halo.cu, it takes 16-bit channels-last arrays, and copies others."""

import math
from collections.abc import Iterator

from kernellab._arithmetic import ceil_div
from kernellab.devices.tensor_map import Windows
from kernellab.kernels.conv import split
from kernellab.kernels.conv.problem import (
    Copies,
    Defines,
    Plan,
    Problem,
    Target,
    Tensor,
    copied,
)
from kernellab.kernels.gemm import problem as gemm
from kernellab.kernels.gemm import tensor_cores as hopper
from kernellab.kernels.gemm.choose import sm90

CHUNK = 8
"""Channels in 16 bytes."""
STEP = 64
"""im2col's channels in a step, and pixels in a slab."""
_MEMORY_BYTES_A_CYCLE = 11.3  # For each multiprocessor.
_MODEL_CYCLES = 1.75  # Of sm90.block_cycles, in a real one.
_SPLIT_DOUBT = 1.3


def takes(problem: Problem) -> bool:
    is_whole = problem.groups == 1 or not (problem.channels % CHUNK or problem.filters % CHUNK)
    return problem.is_half and is_whole


def in_chunks(problem: Problem) -> Problem:
    def fitted(tensor: Tensor) -> Tensor:
        is_forward = all(n == 1 or s > 0 for n, s in zip(tensor.shape, tensor.strides, strict=True))
        return tensor if tensor.has_runs(1, CHUNK) and is_forward else tensor.in_chunks(CHUNK)

    return problem._replace(x=fitted(problem.x), w=fitted(problem.w), y=fitted(problem.y))


def windows(problem: Problem) -> Windows:
    (height, width), (top, left) = problem.patch(1, 1), problem.padding
    return Windows((-top, -left), (top - height + 1, left - width + 1), problem.stride, STEP)


def is_in_reach(problem: Problem) -> bool:
    """Of TMA's im2col mode, and of the pipeline's 32-bit sizes."""
    first, last, stride, _ = windows(problem)
    is_near = all(-128 <= corner < 128 for corner in (*first, *last)) and max(stride) <= 8
    is_near &= max(problem.patch(1, 1)) <= 256  # A tap's offset has eight bits.
    return problem.groups == 1 and is_near and max(as_product(problem).sizes) < 2**31 - 1024


def im2col_plans(given: Problem, target: Target) -> Iterator[Plan]:
    problem = in_chunks(given)
    if not problem.y.are_merged(0, 2, 3):
        problem = problem._replace(y=problem.y.in_chunks(CHUNK))
    if not problem.w.are_merged(2, 3):
        problem = problem._replace(w=problem.w.in_chunks(CHUNK))
    if not is_in_reach(problem):
        return
    copies, workspace = copied(given, problem), given.y.in_chunks(CHUNK)
    for choice in im2col_choices(problem, target):
        if choice.rung == "persistent" and choice.slices > 1:
            found = im2col_plan(problem._replace(y=workspace), target, choice, copies)
            yield found._replace(copies=copies._replace(y=None), workspace=workspace)
        else:
            yield im2col_plan(problem, target, choice, copies)


def im2col_choices(problem: Problem, target: Target) -> Iterator[gemm.Choice]:
    product, units = as_product(problem), target.compute_units
    for tile in (*hopper.TILES, (128, 64)):
        if tile[1] - STEP < problem.filters:
            counts = gemm.slice_counts(product, tile, STEP, [units])
            # Each count must give itself again, as the plan and the launch both work from it.
            for slices in sorted(n for n in counts if gemm.split(product, n, STEP).slices == n):
                yield gemm.Choice("persistent", tile, slices)
            for slices in sm90.CLUSTER_SLICES:
                has_steps = gemm.split(product, slices, STEP).slices == slices
                room = units if slices == 2 else units * sm90.SHARE_IN_LARGE_CLUSTERS
                if has_steps and product.tiles(tile) * slices <= room:
                    yield gemm.Choice("split_k", tile, slices)
    for tile in hopper.trimmed(hopper.TILES):
        # One more tile across would fetch all of x once more.
        across = [ceil_div(problem.filters, each[1]) for each in (tile, hopper.untrimmed(tile))]
        if tile[1] - 16 < problem.filters and across[0] == across[1]:
            yield gemm.Choice("persistent", tile)


def im2col_plan(problem: Problem, target: Target, choice: gemm.Choice, copies: Copies) -> Plan:
    product, (height, width) = as_product(problem), choice.tile
    machine = gemm.Target(target.compute_units, shared_bytes=target.shared_bytes)
    layout: Defines = {"ELEMENT": product.dtype.upper(), "A_K_MAJOR": 1, "B_K_MAJOR": 1}
    if not problem.is_half:  # emulated.cu stores its sums at once, as an epilogue does.
        product = product._replace(epilogue=gemm.Registers(1, 0))
    found = hopper.plan_hopper(choice, product, machine, layout)

    busy = sm90.block_cycles(choice, product, machine, height + width)
    nbytes = 2 * sum(math.prod(each.shape) for each in problem[:3])
    streaming = _MODEL_CYCLES * nbytes / (_MEMORY_BYTES_A_CYCLE * target.compute_units)
    if choice.rung == "split_k":
        adding = 1000 + height * width / 3
    else:
        adding = _MODEL_CYCLES * split.adding_cycles(choice.slices, problem.y, target)
    busy *= _SPLIT_DOUBT if choice.slices > 1 else 1
    cycles = max(busy, streaming) + 0.15 * min(busy, streaming) + adding * (choice.slices > 1)

    defines = found.defines | {"HAS_BIAS": problem.has_bias}
    launch = found.groups, cycles / _MODEL_CYCLES, found.shared_bytes, choice.slices
    return Plan("im2col", choice.tile, problem, copies, defines, *launch)


def with_registers(plan: Plan, target: Target, epilogue: gemm.Registers) -> Plan:
    """An im2col plan with the same slices, and room for an epilogue."""
    rung = "split_k" if plan.slices > 1 else "persistent"
    tile = hopper.untrimmed(plan.tile)
    choice = gemm.Choice(rung, tile, plan.slices, int(plan.defines["RESIDENTS"]))
    machine = gemm.Target(target.compute_units, shared_bytes=target.shared_bytes)
    product = as_product(plan.problem)._replace(epilogue=epilogue)
    found = hopper.plan_hopper(choice, product, machine, dict(plan.defines))
    return plan._replace(
        tile=tile, defines=found.defines, groups=found.groups, shared_bytes=found.shared_bytes
    )


def suits_im2col(problem: Problem, target: Target) -> bool:
    """Fetching x anew for each tap pays if many filters share it, and pixels are whole sectors."""
    is_wide = problem.filters > 32 and problem.channels > 32 and problem.channels % 16 == 0
    images, _, height, width = problem.y.shape
    # Most of its step or of its tile would be waste, and halo's many small blocks stream better.
    is_thin = problem.channels < STEP // 2 or problem.filters < CHUNK
    is_stream = is_thin and height * width >= 256
    is_stream &= images * height * width >= 256 * target.compute_units
    return is_wide or (problem.taps == 1 and not is_stream)


def as_product(problem: Problem) -> gemm.Problem:
    """Pixels by filters, with each tap's channels rounded up to whole steps.

    A float32 layer's x and w are their triples already.
    """
    images, n, height, width = problem.y.shape
    m, k = images * height * width, problem.taps * ceil_div(problem.channels, STEP) * STEP
    pitch = next(filter(None, (problem.y.strides[axis] for axis in (3, 2, 0))), n)
    a, b = gemm.Matrix(m, k, k, 1, 2), gemm.Matrix(k, n, 1, k, 2)
    narrow = "bfloat16" if problem.is_bfloat else "float16"
    dtype = narrow if problem.is_half else gemm.BFLOAT16_TRIPLES
    return gemm.Problem(a, b, gemm.Matrix(m, n, pitch, 1, problem.itemsize), dtype)
