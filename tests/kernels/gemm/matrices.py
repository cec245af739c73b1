import numpy as np
from hypothesis import strategies as st

from kernellab.kernels.gemm import reference
from kernellab.kernels.gemm.public import RESULT_TYPES
from tests.arrays import assert_same_bits, mirror, mirror_view, root_of

layouts = st.sampled_from(["C", "F", "padded", "shifted", "stepped", "reversed"])


def matrix(rows, columns, dtype):
    rng = np.random.default_rng([rows, columns])
    if dtype == "int8":
        return rng.integers(-128, 128, (rows, columns), np.int8)
    return rng.uniform(-1, 1, (rows, columns)).astype(dtype)


def laid_out(values, layout):
    """The same values in a buffer whose other bytes would spoil any sum that read them."""
    rows, columns = values.shape
    shapes = {"padded": (rows + 1, (columns // 16 + 2) * 16), "F": (columns, rows)}
    shapes |= {"shifted": (rows, columns + 1), "stepped": (2 * rows, 3 * columns)}
    shape = shapes.get(layout, values.shape)
    flat = np.full(shape[0] * shape[1] * values.itemsize, 0xFF, np.uint8)
    whole = flat.view(values.dtype).reshape(shape)
    view = {
        "C": whole,
        "F": whole.T,
        "padded": whole[:rows, :columns],
        "shifted": whole[:, 1:],
        "stepped": whole[::2, ::3],
        "reversed": whole[::-1, ::-1],
    }[layout]
    view[...] = values
    return view


def assert_within_bound(actual, a, b):
    assert actual.dtype == RESULT_TYPES[a.dtype]
    error = np.abs(actual.astype(np.float64) - reference.matmul(a, b))
    assert (error <= reference.error_bound(a, b)).all()


def check_product(device, variant, a, b, out_layout="C"):
    """Also that nothing around the result was written."""
    out = laid_out(np.full((len(a), b.shape[1]), 77, RESULT_TYPES[a.dtype]), out_layout)
    root = device.put(root_of(out))
    operands = (
        mirror(device, x) if root_of(x).flags.c_contiguous else device.asarray(x) for x in (a, b)
    )
    variant(*operands, out=device.array(view := mirror_view(device, out, root)))
    out[...] = device.get(view)
    assert_within_bound(out, a, b)
    assert_same_bits(device.get(root), root_of(out))
