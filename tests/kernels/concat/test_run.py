"""Every kernel on every device, in both directions, with every byte around the result watched."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernellab.kernels.concat.run import move, target_of
from tests.arrays import assert_same_bits, mirror_view, random_bits, root_of

both_ways = pytest.mark.parametrize("split", [False, True], ids=["concat", "split"])


def padded(rows, width, before=0, after=0, shift=0, seed=0):
    """Bytes with gaps between the rows, starting `shift` into their buffer and ending with it."""
    pitch = before + width + after
    flat = random_bits((shift + rows * pitch,), np.uint8, seed)
    return flat[shift:].reshape(rows, pitch)[:, before : before + width]


def check_move(device, pieces, joined, split, axis=1, **settings):
    """Returns the names of the kernels that ran."""
    hosts = [*pieces, joined]
    roots = [device.put(root_of(host).reshape(-1).view(np.uint8)) for host in hosts]
    *views, joined_view = (mirror_view(device, *pair) for pair in zip(hosts, roots, strict=True))
    target = target_of(device, split)._replace(**{"is_cpu": False, "least_groups": 1, **settings})
    with device.logged_launches() as launches:
        move(device, views, joined_view, axis, target)

    cuts = np.cumsum([piece.shape[axis] for piece in pieces])[:-1]
    for piece, part in zip(pieces, np.split(joined, cuts, axis), strict=True):
        np.copyto(*((piece, part) if split else (part, piece)))
    for host, root in zip(hosts, roots, strict=True):
        assert_same_bits(device.get(root), root_of(host).reshape(-1).view(np.uint8))
    return {kernel.name for kernel, _ in launches}


def dense(rows, widths):
    return [padded(rows, width, seed=seed + 1) for seed, width in enumerate(widths)]


@pytest.mark.small
@both_ways
@pytest.mark.parametrize(
    ("rows", "widths", "kernel"),
    [
        (1, [4800, 1600, 16], "direct"),
        (5, [640, 640, 640], "direct"),
        (7, [48, 1600, 16], "direct"),
        (90, [48, 160, 16], "staged"),
        (750, [4] * 9, "staged"),
        (37, [2, 254, 30, 6, 700, 18], "staged"),
        (5, [1, 4099, 3, 17], "staged"),
        (1, [3, 20001, 5], "staged"),
    ],
)
def test_dense_pieces(device, split, rows, widths, kernel):
    assert check_move(device, dense(rows, widths), padded(rows, sum(widths)), split) == {kernel}


@pytest.mark.small
@both_ways
@pytest.mark.parametrize(("is_cpu", "kernel"), [(False, "staged"), (True, "blocked")])
def test_pitched_shifted_and_reversed_rows(device, split, is_cpu, kernel):
    widths = [1, 2, 3, 5, 9, 33, 70, 2500]
    pieces = [padded(11, w, w % 3, w % 4, w % 7, seed=w)[:: (-1) ** w] for w in widths]
    joined = padded(11, sum(widths), 3, 2, 5)
    assert check_move(device, pieces, joined, split, is_cpu=is_cpu) == {kernel}


@pytest.mark.small
@both_ways
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.complex128])
def test_strided_pieces_leave_the_others_on_the_fast_kernel(device, split, dtype):
    pieces = [
        random_bits((35, 20), dtype, 1),
        random_bits((70, 35), dtype, 2).T,
        random_bits((35, 7), dtype, 3),
        random_bits((35, 12), dtype, 4)[:, ::-2],
        random_bits((35, 12), dtype, 5)[:, ::-2],
    ]
    joined = random_bits((35, 109), dtype)
    assert check_move(device, pieces, joined, split) == {"staged", "transpose", "gather"}


@pytest.mark.small
@both_ways
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_small_elements_are_transposed_a_word_at_a_time(device, split, dtype):
    pieces = [random_bits((2, 140, 36), dtype, seed).transpose(0, 2, 1) for seed in (1, 2)]
    assert check_move(device, pieces, random_bits((2, 72, 140), dtype), split) == {"transpose"}


@both_ways
@pytest.mark.parametrize("is_cpu", [False, True])
@given(data=st.data())
def test_any_rows(device, split, is_cpu, data):
    unit = data.draw(st.sampled_from([1, 2, 4, 16]))
    rows = data.draw(st.sampled_from([1, 2, 3, 16, 17, 67, 300, 2001]))
    width = st.integers(1, 4) | st.integers(1, 70) | st.integers(1, 90000 // unit // rows + 1)
    gap = st.sampled_from([0, 0, 0, 1, 3]).map(lambda units: units * unit)
    widths = [each * unit for each in data.draw(st.lists(width, min_size=1, max_size=8))]
    *pieces, joined = (
        padded(rows, each, data.draw(gap), data.draw(gap), data.draw(gap), seed)
        for seed, each in enumerate([*widths, sum(widths)])
    )
    check_move(device, pieces, joined, split, is_cpu=is_cpu)


@both_ways
@pytest.mark.parametrize("width", [1, 4, 12])
def test_tall_narrow_pieces_between_gaps(device, split, width):
    pieces = [padded(9000, width, seed=1), padded(9000, 4, seed=2)[:, ::2], padded(9000, width, 1)]
    check_move(device, pieces, padded(9000, 2 * width + 2), split)


@pytest.mark.small
@both_ways
def test_table_in_device_memory(device, split):
    widths = [48, 160, 16]
    check_move(device, dense(21, widths), padded(21, sum(widths)), split, table_words=0)
