import numpy as np
import pytest

from kernellab.kernels.gemm.data import random_data
from kernellab.kernels.host_threads import in_slices


@pytest.mark.parametrize(
    "shapes",
    [((1025, 1031), (1031,)), ((2, 3, 1, 400_001), (3, 1, 1)), ((8,) * 7, ()), ((0, 3), (3,))],
)
def test_slices_give_the_whole_answer(shapes):
    def function(a, b):
        return (a * b).astype(np.float16)

    a, b = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    np.testing.assert_array_equal(in_slices(function)(a, b), function(a, b), strict=True)


def test_slices_keep_the_memory_order():
    x = np.ones((1024, 1024), np.float32).T
    assert in_slices(np.add)(x, x).strides == (x + x).strides


def test_random_operands_are_seeded_and_no_slice_repeats_another():
    (a, b), (again, _) = random_data(2048, 1024, 1024, 7), random_data(2048, 8, 1024, 7)
    assert np.array_equal(a, again) and -1 <= a.min() < a.max() < 1
    assert len(np.unique(np.concatenate([a, b])[:, :4], axis=0)) == 3072
