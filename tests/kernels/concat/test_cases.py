import ml_dtypes
import numpy as np
import pytest

from kernellab.kernels.concat.cases import random_inputs, shapes_of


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
    (x,) = random_inputs("(99, 101)", dtype, 0)
    assert np.isfinite(x).all() and len(np.unique(x)) > 250
