import ml_dtypes
import numpy as np
import pytest

from kernellab.kernels.random_bits import random_floats, random_values
from kernellab.kernels.shapes import shapes_of


def test_shapes():
    assert shapes_of("(1, 90, 5) + 2 * (1,32,5) + (7,)", 0) == [(1, 90, 5), *[(1, 32, 5)] * 2, (7,)]
    assert set(shapes_of("99 * (2, 8..24 by 8)", 0)) == {(2, 8), (2, 16), (2, 24)}
    assert shapes_of("9 * (1..99)", 0) == shapes_of("9 * (1..99)", 0) != shapes_of("9 * (1..99)", 1)


@pytest.mark.parametrize("text", ["", "3 * 4", "(a, 1)", "(5..2)", "(1..9 by 0)"])
def test_what_is_no_shape(text):
    with pytest.raises(ValueError, match="is not a shape"):
        shapes_of(text, 0)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "complex64", "int8"])
def test_data_is_finite_and_varied(dtype):
    x = random_values((99, 101), dtype, np.random.default_rng(0))
    assert np.isfinite(x).all() and len(np.unique(x)) > 250


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
def test_floats_have_both_signs_and_moderate_sizes(dtype):
    x = random_floats((5, 1_000_001), dtype, np.random.default_rng(0)).astype(np.float64)
    assert 0.125 <= abs(x).min() < 0.13 and 1.98 < abs(x).max() < 2
    assert abs(np.sign(x).mean()) < 0.01 and not np.array_equal(x[0, :99], x[4, :99])
