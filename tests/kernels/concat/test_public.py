import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.concat.plan import BUFFER_COUNTS, TABLE_SIZES
from tests.arrays import assert_same_bits, mirror, random_bits, root_of

DTYPES = [bool, np.int8, np.float16, ml_dtypes.bfloat16, np.float32, np.int64, np.complex128]


@st.composite
def views(draw, shape, dtype, may_broadcast=True):
    """An array of this shape: plain, or permuted, stepped, reversed, shifted or broadcast."""
    seed = draw(st.integers(0, 999))
    if draw(st.booleans()):
        return random_bits(shape, dtype, seed)
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in shape]
    margins = [draw(st.integers(0, 1)) for _ in shape]
    whole = [shape[axis] * abs(steps[axis]) + margins[axis] for axis in order]
    host = random_bits(whole, dtype, seed).transpose(np.argsort(order))
    host = host[tuple(slice(margin, None) for margin in margins)]
    host = host[tuple(slice(None, None, step) for step in steps)]
    if may_broadcast and shape[0] and draw(st.integers(0, 5)) == 0:
        return np.broadcast_to(host[:1], shape)
    return host


shapes = st.lists(st.sampled_from([1, 2, 3, 8, 13, 0]), min_size=1, max_size=4).map(tuple)


@given(data=st.data(), shape=shapes, dtype=st.sampled_from(DTYPES), with_out=st.booleans())
def test_concat_is_numpys(device, data, shape, dtype, with_out):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    hosts = []
    for length in data.draw(st.lists(st.integers(0, 20), min_size=1, max_size=5)):
        piece_shape = list(shape)
        piece_shape[axis] = length
        hosts.append(data.draw(views(tuple(piece_shape), dtype)))
    expected = np.concatenate(hosts, axis)
    out = mirror(device, data.draw(views(expected.shape, dtype, False))) if with_out else None
    result = kl.concat([mirror(device, host) for host in hosts], axis, out=out)
    assert out is None or result is out
    assert_same_bits(result, expected)


@given(data=st.data(), shape=shapes, dtype=st.sampled_from(DTYPES))
def test_split_is_numpys(device, data, shape, dtype):
    host = data.draw(views(shape, dtype))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    sections = [n for n in range(1, 14) if shape[axis] % n == 0]
    cuts = data.draw(st.sampled_from(sections) | st.lists(st.integers(-15, 15), max_size=5))
    pieces = kl.split(mirror(device, host), cuts, axis)
    for piece, expected in zip(pieces, np.split(host, cuts, axis), strict=True):
        assert_same_bits(piece, expected)
        assert piece.flags.c_contiguous


def test_empty_arrays_launch_nothing(device):
    empty = device.asarray(np.zeros((0, 3), np.float32))
    with device.logged_launches() as launches:
        assert kl.concat([empty, empty]).shape == (0, 3)
    assert launches == []


def test_split_into_empty_and_whole_pieces(device):
    host = random_bits((2, 4), np.float32)
    with device.logged_launches() as launches:
        pieces = kl.split(device.asarray(host), [0, 4], axis=1)
    assert [piece.shape for piece in pieces] == [(2, 0), (2, 4), (2, 0)]
    assert_same_bits(pieces[1], host)
    assert len(launches) == 1


@pytest.mark.small
@pytest.mark.parametrize("shift", [0, 1])
def test_widths_and_addresses_that_forbid_wide_moves(device, shift):
    hosts = [random_bits((2 * n + shift,), np.float32, n)[shift:].reshape(2, n) for n in (3, 8)]
    assert_same_bits(kl.concat([mirror(device, h) for h in hosts], 1), np.concatenate(hosts, 1))


AROUND_LIMITS = sorted({n + d for n in (*BUFFER_COUNTS, *TABLE_SIZES) for d in (0, 1)} | {5000})


@pytest.mark.parametrize("width", [1, 128], ids=["one element", "whole vectors"])
@pytest.mark.parametrize("count", AROUND_LIMITS)
def test_many_inputs_arrive_in_order(device, count, width):
    host = np.arange(count * width, dtype=np.int32)
    pieces = [device.asarray(piece) for piece in np.split(host, count)]
    joined = kl.concat(pieces)
    assert_same_bits(joined, host)
    assert_same_bits(
        kl.concat(kl.split(joined, count)[::-1]), host.reshape(count, -1)[::-1].ravel()
    )


@pytest.mark.big
def test_more_than_two_billion_elements(device):
    if device.info.is_cpu or device.info.memory_bytes < 16 << 30:
        pytest.skip("needs a GPU with 16 GiB")
    for length in (2**31, 2**32 + 16):
        zeros = device.empty((length,), np.int8)
        device.fill(zeros, 0)
        joined = kl.concat([device.array(zeros), np.array([1, 2, 3], np.int8)])
        assert kl.to_numpy(joined[-5:]).tolist() == [0, 0, 1, 2, 3]
        assert kl.to_numpy(kl.concat([joined[::-1]])[:5]).tolist() == [3, 2, 1, 0, 0]
        head, tail = kl.split(joined, [length - 1])
        assert (head.shape, kl.to_numpy(tail).tolist()) == ((length - 1,), [0, 1, 2, 3])


