import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.conv import choice, plan, reference
from kernellab.kernels.conv.problem import Target
from kernellab.measure.search import Search
from tests.arrays import assert_same_bits, mirror
from tests.kernels.conv.layers import assert_close, check, laid_out, layer, problem_of, random_layer

HOPPER = Target(132, False, 227 << 10, 1024, frozenset({"mma.sync", "wgmma"}))


def test_the_reference_is_the_definition():
    x, w, bias = layer((2, 4, 6, 7), (6, 2, 2, 3), "d")
    actual = reference.conv2d(x, w, bias, stride=(2, 1), padding=(1, 2), dilation=(3, 2), groups=2)
    assert actual.shape == (2, 6, 3, 7)
    for n, k, p, q in np.ndindex(actual.shape):
        terms = [
            x[n, k // 3 * 2 + c, row, column] * w[k, c, r, s]
            for c, r, s in np.ndindex(w.shape[1:])
            if 0 <= (row := 2 * p - 1 + 3 * r) < 6 and 0 <= (column := q - 2 + 2 * s) < 7
        ]
        assert actual[n, k, p, q] == pytest.approx(sum(terms) + bias[k], abs=1e-12)


@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32), dtype=st.sampled_from("ef"))
def test_random_layers_agree_with_float64(device, seed, dtype):
    args, options = random_layer(np.random.default_rng([seed, 1]), dtype)
    check(device, kl.conv2d, args, **options)


@pytest.mark.parametrize("dtype", "ef")
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((1, 4, 40, 40), (8, 4, 31, 31), {}),
        ((1, 8, 9, 9), (8, 8, 3, 3), {"dilation": (150, 200), "padding": (150, 200)}),
        ((1, 8, 70, 70), (8, 8, 16, 16), {"stride": (16, 16)}),
        ((1, 8, 1, 1), (8, 8, 1, 1), {"padding": (2, 2), "stride": (50, 1)}),
        ((70000, 2, 1, 1), (4, 2, 1, 1), {}),
    ],
)
def test_extreme_layers(device, x, w, dtype, options):
    check(device, kl.conv2d, layer(x, w, dtype, "last"), **options)


@pytest.mark.parametrize("dtype", "ef")
def test_channels_that_fill_no_block(device, dtype):
    x, w = np.ones((1, 5, 5, 5), dtype), np.ones((3, 5, 3, 3), dtype)
    assert_same_bits(kl.conv2d(device.asarray(x), w), np.full((1, 3, 3, 3), 45, dtype))


