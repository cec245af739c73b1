"""Each operator once in each type. A driver's compiler can fail on one type alone."""

import dataclasses

import numpy as np
import pytest

import kernellab as kl
from tests.kernels.test_group_limits import convolved

SIXTEEN_BITS = ["float16", "bfloat16"]


def whole_numbers(dtype, *shape):
    """Small enough that every type holds them, and their sums below, exactly."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype("f").astype(dtype)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(kl.to_numpy(actual).astype(float), expected.astype(float))


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn", *SIXTEEN_BITS])
@pytest.mark.parametrize(("m", "k", "n"), [(40, 48, 24), (33, 45, 13)], ids=["fours", "odd"])
def test_matmul(device, dtype, m, k, n):
    a, b = whole_numbers(dtype, m, k), whole_numbers(dtype, k, n)
    out_dtype = "float32" if "float8" in dtype else None
    product = kl.matmul(device.asarray(a), device.asarray(b), out_dtype=out_dtype)
    assert_equal(product, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("dtype", SIXTEEN_BITS)
def test_conv2d(device, dtype):
    x, w = whole_numbers(dtype, 2, 4, 10, 10), whole_numbers(dtype, 8, 4, 3, 3)
    expected = convolved(x.astype(float), w.astype(float))
    assert_equal(kl.conv2d(device.asarray(x), device.asarray(w)), expected)


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64"])
def test_concat(device, dtype):
    hosts = [whole_numbers(dtype, 70, width) for width in (3, 129, 64)]
    assert_equal(kl.concat([device.asarray(x) for x in hosts], 1), np.concatenate(hosts, 1))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", *SIXTEEN_BITS])
@pytest.mark.parametrize("function", [lambda x: x * x + x, lambda x: x.max(-1)], ids=["map", "max"])
def test_fuse(device, dtype, function):
    x = whole_numbers(dtype, 5, 64)
    assert_equal(kl.fuse(function)(device.asarray(x)), function(x))


def test_a_long_sum_is_not_cut_short(device):
    """Mesa's llvmpipe ends a work-item's loops after 65,535 iterations, and says nothing."""
    a, b = whole_numbers("int8", 4, 8192), whole_numbers("int8", 8192, 4)
    assert_equal(kl.matmul(device.asarray(a), device.asarray(b)), a.astype(int) @ b.astype(int))


def test_float64_is_unavailable_where_the_device_has_none(device, monkeypatch):
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, has_float64=False))
    with pytest.raises(kl.Unavailable, match="cannot compute in float64"):
        kl.fuse(lambda x: x + x)(device.asarray(np.ones(7)))
