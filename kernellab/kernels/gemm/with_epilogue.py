"""Plan a product with an epilogue, or two products that share A and one epilogue."""

from collections.abc import Sequence
from typing import Any

from kernellab._arithmetic import ceil_div
from kernellab.devices.base import Device
from kernellab.devices.view import View, dense_strides
from kernellab.kernels.gemm import batches
from kernellab.kernels.gemm.choice import Routes
from kernellab.kernels.gemm.choose.epilogue import beats_a_pass, both_at_once_pay, is_large
from kernellab.kernels.gemm.epilogue import Attached, Epilogue, Finishing
from kernellab.kernels.gemm.plan import FASTEST, OURS, architecture_of, plan, ranked, takes_float8
from kernellab.kernels.gemm.problem import (
    ALIGNMENT,
    FLOAT8_TYPES,
    MOST_BATCH_AXES,
    Choice,
    Plan,
    Problem,
    Target,
)
from kernellab.kernels.gemm.run import file_of, problem_of, run_plan, target_of
from kernellab.kernels.gemm.tensor_cores import HOPPER_RUNGS, LINE
from kernellab.kernels.gemm.widen import as_widened, widened

_CROWDED_TILES = ((128, 128), (64, 256))  # Two such blocks leave an epilogue no registers.


def prepared(
    device: Device, a: View, bs: Sequence[View], c: View, epilogue: Epilogue
) -> Finishing | str:
    """The kernel, or why there is none. No size is zero, and elements are aligned."""
    target, b = target_of(device, not epilogue.is_forced), bs[0]
    if len({(each.shape, each.strides, each.offset % ALIGNMENT, each.dtype) for each in bs}) > 1:
        return "the two products' operands are laid out differently"
    is_widened = a.dtype.name in FLOAT8_TYPES and not takes_float8(OURS, target)

    def problem_for(*views: View) -> Problem:
        left, right = (as_widened(view) if is_widened else view for view in views[:2])
        return problem_of(left, right, views[2])

    dtype = epilogue.product_type
    alone = View(None, 0, c.shape, dense_strides(c.shape, dtype.itemsize), dtype)
    apart = batches.as_batches(a, b, alone)
    plain = problem_for(*apart)
    a, b, c, *others = batches.as_batches(a, b, c, *epilogue.views)
    if max(len(c.shape), len(apart[2].shape)) > 2 + MOST_BATCH_AXES:
        return f"the batch keeps more than {MOST_BATCH_AXES} axes"
    if min(c.shape[-2:]) > 1 and abs(c.strides[-2]) < abs(c.strides[-1]):
        return "the result is not stored by rows"
    route = OURS if epilogue.is_forced else FASTEST
    winner = Routes(device, apart[0], apart[1], apart[2], route).winner()
    if refusal := _why_cublas(plan(winner or FASTEST, plain, target), plain, target, epilogue):
        return refusal
    epilogue = epilogue.over(others)
    problem = problem_for(a, b, c)._replace(epilogue=epilogue.registers(c.dtype, len(bs)))
    # The slices of k decide a sum's bits.
    unfused = winner if isinstance(winner, Choice) else ranked(plain, target)[0]
    choices = _for_two(problem, target) if len(bs) > 1 else ranked(problem, target)
    choices = [one for one in choices if one.residents == 1 or one.tile not in _CROWDED_TILES]
    choices.sort(key=lambda one: one != winner)
    if epilogue.is_exact:
        # In a cluster of three or more blocks, a row's place in its tile orders its sum.
        if unfused.rung == "split_k" and unfused.slices > 2 and problem.sizes != plain.sizes:
            return "alone, its batch is one matrix, and exact=True keeps those bits"
        alike = [each for each in choices if each.slices == unfused.slices == 1]
        choices = alike or [unfused] * (len(bs) == 1)
    if not choices:
        return "no kernel takes both products at once"
    choice = choices[0]
    # There, few warps run the epilogue while the tensor cores wait, and one result has the TMA.
    if choice.rung in HOPPER_RUNGS and is_large(plain, target) and not epilogue.is_forced:
        if epilogue.stores:
            return "a pass stores several large results faster"
        if epilogue.calls_library:
            return "a pass runs long functions faster"

    def launch(numbers: Sequence[Any]) -> None:
        operands = [a, *(each._replace(shape=b.shape, strides=b.strides) for each in bs)]
        left, right, *second = (widened(device, v) if is_widened else v for v in operands)
        given = problem_of(left, right, c)._replace(epilogue=problem.epilogue)
        attached = Attached(epilogue, numbers, *second)
        run_plan(device, plan(choice, given, target), left, right, c, attached=attached)

    is_added = plan(choice, problem, target).split.workspace is not None
    text = epilogue.text(file_of("add_slices" if is_added else choice.rung), c.dtype)
    return Finishing(f"add_slices, after {choice}" if is_added else str(choice), text, launch)


def _why_cublas(alone: Plan, plain: Problem, target: Target, epilogue: Epilogue) -> str:
    if alone.route != "cublas":
        return ""
    if epilogue.is_exact:
        return "cuBLAS has this product, and exact=True keeps its bits"
    cycles = architecture_of(plain, target).cycles(ranked(plain, target)[0], plain, target)
    return "" if beats_a_pass(cycles, plain, target) else "cuBLAS and a pass are faster"


def _for_two(problem: Problem, target: Target) -> list[Choice]:
    """Half a tile's columns are each product's, so it is like one product twice as wide."""
    b, c = (each._replace(columns=2 * each.columns) for each in problem[1:3])
    if problem.b.order() == "C":
        b = b._replace(row_stride=b.row_stride + ceil_div(problem.b.columns, LINE) * LINE)
    wide, model = problem._replace(b=b, c=c), architecture_of(problem, target)
    cycles = {one: model.cycles(one, wide, target) for one in ranked(wide, target)}
    return [
        choice
        for choice in cycles
        if choice.rung in HOPPER_RUNGS
        and choice.tile[1] % 128 == 0
        and (choice.slices == 1 or choice.rung == "split_k")
        and both_at_once_pay(cycles[choice], min(cycles.values()))
    ]
