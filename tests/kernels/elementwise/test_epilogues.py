"""Elementwise work on a product's result runs inside the product's kernel."""

import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings

import kernellab as kl
from kernellab.kernels.conv import plan as conv_plan
from kernellab.kernels.conv import reference as conv_reference
from kernellab.kernels.conv import run as conv_run
from kernellab.kernels.conv import with_epilogue as conv_with_epilogue
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.public import Fused
from kernellab.kernels.gemm import cublas, with_epilogue
from kernellab.kernels.gemm.problem import MOST_BATCH_AXES, Choice
from tests.arrays import assert_same_bits, assert_same_values, mirror
from tests.kernels.elementwise.programs import programs

BFLOAT16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
ALWAYS, NEVER = Policy(epilogues="always"), Policy(epilogues="never")


def whole(shape, dtype, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def launched(device, function, *args, **options):
    """The results on the host, and the kernels' names."""
    args = [mirror(device, a) if isinstance(a, np.ndarray) else a for a in args]
    with device.logged_launches() as launches:
        results = function(*args, **options)
    results = results if isinstance(results, tuple) else (results,)
    return [kl.to_numpy(each) for each in results], [kernel.name for kernel, _ in launches]


def check(device, function, *args, groups=0, exact=True):
    """It has NumPy's bits, and this many groups are left with kernels of their own."""
    actual, kernels = launched(device, Fused(function, ALWAYS, exact=exact), *args)
    expected = function(*args)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for ours, numpys in zip(actual, expected, strict=True):
        assert ours.dtype == numpys.dtype
        np.testing.assert_array_equal(ours, numpys)
    assert kernels.count("fused") == groups
    return kernels


def layer(x, w, bias, by_row, residual, gain):
    return np.maximum((x @ w) * by_row + bias, 0) * gain + residual


def layer_args(m, n, k, dtype, make=whole):
    shapes = (m, k), (k, n), (n,), (m, 1), (m, n)
    return [*(make(shape, dtype, seed) for seed, shape in enumerate(shapes)), 0.5]


@pytest.mark.small
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("sizes", [(33, 48, 24), (5, 21, 9), (1, 18, 8), (19, 1, 8)])
def test_bias_scales_and_a_residual(device, dtype, sizes):
    check(device, layer, *layer_args(*sizes, dtype))


@settings(max_examples=settings().max_examples // 5)
@given(program=programs(is_exact=True, products=True))
def test_random_graphs_are_the_same_with_and_without(device, program):
    function, args, _ = program
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cublas, "is_present", lambda device: False)
        both = [launched(device, Fused(function, each), *args)[0] for each in (ALWAYS, NEVER)]
    for one, other in zip(*both, strict=True):
        assert_same_values(one, other, zeros_have_signs=False)


def test_a_number_can_change_between_calls(device):
    fused, (*arrays, _) = Fused(layer, ALWAYS), layer_args(9, 16, 8, np.float32)
    on_device = [device.asarray(each) for each in arrays]
    for gain in (0.5, 3.0, -1.0):
        np.testing.assert_array_equal(kl.to_numpy(fused(*on_device, gain)), layer(*arrays, gain))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w, b: x @ w + b, [(3, 5, 8), (8, 6), (5, 1)]),
        (lambda x, w, b: x @ w + b, [(2, 3, 5, 8), (3, 8, 6), (2, 1, 1, 6)]),
        (lambda x, w, b: x @ w + b, [(2, 1, 2, 5, 8), (3, 1, 8, 6), (2, 3, 2, 5, 6)]),
        (lambda x, w, b: x @ w + b, [(8,), (4, 8, 6), (4, 1)]),
        (lambda x, w, b: x @ w + b, [(5, 8), (8,), (5,)]),
        (lambda x, w, b: x @ w + b, [(8,), (8,), ()]),
        (lambda x, w, b: x @ w.T + b.T[::-1], [(5, 8), (6, 8), (6, 5)]),
        (lambda x, w, b: (x @ w).reshape(2, 3, 6) + b, [(6, 8), (8, 6), (6,)]),
        (lambda x, w, b: np.concatenate([x @ w + b, x @ w.T * b], 1), [(5, 8), (8, 8), (8,)]),
        (lambda x, w, b: np.maximum(x @ w + b, 0) @ w - x, [(5, 8), (8, 8), (8,)]),
    ],
)
def test_batches_vectors_and_views(device, function, shapes):
    check(device, function, *(whole(shape, np.float32, at) for at, shape in enumerate(shapes)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: (x @ w).T + b,
        lambda x, w, b: x @ w + (x @ w).T,
        lambda x, w, b: (x @ w)[None] + np.broadcast_to(b, (2, 8, 8)),
        lambda x, w, b: (x @ w).reshape(8, 2, 4) + b[:4],
        lambda x, w, b: (x @ w + b).sum(1),
        lambda x, w, b: x @ w > b,
        lambda x, w, b: x @ w % 3,
    ],
)
def test_what_no_epilogue_can_do_is_a_pass(device, function):
    args = [whole(shape, np.float32, at) for at, shape in enumerate([(8, 8), (8, 8), (8,)])]
    check(device, function, *args, groups=1)


