"""Arrays for tests: seeded bits, and any host view repeated on a device."""

import math

import numpy as np

import kernellab as kl


def random_bits(shape, dtype, seed=0):
    dtype = np.dtype(dtype)
    raw = np.random.default_rng(seed).integers(0, 256, math.prod(shape) * dtype.itemsize, np.uint8)
    return (raw & 1 if dtype.kind == "b" else raw).view(dtype).reshape(shape)


def root_of(host):
    while isinstance(host.base, np.ndarray):
        host = host.base
    return host


def mirror_view(device, host, root=None):
    """The view that `host` is of its root array, of a device copy of that root."""
    root = root or device.put(root_of(host).reshape(-1).view(np.uint8))
    offset = host.ctypes.data - root_of(host).ctypes.data if host.size else 0
    return root._replace(
        offset=root.offset + offset, shape=host.shape, strides=host.strides, dtype=host.dtype
    )


def mirror(device, host):
    return device.array(mirror_view(device, host))


def assert_same_bits(actual, expected):
    actual = kl.to_numpy(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    as_bytes = [np.frombuffer(array.tobytes(), np.uint8) for array in (actual, expected)]
    np.testing.assert_array_equal(*as_bytes)


def assert_same_values(actual, expected, zeros_have_signs=True):
    """The same bits, but for which NaN a NaN is."""
    actual, expected = kl.to_numpy(actual), np.asarray(expected)
    if expected.dtype.kind not in "biu" and actual.shape == expected.shape:
        with np.errstate(invalid="ignore"):
            is_free = np.isnan(actual) & np.isnan(expected)
            is_free |= (not zeros_have_signs) & (actual == 0) & (expected == 0)
        assert actual.dtype == expected.dtype
        actual = np.where(is_free, expected, actual)
    assert_same_bits(actual, expected)
