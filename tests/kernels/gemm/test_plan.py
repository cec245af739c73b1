"""Plans, with no device: GPUs that no test machine has, too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.devices.view import View
from kernellab.kernels.gemm import batches, portable, tensor_cores
from kernellab.kernels.gemm.choose import sm80
from kernellab.kernels.gemm.plan import FASTEST, OURS, UNSPLIT, plan, worth_timing
from kernellab.kernels.gemm.problem import Choice, Target
from tests.devices.cards import CARDS, info_of
from tests.kernels.gemm.problems import AMPERE, HOPPER, ITEMSIZES, TURING, VOLTA, problem

sides = st.sampled_from([1, 3, 64, 130, 1000, 4096, 8457, 100_000])
problems = st.builds(
    problem,
    sides,
    sides,
    sides,
    st.sampled_from(list(ITEMSIZES)),
    st.sampled_from(["CC", "CF", "FC", "FF"]),
    st.sampled_from([(), (), (7,), (300, 2)]),
)


@pytest.mark.parametrize(
    ("target", "missing"),
    [
        (VOLTA, tensor_cores.RUNGS),
        (TURING, tensor_cores.HOPPER_RUNGS),
        (AMPERE, tensor_cores.HOPPER_RUNGS),
    ],
)
def test_a_gpu_without_a_rungs_instructions_lists_it_as_unavailable(target, missing):
    for rung in tensor_cores.RUNGS:
        if rung in missing:
            with pytest.raises(kl.Unavailable, match="needs CUDA on sm_"):
                plan(rung, problem(99, 99, 99, "float16"), target)
        else:
            assert plan(rung, problem(99, 99, 99, "float16"), target).route == rung


@pytest.mark.parametrize("has_cublas", [True, False])
@pytest.mark.parametrize(
    ("target", "rungs"),
    [(VOLTA, ()), (TURING, ("mma_sync",)), (AMPERE, ("mma_sync",)), (HOPPER, tensor_cores.RUNGS)],
)
@given(given=problems)
def test_matmul_always_has_a_route_that_the_gpu_can_run(target, rungs, has_cublas, given):
    target = target._replace(has_cublas=has_cublas)
    fastest, ours = plan(FASTEST, given, target), plan(OURS, given, target)
    assert ours.route in (*portable.RUNGS, *rungs)
    assert fastest == ours or (fastest.route == "cublas" and has_cublas)
    assert ours.groups > 0 and ours.shared_bytes <= target.shared_bytes
    assert (fastest.problem.sizes, fastest.problem.c) == (given.sizes, given.c)
    if given.dtype == "int8" and fastest.route in ("cublas", *rungs):
        assert fastest.problem.a.pitch("C", 16) and fastest.problem.b.pitch("F", 16)


@pytest.mark.parametrize(
    ("target", "sizes", "route"),
    [
        (AMPERE, (64, 64, 64), "cublas"),
        (AMPERE, (64, 64, 2**17 - 4), "cublas"),
        (AMPERE, (64, 64, 2**17), "mma_sync"),
        (AMPERE, (1, 3, 5), "mma_sync"),
        (TURING, (1, 3, 5), "mma_sync"),
        (VOLTA, (1, 3, 5), "double_buffered"),
        (HOPPER, (1, 3, 5), "persistent"),
    ],
)
def test_int8_avoids_cublas_where_it_would_refuse_or_might_not_wrap(target, sizes, route):
    assert plan(FASTEST, problem(*sizes, "int8"), target).route == route


def test_turing_has_tensor_cores_for_float16_and_int8_only():
    routes = {dtype: plan(OURS, problem(999, 999, 999, dtype), TURING).route for dtype in ITEMSIZES}
    assert {dtype for dtype, route in routes.items() if route == "mma_sync"} == {"float16", "int8"}
    with pytest.raises(kl.Unavailable, match="bfloat16 needs CUDA on sm_80"):
        plan("mma_sync", problem(99, 99, 99, "bfloat16"), TURING)


@pytest.mark.parametrize("architecture", CARDS)
@pytest.mark.parametrize("tile", [sm80.TILE, sm80.WIDE_TILE], ids=str)
def test_mma_sync_leaves_room_for_eight_warps(architecture, tile):
    info = info_of(architecture)
    target = Target(1, shared_bytes=info.shared_bytes, instructions=info.instructions)
    planned = plan(Choice("mma_sync", tile), problem(999, 999, 999, "float16"), target)
    blocks = info.shared_bytes_per_unit // (planned.shared_bytes + info.reserved_shared_bytes)
    assert blocks * planned.defines["THREADS"] >= 256
    assert planned.defines["STAGES"] >= (2 if architecture == "sm_75" else 3)


def test_only_what_needs_it_is_repacked():
    aligned, odd = problem(512, 512, 512, "float16", "FC"), problem(512, 511, 512, "float16")
    assert plan(OURS, aligned, HOPPER).problem == aligned
    repacked = plan(OURS, odd, HOPPER).problem
    assert (repacked.a, repacked.b.row_stride) == (odd.a, 512)


@given(given=problems)
def test_a_gpu_with_small_work_groups_has_a_tile(given):
    assert plan(OURS, given, Target(8, max_threads=32)).defines["THREADS"] == 32


def test_float64_needs_a_device_that_has_it():
    with pytest.raises(kl.Unavailable, match="no float64"):
        plan(FASTEST, problem(2, 2, 2, "float64"), Target(8, has_float64=False))


@pytest.mark.parametrize("target", [TURING, AMPERE, HOPPER, Target(16, is_cpu=True)])
@pytest.mark.parametrize("dtype", ITEMSIZES)
def test_only_a_product_with_few_tiles_is_split(target, dtype):
    deep = problem(64, 48, 2**18, dtype)
    assert plan(OURS, deep, target).groups > 0.8 * target.compute_units
    assert plan(UNSPLIT, deep, target).split.slices == 1
    assert plan(OURS, problem(4096, 4096, 4096, dtype), target).split.slices == 1


@pytest.mark.parametrize(
    ("n", "width"), [(256, 256), (264, 192), (384, 192), (392, 256), (576, 192), (1024, 256)]
)
@pytest.mark.parametrize("k", [64, 80])
def test_a_batch_of_short_sums_gets_no_wider_a_tile_than_it_needs(n, width, k):
    given = problem(384, n, k, "float16", "CF", (128,))
    default, *others = worth_timing(given, HOPPER)
    assert plan(OURS, given, HOPPER) == plan(default, given, HOPPER)
    assert default == Choice("persistent", (128, width))
    assert [each.tile for each in others] == [(64, width), (128, 128), (64, 128), (64, 64)]


@pytest.mark.parametrize("target", [TURING, AMPERE, HOPPER, HOPPER._replace(compute_units=2)])
@given(given=problems)
def test_every_choice_has_no_empty_slice_and_fits(target, given):
    """A block with no step would wait for ever for its first."""
    for choice in worth_timing(given, target):
        planned = plan(choice, given, target)
        slices, slice_k, _ = planned.split
        assert (
            slices == choice.slices and (slices - 1) * slice_k < given.sizes[2] <= slices * slice_k
        )
        assert planned.shared_bytes * choice.residents <= target.shared_bytes
        assert planned.defines.get("STAGES", 2) >= 2


@pytest.mark.parametrize(
    ("a", "b", "seen"),
    [
        ((4, 5, 6, 7), (7, 8), (120, 8)),
        ((4, 1, 7), (7, 8), (4, 8)),
        ((4, 5, 6, 7), (4, 5, 7, 8), (20, 6, 8)),
        ((4, 5, 6, 7), (4, 1, 7, 8), (4, 30, 8)),
        ((4, 1, 6, 7), (5, 7, 8), (4, 5, 6, 8)),
    ],
)
def test_a_batch_has_as_few_axes_as_it_can(a, b, seen):
    arrays = np.zeros(a), np.zeros(b), np.zeros(batches.product_shape(a, b))
    views = (View(None, 0, x.shape, x.strides, x.dtype) for x in arrays)
    assert batches.as_batches(*views)[2].shape == seen


@pytest.mark.parametrize(
    ("sizes", "route"),
    [
        ((16, 4096, 4096), "double_buffered"),
        ((200_000, 48, 48), "double_buffered"),
        ((100_000, 32, 256), "cublas"),
        ((100_000, 48, 256), "cublas"),
    ],
)
def test_float32_leaves_cublas_only_where_its_tiles_are_padding(sizes, route):
    target = HOPPER._replace(has_cublas=True)
    assert plan(FASTEST, problem(*sizes, "float32"), target).route == route