def test_other_results_and_the_product_are_stored_too(device):
    def function(x, w, b):
        y = x @ w
        return y > b, y, (y + b).astype(np.float16), y * 2

    check(device, function, *layer_args(37, 22, 16, np.float32)[:3])


def test_a_product_that_a_later_kernel_reads_is_kept(device):
    def function(x, w, b):
        y = x @ w
        return (y + b) @ w + y

    check(device, function, *layer_args(20, 16, 16, np.float32)[:3])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_gate_reads_two_products(device, dtype):
    args = [whole(shape, dtype, at) for at, shape in enumerate([(70, 16), (16, 72), (16, 72)])]
    kernels = check(device, lambda x, w, v: np.maximum(x @ w, 0) * (x @ v), *args)
    is_one_kernel = "wgmma" in device.info.instructions and dtype == np.float16
    assert len(kernels) == (1 if is_one_kernel else 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("sizes", [(100, 72, 200), (3, 16, 40000)])
def test_exact_gives_the_bits_of_the_same_kernel_and_a_pass(device, dtype, sizes):
    def rest(y, bias, by_row):
        return kl.gelu(y * by_row + bias)

    x, w, bias, by_row = layer_args(*sizes, dtype, normal)[:4]
    fused = Fused(lambda x, w, *others: rest(kl.matmul(x, w), *others), ALWAYS)
    (actual,), kernels = launched(device, fused, x, w, bias, by_row)
    (product,), _ = launched(device, kl.matmul, x, w, vendor=False)
    assert "fused" not in kernels
    assert_same_bits(actual, launched(device, kl.fuse(rest), product, bias, by_row)[0][0])


def test_exact_keeps_the_bits_where_only_the_product_alone_folds_its_batch(device):
    x, w = normal((16, 8, 1024), "e"), normal((512, 1024), "e", 1).T
    by_matrix = normal((16, 1, 512), "f", 2)
    fused = Fused(lambda x, w, r: kl.matmul(x, w, out_dtype="float32") + r, ALWAYS)
    (actual,), _ = launched(device, fused, x, w, by_matrix)
    (product,), _ = launched(device, kl.matmul, x, w, out_dtype="float32", vendor=False)
    assert_same_bits(actual, product + by_matrix)


def test_a_search_never_gets_more_batch_axes_than_the_kernels_take(device, monkeypatch):
    """Beside this `out` the axes merge into one. Beside a search's own result they would not."""
    routes = with_epilogue.Routes

    def checked(device, a, b, c, route):
        assert len(c.shape) <= 2 + MOST_BATCH_AXES
        return routes(device, a, b, c, route)

    monkeypatch.setattr(with_epilogue, "Routes", checked)
    shapes = (8, 12), (12, 16), (8, 16)
    a, b, out = (whole((2, 2, 2, 2, *shape), "f").transpose(3, 2, 1, 0, 4, 5) for shape in shapes)
    fused = Fused(lambda a, b: a @ b + 1, ALWAYS)
    (actual,), _ = launched(device, fused, a, b, out=mirror(device, out))
    np.testing.assert_array_equal(actual, a @ b + 1)


@pytest.mark.parametrize(("exact", "expected"), [(True, 0), (False, 1)])
def test_only_exact_rounds_the_product(device, exact, expected):
    x, w = np.array([[2048, 1]], np.float16), np.ones((2, 8), np.float16)
    (actual,), _ = launched(device, Fused(lambda x, w: x @ w - 2048, ALWAYS, exact=exact), x, w)
    assert actual.dtype == np.float16 and (actual == expected).all()


@pytest.mark.small
@pytest.mark.parametrize("slices", [1, 3])
@pytest.mark.parametrize("sizes", [(40, 36, 64), (33, 35, 50)])
def test_the_gpu_kernel_and_split_k(device, monkeypatch, slices, sizes):
    choice = Choice("double_buffered", (32, 32), slices)
    monkeypatch.setattr(with_epilogue, "ranked", lambda *_: [choice])
    kernels = check(device, layer, *layer_args(*sizes, np.float32))
    assert kernels == ["double_buffered", "add_slices"][: 1 + (slices > 1)]


@pytest.mark.parametrize("slices", [1, 3])
@pytest.mark.parametrize("tile", [(64, 64), (64, 192), (128, 128)], ids=str)
def test_pairs_of_blocks_on_hopper(device, monkeypatch, tile, slices):
    if "wgmma" not in device.info.instructions:
        pytest.skip("wgmma needs CUDA on sm_90")
    monkeypatch.setattr(with_epilogue, "ranked", lambda *_: [Choice("clusters", tile, slices)])
    kernels = check(device, layer, *layer_args(144, 200, 192, np.float16))
    assert kernels == ["clusters", "add_slices"][: 1 + (slices > 1)]


def test_an_integer_product_can_be_scaled_to_floats(device):
    x, w, scale = whole((9, 32), np.int8), whole((32, 20), np.int8, 1), normal(20, np.float32)
    fused = Fused(lambda x, w, scale: kl.matmul(x, w).astype(np.float32) * scale, ALWAYS)
    (actual,), kernels = launched(device, fused, x, w, scale)
    assert "fused" not in kernels
    assert_same_bits(actual, (x.astype(np.int32) @ w).astype(np.float32) * scale)


@pytest.mark.parametrize(
    "product", [lambda x, w: x @ w.T, lambda x, w: kl.matmul(x, w.T, out_dtype=np.float32)]
)
def test_scales_of_8_bit_floats(device, product):
    x, w = whole((20, 32), E4M3), whole((24, 32), E4M3, 1)
    by_row, by_column = whole((20, 1), np.float32, 2), whole(24, np.float32, 3)
    fused = kl.fuse(lambda x, w, r, c: (product(x, w) * r * c).astype(BFLOAT16), exact=False)
    (actual,), kernels = launched(device, fused, x, w, by_row, by_column)
    expected = x.astype(np.float32) @ w.astype(np.float32).T * by_row * by_column
    assert "fused" not in kernels and actual.dtype == BFLOAT16
    np.testing.assert_array_equal(actual, expected.astype(BFLOAT16))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x.reshape(-1, 32) @ w.T,
        lambda x, w: x[0] @ w[1::2].T,
        lambda x, w: x[None, :, ::-1] @ np.split(w, 2)[1].T,
        lambda x, w: x.transpose(1, 0, 2).reshape(-1, 32) @ w.T,
        lambda x, w: (x @ w.T) * (x.dtype == w.dtype) * len(x),
    ],
)
def test_8_bit_floats_may_be_sliced_and_reshaped(device, function):
    x, w = whole((3, 20, 32), E4M3), whole((24, 32), E4M3, 1)
    actual = kl.to_numpy(kl.fuse(function)(device.asarray(x), device.asarray(w)))
    np.testing.assert_array_equal(actual, function(x.astype("f"), w.astype("f")), strict=True)