def test_channels_last_inputs_give_a_channels_last_result_in_one_launch(device):
    hosts = [random_bits((2, 5, 6, c), np.float16, c).transpose(0, 3, 1, 2) for c in (3, 8)]
    with device.logged_launches() as launches:
        joined = kl.concat([device.asarray(host) for host in hosts], axis=1)
    assert joined.strides == np.concatenate(hosts, axis=1).strides
    assert [kernel.name for kernel, _ in launches] in (["staged"], ["blocked"])
    assert_same_bits(joined, np.concatenate(hosts, axis=1))


def test_out_may_overlap_an_input(device):
    host = random_bits((40000,), np.int32)
    x = device.asarray(host)
    kl.concat([x[15000:], x[:15000]], out=x)
    assert_same_bits(x, np.roll(host, -15000))


def test_axis_none_flattens(device):
    hosts = [
        random_bits((3, 4), np.int16).T,
        random_bits((), np.int16),
        random_bits((5,), np.int16),
    ]
    joined = kl.concat([device.asarray(host) for host in hosts], axis=None)
    assert_same_bits(joined, np.concatenate(hosts, axis=None))


@pytest.mark.parametrize("dtype", ["S3", "U2", "M8[s]", ">f4", [("a", "u1"), ("b", "f4")]])
def test_numpy_operands_of_any_type_come_back_as_numpy(device, monkeypatch, dtype):
    monkeypatch.setenv("KERNELLAB_DEVICE", device.id)
    hosts = [np.arange(3 * n).reshape(3, n).astype(dtype) for n in (2, 5)]
    joined = kl.concat(hosts, axis=1)
    assert type(joined) is np.ndarray
    assert_same_bits(joined, np.concatenate(hosts, axis=1))
    assert_same_bits(kl.split(joined, [2], axis=1)[1], joined[:, 2:])


def test_lists_and_a_numpy_out(device, monkeypatch):
    monkeypatch.setenv("KERNELLAB_DEVICE", device.id)
    out = np.zeros(6, np.int64)[::2]
    assert kl.concat(([1, 2], [3]), out=out) is out
    assert root_of(out).tolist() == [1, 0, 2, 0, 3, 0]


def test_a_host_operand_joins_the_device_operands(device):
    on_device = device.asarray(np.array([1, 2]))
    joined = kl.concat([np.array([0]), on_device])
    assert type(joined) is type(on_device)
    assert kl.to_numpy(joined).tolist() == [0, 1, 2]


ROW = np.zeros((1, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kl.concat([]), ValueError, "arrays is empty"),
        (lambda: kl.concat(3), TypeError, "arrays must be a sequence"),
        (lambda: kl.concat([np.float32(1)]), ValueError, r"arrays\[0\] is zero-dimensional"),
        (lambda: kl.concat([ROW, ROW.T]), ValueError, r"arrays\[1\] has shape \(3, 1\)"),
        (lambda: kl.concat([ROW, ROW[0]]), ValueError, r"arrays\[1\] has shape \(3,\)"),
        (lambda: kl.concat([ROW], axis=2), ValueError, "axis 2 is out of bounds"),
        (lambda: kl.concat([ROW], axis=0.5), TypeError, "axis must be an integer"),
        (lambda: kl.concat([np.float16([1.5]), np.int32([2049])]), TypeError, "type int32"),
        (lambda: kl.concat([[None]]), TypeError, r"arrays\[0\].*Python objects"),
        (lambda: kl.concat([np.ma.masked_all(2)]), TypeError, "mask"),
        (lambda: kl.concat([ROW], out=ROW.T), ValueError, r"out has shape \(3, 1\)"),
        (lambda: kl.concat([ROW], out=np.zeros((1, 3))), TypeError, "out has type float64"),
        (lambda: kl.concat([ROW], out=[0]), TypeError, "out must be an array"),
        (lambda: kl.concat([ROW], out=np.broadcast_to(ROW, (1, 3))), ValueError, "read-only"),
        (lambda: kl.split(ROW, 2, axis=1), ValueError, "does not split"),
        (lambda: kl.split(ROW, 0), ValueError, "indices_or_sections is 0"),
        (lambda: kl.split(ROW, [0.5]), TypeError, "indices_or_sections must be"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_broadcast_out_is_refused(device):
    out = mirror(device, np.broadcast_to(np.zeros(3, np.float32), (2, 3)))
    with pytest.raises(ValueError, match="broadcast"):
        kl.concat([ROW, ROW], out=out)


@pytest.mark.parametrize("arrays", [{(1, 2), (3, 4)}, {(1, 2): 0}, np.array(1)], ids=range(3))
def test_what_is_no_sequence_of_arrays(arrays):
    with pytest.raises(TypeError, match="arrays must be a sequence of arrays"):
        kl.concat(arrays)


def test_cuts_from_an_iterator_or_a_whole_float():
    for cuts in (iter([2]), np.float32(2)):
        assert [piece.tolist() for piece in kl.split(np.arange(4), cuts)] == [[0, 1], [2, 3]]