def test_float32_keeps_all_its_bits(device):
    x, _ = layer((1, 32, 20, 20), (1, 1, 1, 1), has_bias=False)
    identity = np.pad(np.eye(32, dtype="f")[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert_same_bits(kl.conv2d(device.asarray(x), identity, padding=1), x)


@pytest.mark.parametrize("dtype", "ef")
@pytest.mark.parametrize("layout", ["NCHW", "last"])
def test_the_result_has_the_inputs_order(device, layout, dtype):
    args = layer((2, 8, 5, 6), (16, 8, 3, 3), dtype, layout)
    result = kl.conv2d(*map(device.asarray, args), padding=1)
    assert result.strides == laid_out(np.empty((2, 16, 5, 6), dtype), layout).strides


@pytest.mark.parametrize("dtype", "ef")
@pytest.mark.parametrize("layout", ["NCHW", "last", "padded", "shifted", "reversed"])
def test_out_may_have_any_strides(device, layout, dtype):
    args = layer((2, 48, 5, 6), (40, 48, 3, 3), dtype, "last")
    out = mirror(device, laid_out(np.zeros((2, 40, 5, 6), dtype), layout))
    assert kl.conv2d(*map(device.asarray, args), padding=1, out=out) is out
    assert_close(out, args, padding=(1, 1))


def test_out_may_be_the_input_and_bias_may_be_strided(device):
    x, w, bias = layer((1, 8, 9, 9), (8, 8, 3, 3))
    on_device = device.asarray(x)
    kl.conv2d(on_device, w, mirror(device, bias[::-1]), padding=1, out=on_device)
    assert_close(on_device, [x, w, bias[::-1]], padding=(1, 1))


@pytest.mark.parametrize(("images", "filters"), [(0, 2), (1, 0)])
def test_empty_results(device, images, filters):
    x, w = np.ones((images, 3, 4, 4), "f"), np.ones((filters, 3, 3, 3), "f")
    assert kl.conv2d(device.asarray(x), w).shape == (images, filters, 2, 2)


X, W = np.ones((1, 4, 6, 6), "f"), np.ones((2, 4, 3, 3), "f")


@pytest.mark.parametrize(
    ("args", "options", "error", "words"),
    [
        ((X, W), {"dilation": 3, "stride": 2}, ValueError, r"w spans \(7, 7\)"),
        ((X, W), {"dilation": 0}, ValueError, "dilation must be from 1"),
        ((X, W), {"padding": (1, -1)}, ValueError, "padding must be from 0"),
        ((X, W), {"padding": "same"}, TypeError, "padding must be an integer or a pair"),
        ((X, W), {"stride": 1.5}, TypeError, "stride must be an integer"),
        ((X, W), {"stride": (1, 1, 1)}, ValueError, r"stride must be one integer or \(height"),
        ((X, W), {"groups": 2}, ValueError, "x has 4 channels, but w takes 4 for each of 2"),
        ((X, W[:, :1]), {"groups": 4}, ValueError, "2 filters, which 4 groups"),
        ((X[0], W), {}, ValueError, r"x has shape \(4, 6, 6\)"),
        ((X, W[:, :, :0]), {}, ValueError, "only the first may be zero"),
        ((X.astype("d"), W), {}, TypeError, "x has type float64"),
        ((X, W, np.ones(2, "e")), {}, TypeError, "bias has type float16"),
        ((X, W, np.ones(3, "f")), {}, ValueError, r"bias has shape \(3,\)"),
        ((X, W), {"out": X}, ValueError, "out has shape"),
    ],
)
def test_bad_input(device, args, options, error, words):
    with pytest.raises(error, match=words):
        kl.conv2d(*args, **options)


def test_each_kind_of_layer_gets_its_kernel():
    def route(x, w, is_half, target=HOPPER, groups=1):
        return plan.default(problem_of(x, w, is_half, groups=groups), target).route

    x, few, many = (4, 64, 50, 50), (24, 64, 3, 3), (256, 64, 3, 3)
    assert [route(x, few, True), route(x, many, True)] == ["halo", "im2col"]
    assert route(x, many, True, HOPPER._replace(instructions={"mma.sync"})) == "halo"
    assert route(x, many, False) == "emulated"
    assert {route(x, many, is_half, Target(20)) for is_half in (0, 1)} == {"tiled"}
    assert route(x, (64, 1, 3, 3), True, groups=64) == "direct"
    cpu = Target(2, is_cpu=True)
    assert route(x, many, False, cpu) == "wide_vectors"
    assert {route(x, (64, 1, 3, 3), is_half, cpu, 64) for is_half in (0, 1)} == {"depthwise"}


def test_offsets_are_wide_only_where_they_must_be():
    layers = (problem_of((images, 64, 512, 512), (8, 64, 3, 3)) for images in (16, 129))
    assert [plan.default(each, HOPPER).defines["OFFSET"] for each in layers] == ["int", "i64"]


@pytest.mark.big
@pytest.mark.parametrize(("dtype", "filters"), [("e", 8), ("e", 64), ("f", 8), ("f", 1)])
def test_more_than_two_billion_elements(device, dtype, filters):
    if device.info.is_cpu or device.info.memory_bytes < 2**36:
        pytest.skip("needs a GPU with 64 GiB")
    last, w = layer((1, 64, 32, 32), (filters, 64, 3, 3), dtype, "last", has_bias=False)
    room = device.empty((2**15 + 3, 64, 32, 32), dtype, (0, 2, 3, 1))
    device.fill(room, 0)
    x = device.array(room)
    kl.relu(device.asarray(last), out=x[-1:])
    assert_close(kl.conv2d(x, w, padding=1)[-1:], [kl.relu(last), w], padding=(1, 1))


@pytest.mark.parametrize("dtype", "ef")
def test_it_searches_only_when_asked_and_then_remembers(device, empty_cache, monkeypatch, dtype):
    monkeypatch.setattr(plan, "_MOST_CANDIDATES", 3)
    monkeypatch.setattr(choice, "_chosen", {})
    bound, bind = [], choice.bind
    monkeypatch.setattr(choice, "bind", lambda *args: (bound.append(args[2].name), bind(*args))[1])
    args = layer((1, 8, 11, 13), (8, 8, 3, 3), dtype, "shifted")
    check(device, kl.conv2d, args, padding=(1, 1))
    assert len(bound) == 1 and not empty_cache.exists()

    x = mirror(device, args[0])
    with kl.tuning():
        kl.conv2d(x, *(mirror(device, arg) for arg in args[1:]), padding=1, out=x)
    assert_close(x, args, padding=(1, 1))
    (record,) = (json.loads(path.read_text()) for path in empty_cache.glob("*.json"))
    assert len(record["trials"]) > 2 and next(iter(record["trials"])) == bound[0]
    assert {trial["status"] for trial in record["trials"].values()} <= {"ok", "dropped"}

    # As a new process would find it, with a winner that is not the default.
    record["best"] = list(record["trials"])[-1]
    next(empty_cache.glob("*.json")).write_text(json.dumps(record))
    choice._chosen.clear()
    monkeypatch.setattr(Search, "best_of", None)
    check(device, kl.conv2d, args, padding=(1, 1))
    assert bound[-1] == record["best"]