@pytest.mark.parametrize(
    "function", [lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x + x, np.sum, np.ones_like]
)
def test_8_bit_floats_are_only_for_products(device, function):
    with pytest.raises(TypeError, match="float8_e4m3fn"):
        kl.fuse(function)(device.asarray(whole((4, 4), E4M3)))


def test_an_option_that_is_not_kept_is_refused(device):
    with pytest.raises(TypeError, match=r"kl\.matmul with tf32="):
        kl.fuse(lambda x: kl.matmul(x, x, tf32=True))(device.asarray(whole((4, 4), np.float32)))


def test_gradients_are_those_without_epilogues(device):
    def function(x, w, b):
        return np.maximum(x @ w + b, 0) * (x @ w)

    args = layer_args(12, 10, 8, np.float32)[:3]
    cotangent = device.asarray(whole((12, 10), np.float32, 7))
    ours, unfused = (
        launched(device, Fused(function, policy).vjp, *args, cotangent=cotangent)[0]
        for policy in (ALWAYS, NEVER)
    )
    for one, other in zip(ours, unfused, strict=True):
        np.testing.assert_array_equal(one, other)


def test_explain_shows_the_epilogue_or_why_there_is_none(device):
    x, w, b = (device.asarray(each) for each in layer_args(8, 8, 16, np.float32)[:3])
    with device.logged_launches() as launches:
        explanation = Fused(lambda x, w, b: kl.relu(x @ w + b), ALWAYS).explain(x, w, b)
    (group,) = explanation.groups
    assert not launches and group.operations == ("matmul", "add", "relu")
    assert group.bytes_moved == explanation.bytes_moved == 4 * (2 * 8 * 16 + 8 + 8 * 8)
    assert group.schedule.startswith("an epilogue in ") and "apply_epilogue" in group.source
    assert "<img" in explanation._repr_html_()
    apart = Fused(lambda x, w, b: (x @ w).reshape(8, 2, 4) + b[:4], ALWAYS).explain(x, w, b)
    assert "no epilogue: no strides give" in str(apart)


