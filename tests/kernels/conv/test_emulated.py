"""float32 layers on tensor cores: as exact and as accurate as plain float32, on any values."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.conv import plan, reference
from kernellab.kernels.conv.run import split_in_three
from tests.arrays import mirror, mirror_view
from tests.kernels.conv.layers import LAYOUTS, by_route, check, laid_out, layer, problem_of
from tests.kernels.conv.test_plans import HOPPER

SHAPES = (3, 40, 9, 11), (70, 40, 3, 3)
EVERY_PLAN = range(len(plan.ranked("emulated", problem_of(*SHAPES), HOPPER)))


def convolved(device, route, args, rank=0, **options):
    return kl.to_numpy(by_route(route, rank)(*(mirror(device, arg) for arg in args), **options))


def any_floats(rng, shape, exponents):
    """With all 24 bits in use."""
    return np.ldexp(rng.uniform(-2, 2, shape), rng.integers(*exponents, shape)).astype("f")


@pytest.mark.small
@pytest.mark.parametrize("layout", ["NCHW", "last", "reversed", "shifted"])
def test_three_normal_bfloat16_add_up_to_any_float32(device, layout):
    rng = np.random.default_rng(0)
    given = [any_floats(rng, shape, (-152, 100)) for shape in ((2, 19, 7, 11), (5, 19, 2, 3))]
    views = [device.view(mirror(device, laid_out(each, layout))) for each in given]
    with device.poisoned_allocations(0xFF, 0):
        copies = split_in_three(device, *views)
    for values, copy in zip(given, copies, strict=True):
        outer, channels, *pixels = values.shape
        lines = device.get(copy).transpose(0, 2, 3, 1).reshape(outer, *pixels, 2, 4, 16)
        thirds = np.ascontiguousarray(lines).view(ml_dtypes.bfloat16).astype(np.float64)
        assert not thirds[..., 3, :].any()
        assert abs(thirds[thirds != 0]).min() >= 2.0**-126
        sums = thirds.sum(-2).reshape(outer, *pixels, 32).transpose(0, 3, 1, 2) / 2**23
        np.testing.assert_array_equal(sums[:, :channels], values)
        assert not sums[:, channels:].any()


@pytest.mark.small
@pytest.mark.parametrize("rank", EVERY_PLAN)
def test_every_plan_agrees_with_float64(device, rank):
    check(device, by_route("emulated", rank), layer(*SHAPES), padding=(1, 1))


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32))
def test_any_layer_agrees_with_float64(device, seed):
    rng = np.random.default_rng(seed)
    taps, options = rng.integers(1, 6, 2), {}
    for name, least in (("stride", 1), ("padding", 0), ("dilation", 1)):
        options[name] = tuple(rng.integers(least, 4, 2).tolist())
    channels = 256 // taps.prod() + rng.integers(1, 40)
    sides = (taps - 1) * options["dilation"] + rng.integers(1, 20, 2)
    shapes = (rng.integers(1, 6), channels, *sides), (rng.integers(1, 300), channels, *taps)
    x, w, *bias = layer(*shapes, has_bias=bool(rng.integers(2)), seed=seed)
    args = [*(laid_out(each, rng.choice(LAYOUTS)) for each in (x, w)), *bias]
    check(device, by_route("emulated", int(rng.integers(1000))), args, **options)


@pytest.mark.parametrize("exponents", [(-3, 3), (-152, 127)])
def test_a_filter_of_one_tap_copies_any_value(device, exponents):
    x = any_floats(np.random.default_rng(0), SHAPES[0], exponents)
    w = np.zeros((40, 40, 3, 3), "f")
    w[range(40), range(40), 1, 1] = 1
    np.testing.assert_array_equal(convolved(device, "emulated", [x, w], padding=1), x)


@pytest.mark.parametrize("bits", [(2, 19), (10, 11), (19, 2)])
def test_integers_are_exact_wherever_float32_is(device, bits):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-(2**n), 2**n, s).astype("f") for n, s in zip(bits, SHAPES, strict=True))
    w.reshape(70, -1)[rng.random((70, 360)).argsort() >= 8] = 0  # Sums stay under 2^24.
    np.testing.assert_array_equal(convolved(device, "emulated", [x, w]), reference.conv2d(x, w))


DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape, "f"),
    "positive": lambda rng, shape: rng.random(shape, "f"),
    "spread": lambda rng, shape: any_floats(rng, shape, (-60, 60)),
    "tiny": lambda rng, shape: any_floats(rng, shape, (-64, -58)),
    "huge": lambda rng, shape: any_floats(rng, shape, (50, 56)),
}


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("shape", [(64, 256, 1, 1), (64, 128, 3, 3)])
def test_it_is_as_accurate_as_a_plain_sum(device, data, shape):
    rng = np.random.default_rng(0)
    args = [DATA[data](rng, each) for each in ((2, shape[1], 12, 12), shape)]
    exact, plain = reference.conv2d(*args), np.zeros((), "f")
    windows = np.lib.stride_tricks.sliding_window_view(args[0], shape[2:], (2, 3))
    for c, r, s in np.ndindex(shape[1:]):  # In float64, a product is exact, as in an FMA.
        term = windows[:, None, c, :, :, r, s].astype("d") * args[1][:, c, r, s, None, None]
        plain = (plain + term).astype("f")
    ours = convolved(device, "emulated", args)
    np.testing.assert_array_less(abs(ours - exact), reference.error_bound(*args))
    errors = [np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (ours, plain)]
    print(errors)
    assert errors[0] <= 1.25 * errors[1]


@pytest.mark.small
@pytest.mark.parametrize("rank", [0, -1])
def test_infinities_and_nan_are_where_a_plain_sum_has_them(device, rank):
    x, w, bias = layer(*SHAPES)
    x[0, 3, 0, 0], x[1, 39, 4, 5], x[2, 17, 8, 10] = np.inf, np.nan, -np.inf
    x[2, 0, 2, 2], w[69, 5, 0, 1], w[7, 3] = np.finfo("f").max, np.inf, 0
    with np.errstate(all="ignore"):
        exact = reference.conv2d(x, w, bias, padding=(1, 1))
    ours = convolved(device, "emulated", [x, w, bias], rank, padding=1)
    assert np.isnan(exact).any() and np.isinf(exact).any()
    np.testing.assert_allclose(ours, exact, rtol=1e-5, atol=1e-4)


def test_a_prepared_call_follows_new_arrays_into_a_reversed_out_with_gaps(device):
    call, rng, kept = by_route("emulated"), np.random.default_rng(0), []
    for turn in range(3):
        x, w = (rng.integers(-2, 3, s).astype("f") for s in ((3, 260, 17, 21), (70, 260, 1, 1)))
        x[turn, 5, 2, 4], x[1, 259, 16, 20], w[:, 259] = np.inf, 2.0**110, 1
        room = np.full((3, 72, 9, 24), 77, "f")
        out, root = room[::-1, 1:71, :, 1:23:2], device.put(room)
        kept.append(args := [mirror(device, x), mirror(device, w), root])  # So none is reused.
        call(*args[:2], stride=2, out=device.array(mirror_view(device, out, root)))
        with np.errstate(all="ignore"):
            out[...] = reference.conv2d(x, w, stride=(2, 2))
        np.testing.assert_array_equal(device.get(root), room)


def test_only_large_float32_layers_with_long_sums_are_emulated():
    def route(x, w, target=HOPPER, **options):
        return plan.default(problem_of(x, w, **options), target).route

    large = (16, 192, 40, 40), (384, 192, 3, 3)
    assert route(*large) == "emulated"
    assert route(*large, HOPPER._replace(instructions=frozenset({"mma.sync"}))) != "emulated"
    assert route(*large, is_half=True) != "emulated"
    assert route((16, 16, 80, 80), (384, 16, 3, 3)) != "emulated"
    assert route((1, 32, 8, 8), (32, 32, 3, 3)) != "emulated"
