"""Plans, with no device: sizes that no test machine could hold, too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernellab.devices.view import dense_strides
from kernellab.kernels.concat.plan import plan
from kernellab.kernels.concat.problem import Layout, Target

CUDA, OLD_CUDA = Target(table_words=4083), Target(table_words=500)
OPENCL, CPU = Target(buffers=True), Target(buffers=True, is_cpu=True)


def plan_dense(rows, widths, itemsize, target=CUDA):
    *pieces, joined = (
        Layout((rows, width), dense_strides((rows, width), itemsize))
        for width in [*widths, sum(widths)]
    )
    return plan(pieces, joined, 1, itemsize, target)


@pytest.mark.parametrize("target", [CUDA, OLD_CUDA, OPENCL, CPU])
@given(count=st.integers(1, 6000), widths=st.lists(st.integers(0, 9000), min_size=1, max_size=3))
def test_each_piece_is_moved_once_and_each_table_fits(target, count, widths):
    widths = (widths * count)[:count]
    launches = plan_dense(7, widths, 4, target)
    moved = [piece for launch in launches for piece in launch.pieces]
    assert moved == [number for number, width in enumerate(widths) if width]
    for launch in launches:
        assert launch.groups > 0
        if target.buffers:
            assert len(launch.pieces) <= launch.defines["BUFFERS"]
        else:
            assert launch.words <= launch.defines["TABLE_WORDS"] <= target.table_words


@pytest.mark.parametrize("target", [CUDA, CPU])
def test_two_billion_bytes_and_three_more(target):
    (launch,) = plan_dense(1, [2**31, 3], 1, target)
    strips = np.frombuffer(launch.geometry, np.uint64)[4:].reshape(2, 5).tolist()
    assert [strip[1:3] for strip in strips] == [[0, 2**31], [2**31, 3]]
    assert strips[0][4] % 2**32 == 2**31 // strips[0][3]


def test_indices_widen_only_when_they_must():
    assert plan_dense(1, [2**35, 16], 1)[0].defines["INDEX"] == "u32"
    assert plan_dense(1, [2**36, 16], 1)[0].defines["INDEX"] == "u64"
    for length, index in ((2**31, "u32"), (2**32, "u64")):
        (launch,) = plan([Layout((length,), (-1,))], Layout((length,), (1,)), 0, 1, CUDA)
        assert (launch.kernel, launch.defines["INDEX"]) == ("gather", index)


def test_equal_widths_need_no_geometry():
    (launch,) = plan_dense(64, [320] * 10, 4)
    assert (launch.kernel, launch.geometry) == ("direct", b"")


def test_one_odd_input_leaves_the_tiles_of_the_others_full():
    (launch,) = plan_dense(1000, [1, 50000, 50000], 1)
    tile_bytes = launch.threads * launch.defines["VECTORS"] * 16
    assert launch.kernel == "staged"
    assert 100001 * 1000 / launch.groups / 4 > 0.75 * tile_bytes