def block(x, w, bias, by_filter, residual, **settings):
    return np.maximum(kl.conv2d(x, w, bias, **settings) + by_filter, 0) - residual


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(("dtype", "layout"), [("f", np.asarray), ("e", channels_last)])
@pytest.mark.parametrize(
    ("x", "w", "settings"),
    [
        ((2, 8, 9, 11), (24, 8, 3, 3), {"padding": 1}),
        ((2, 8, 6, 6), (40, 8, 3, 3), {"padding": 1}),  # Four pixels may span two rows.
        ((2, 8, 3, 12), (36, 8, 3, 3), {"padding": 1}),
        ((2, 16, 9, 19), (3, 16, 3, 3), {"padding": 1}),
        ((2, 16, 5, 7), (16, 16, 1, 1), {}),
        ((2, 16, 4, 8), (34, 16, 1, 1), {}),
        ((2, 8, 10, 18), (8, 1, 3, 3), {"groups": 8, "stride": (2, 1)}),
    ],
)
def test_each_kernel_of_a_convolution(device, monkeypatch, dtype, layout, x, w, settings):
    x, w, bias = layout(whole(x, dtype)), layout(whole(w, dtype, 1)), whole(w[0], dtype, 2)
    (y,), _ = launched(device, kl.conv2d, x, w, bias, **settings)
    by_filter, residual = whole((len(w), 1, 1), dtype, 3), layout(whole(y.shape, dtype, 4))
    expected, plans = np.maximum(y + by_filter, 0) - residual, {}

    def run_with(choose):
        monkeypatch.setattr(conv_with_epilogue, "known_best", choose)
        fused = Fused(functools.partial(block, **settings), ALWAYS)
        (actual,), kernels = launched(device, fused, x, w, bias, by_filter, residual)
        np.testing.assert_array_equal(actual, expected)
        return kernels

    def usual(device, problem):
        for plan in conv_plan.candidates(problem, conv_run.target_of(device)).values():
            plans.setdefault((plan.route, plan.slices > 1, bool(plan.workspace)), plan)
        return conv_plan.default(problem, conv_run.target_of(device))

    run_with(usual)
    for plan in plans.values():
        pads_filters = plan.route == "im2col" and not plan.workspace and len(w) % 8 > 0
        assert ("fused" in run_with(lambda *_, plan=plan: plan)) == pads_filters


@pytest.mark.parametrize(("dtype", "layout"), [("f", np.asarray), ("e", channels_last)])
@pytest.mark.parametrize(
    "part",
    [
        np.s_[:, :32, :, :16],
        np.s_[:, 1:33, :, 1:17],
        np.s_[:, 4:36, :, 4:20],
        np.s_[:, 31::-1, :, 15::-1],
    ],
)
def test_a_convolution_loads_no_more_at_once_than_is_aligned(device, dtype, layout, part):
    """One function sees them in turn, so a warm call must tell them apart too."""
    x, w = layout(whole((2, 8, 5, 16), dtype)), layout(whole((32, 8, 3, 3), dtype, 1))
    larger, by_row = layout(whole((2, 40, 5, 24), dtype, 2)), whole((5, 1), "b", 3)
    flags = layout(whole((2, 32, 5, 16), "b", 4) > 0)

    def function(x, w, residual, by_row, flags):
        return np.where(flags, kl.conv2d(x, w, padding=1), by_row) + residual

    fused, y = Fused(function, ALWAYS), conv_reference.conv2d(x, w, padding=(1, 1))
    for each in (np.s_[:, :32, :, :16], part):
        (actual,), kernels = launched(device, fused, x, w, larger[each], by_row, flags)
        np.testing.assert_array_equal(actual, np.where(flags, y, by_row) + larger[each])
        assert "fused" not in kernels


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize(("route", "dtype"), [("tiled", "f"), ("halo", "e")])
def test_the_largest_tile_may_overwrite_its_residual(device, monkeypatch, route, dtype, layout):
    def largest(device, problem):
        target = conv_run.target_of(device)
        if route == "halo" and route not in conv_plan.routes(problem, target):
            pytest.skip("for tensor cores")
        plans = [each for each in conv_plan.ranked(route, problem, target) if each.slices == 1]
        return max(plans, key=lambda each: each.defines["ROWS"] * each.defines["FILTERS"])

    shapes = (2, 8, 19, 20), (72, 8, 3, 3), (2, 72, 19, 20)
    x, w, residual = (layout(whole(shape, dtype, seed)) for seed, shape in enumerate(shapes))
    bias, by_filter = whole(72, dtype, 3), whole((72, 1, 1), dtype, 4)
    y = conv_reference.conv2d(x, w, bias, padding=(1, 1))
    monkeypatch.setattr(conv_with_epilogue, "known_best", largest)
    fused, out = Fused(functools.partial(block, padding=1), ALWAYS), mirror(device, residual)
    (actual,), kernels = launched(device, fused, x, w, bias, by_filter, out, out=out)
    np.testing.assert_array_equal(actual, np.maximum(y + by_filter, 0) - residual)
    assert route in kernels and "fused" not in kernels


