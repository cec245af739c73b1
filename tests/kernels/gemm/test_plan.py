"""Plans, with no device: GPUs that no test machine has, too."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.gemm import portable, tensor_cores
from kernellab.kernels.gemm.plan import FASTEST, OURS, plan
from kernellab.kernels.gemm.problem import Target
from tests.kernels.gemm.problems import AMPERE, HOPPER, ITEMSIZES, TURING, problem

sides = st.sampled_from([1, 3, 64, 130, 1000, 4096, 8457, 100_000])
problems = st.builds(
    problem,
    sides,
    sides,
    sides,
    st.sampled_from(list(ITEMSIZES)),
    st.sampled_from(["CC", "CF", "FC", "FF"]),
)


@pytest.mark.parametrize(
    ("target", "missing"), [(TURING, tensor_cores.RUNGS), (AMPERE, tensor_cores.HOPPER_RUNGS)]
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
    ("target", "rungs"), [(TURING, ()), (AMPERE, ("mma_sync",)), (HOPPER, tensor_cores.RUNGS)]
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
        (AMPERE, (1, 3, 5), "mma_sync"),
        (TURING, (1, 3, 5), "double_buffered"),
        (HOPPER, (1, 3, 5), "persistent"),
    ],
)
def test_int8_avoids_cublas_where_it_would_refuse(target, sizes, route):
    assert plan(FASTEST, problem(*sizes, "int8"), target).route == route


def test_only_what_needs_it_is_repacked():
    aligned, odd = problem(512, 512, 512, "float16", "FC"), problem(512, 511, 512, "float16")
    assert plan(OURS, aligned, HOPPER).problem == aligned
    repacked = plan(OURS, odd, HOPPER).problem
    assert (repacked.a, repacked.b.row_stride) == (odd.a, 512)


def test_float64_needs_a_device_that_has_it():
    with pytest.raises(kl.Unavailable, match="no float64"):
        plan(FASTEST, problem(2, 2, 2, "float64"), Target(8, has_float64=False))
