"""Thin 1 × 1 layers, whose pixels need not be aligned."""

import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels.conv import plan, reference
from tests.arrays import mirror
from tests.kernels.conv.layers import check, laid_out, layer, problem_of
from tests.kernels.conv.test_cliffs import by_plan
from tests.kernels.conv.test_plans import HOPPER

SIZES = [(1, 1), (3, 255), (16, 96), (24, 72), (58, 58), (64, 7), (117, 116), (255, 32)]


@pytest.mark.small
@pytest.mark.parametrize(("channels", "filters"), SIZES)
@pytest.mark.parametrize(("dtype", "rank"), [("e", 0), ("e", -1), ("bfloat16", 1)])
def test_any_channels_and_filters_agree_with_float64(device, channels, filters, dtype, rank):
    if dtype == "bfloat16" and "mma.sync" not in device.info.instructions:
        pytest.skip("this device's tensor cores have no bfloat16")
    call = by_plan("pointwise", lambda _: True, rank)
    check(device, call, layer((3, channels, 7, 13), (filters, channels, 1, 1), dtype, "last"))
    assert call.used


@pytest.mark.parametrize("layout", ["NCHW", "padded", "shifted", "reversed"])
def test_filters_may_have_any_layout(device, layout):
    x, w = layer((2, 22, 5, 9), (10, 22, 1, 1), "e", "last", has_bias=False)
    check(device, call := by_plan("pointwise", lambda _: True), [x, laid_out(w, layout)])
    assert call.used


def test_a_warp_goes_from_run_to_run(device):
    call = by_plan("pointwise", lambda _: True)
    check(device, call, layer((9, 22, 251, 253), (10, 22, 1, 1), "e", "last"))
    assert call.used


@pytest.mark.parametrize("channels", [21, 22, 24])
def test_a_nan_stays_in_its_own_pixel(device, channels):
    x, w = layer((1, channels, 8, 8), (9, channels, 1, 1), "e", "last", has_bias=False)
    x[0, 0, 3, 3] = np.nan
    call = by_plan("pointwise", lambda _: True)
    actual = kl.to_numpy(call(mirror(device, x), mirror(device, w)))
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(reference.conv2d(x, w)))
    assert call.used


@pytest.mark.parametrize(("channels", "filters"), SIZES)
def test_thin_layers_are_not_copied(channels, filters):
    problem = problem_of((32, channels, 40, 40), (filters, channels, 1, 1), is_half=True)
    assert not any(plan.default(problem, HOPPER).copies)