@pytest.mark.parametrize("name", ["emulated(128, 80)", "emulated(64, 64) in 3 blocks"])
def test_an_emulated_layer_with_infinities_and_a_residual(device, monkeypatch, name):
    if "wgmma" not in device.info.instructions:
        pytest.skip("for Hopper")
    shapes = (3, 40, 9, 11), (70, 40, 3, 3), (70,), (3, 70, 9, 11)
    x, w, bias, residual = (whole(shape, "f", seed) for seed, shape in enumerate(shapes))
    x[0, 3, 0, 0], x[2, 17, 8, 10] = np.inf, np.nan
    with np.errstate(all="ignore"):
        expected = conv_reference.conv2d(x, w, bias, padding=(1, 1)) - residual

    def named(device, problem):
        return conv_plan.named(name, problem, conv_run.target_of(device))

    monkeypatch.setattr(conv_with_epilogue, "known_best", named)
    fused = Fused(lambda x, w, bias, r: kl.conv2d(x, w, bias, padding=1) - r, ALWAYS)
    out = mirror(device, residual)
    (actual,), kernels = launched(device, fused, x, w, bias, out, out=out)
    assert "emulated" in kernels and "fused" not in kernels
    np.testing.assert_array_equal(actual, expected)


def test_a_thin_layer_with_odd_channels_and_operands_that_broadcast(device):
    x, w = channels_last(whole((5, 21, 7, 13), "e")), whole((9, 21, 1, 1), "e", 1)
    bias, residual, by_image = (whole(shape, "e") for shape in (9, (5, 9, 7, 13), (5, 1, 1, 1)))
    fused = Fused(lambda x, w, bias, r, s: kl.conv2d(x, w, bias) + r - s, ALWAYS)
    (actual,), kernels = launched(device, fused, x, w, bias, residual, by_image)
    assert kernels == ["pointwise"] or "mma.sync" not in device.info.instructions
    np.testing.assert_array_equal(actual, conv_reference.conv2d(x, w, bias) + residual - by_image)


def test_a_convolution_with_no_epilogue_is_kl_conv2d(device):
    x, w = channels_last(whole((2, 4, 6, 6), "f")), whole((8, 4, 3, 3), "f", 1)
    (y,), _ = launched(device, kl.conv2d, x, w)
    fused = Fused(lambda x, w: (kl.conv2d(x, w), (kl.conv2d(x, w) + 1).astype("e")), ALWAYS)
    (alone, shifted), _ = launched(device, fused, x, w)
    assert_same_bits(alone, y)
    assert_same_bits(shifted, (y + 1).astype("e"))
    assert alone.strides == y.strides
    assert "no epilogue: a convolution's" in str(fused.explain(*map(device.asarray, (x, w))))


def test_a_convolution_is_checked_and_has_no_gradient(device):
    x, w = (device.asarray(whole(shape, "f")) for shape in ((1, 4, 6, 6), (8, 4, 3, 3)))
    with pytest.raises(ValueError, match="x has 2 channels, but w takes 4"):
        kl.fuse(lambda x, w: kl.conv2d(x[:, :2], w))(x, w)
    with pytest.raises(ValueError, match=r"kl\.conv2d has no derivative"):
        kl.fuse(lambda x, w: kl.conv2d(x, w).sum()).vjp(x, w, cotangent=1.0)
