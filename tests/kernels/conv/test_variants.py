import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels.conv import accuracy
from kernellab.kernels.conv.variants import BLOCKINGS, FORMS, Reproduction
from kernellab.measure.check import Checker


@pytest.fixture
def opencl(device):
    if not device.id.startswith("opencl"):
        pytest.skip("for OpenCL")
    return device


def check(device, variant):
    Checker(device, variant.case).check(variant)


@pytest.mark.parametrize("reads", ["buffers", "images"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_form_is_right(opencl, dtype, reads):
    try:
        layer = Reproduction(opencl, (1, 8, 7, 9), 12, dtype, reads)
    except kl.Unavailable as error:
        pytest.skip(str(error))
    for form in FORMS:
        check(opencl, layer.variant(form, blocking=(3, 2), local=(4, 2, 1)))
    assert ("storage only" in layer.label) == (
        dtype == "float16" and not opencl.has_half_arithmetic
    )


def test_all_fifteen_blockings_are_right(opencl):
    layer = Reproduction(opencl, (1, 4, 11, 5), 20, "float32", "buffers")
    assert len(set(BLOCKINGS)) == 15
    for blocking in BLOCKINGS:
        check(opencl, layer.variant("unrolled", blocking=blocking))


@pytest.mark.small
@pytest.mark.parametrize("form", ["summed", "vector mad"])
def test_every_stage_is_right(opencl, form):
    layer = Reproduction(opencl, (1, 4, 3, 5), 12, "float32", "buffers")
    for variant in layer.stages(form, blocking=(2, 2), local=(2, 2, 1)).values():
        check(opencl, variant)


def test_a_work_group_that_is_too_large_is_unavailable(opencl):
    layer = Reproduction(opencl, (1, 4, 3, 5), 4, "float32", "buffers")
    with pytest.raises(kl.Unavailable, match="work-group of 1048576"):
        layer.result("summed", blocking=(1, 1), local=(1024, 1024, 1))


def test_the_float16_reference_rounds_after_each_term(device):
    x, w = np.ones((1, 2, 3, 3), "e"), np.ones((1, 2, 3, 3), "e")
    w[0, 0, 0, 0] = 2048  # Adding 1 to it changes nothing.
    result = accuracy.serial_in_half(device, x, w, np.zeros(1, "e"))
    assert (result[0, 0, 1, 1], result[0, 0, 0, 0]) == (2048, 8)


def test_errors_are_counted_by_decade():
    actual, sizes = np.array([[2, 0.1, 0.05, 1e-5, 0]]), np.array([[100, 1, 1, 1, 1]])
    found = accuracy.errors(actual, np.zeros((1, 5)), sizes)
    assert [found[decade] for decade in accuracy.DECADES] == list("1110011")
    assert (found["largest"], found["largest relative"]) == ("2 at (0, 0)", "0.1 at (0, 1)")
