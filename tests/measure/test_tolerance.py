"""The default tolerance passes honest rounding, and tells it from faults."""

import dataclasses
import functools

import ml_dtypes
import numpy as np
import pytest

from kernellab.measure import tools
from kernellab.measure.answer import Answer, WrongValues
from kernellab.measure.closeness import Tolerance, judge, resolved
from tests.measure import emulated as gpu
from tests.measure.emulated import BF16, F16, F32, normal

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
FLOATS = [F32, F16, BF16, E4M3, E5M2]
DEFAULT = Tolerance()


def verdict(actual, expected, tolerance=DEFAULT):
    found = judge(np.asarray(actual), np.asarray(expected), tolerance, 0xFF)
    assert "wider" not in found.fault
    return "wrong" if found.fault else "doubtful" if found.doubts else "ok"


def verdicts(actual, expected):
    """Against the exact answer, and against that rounded to the result's type."""
    return {verdict(actual, each) for each in (expected, expected.astype(actual.dtype))}


def answer_of(device, *parts, tolerance=DEFAULT, out_dtype=None):
    return Answer(device, {f"result {n}": x for n, x in enumerate(parts)}, tolerance, out_dtype)


# The root mean square and the slope, where given, were measured with real kernels on an H100.
CASES = {
    "product": ("ok", lambda: gpu.product(1024), 4.8, 0),
    "long product": ("ok", lambda: gpu.product(65536, 32), 38, 0),
    "attention": ("ok", gpu.attention, 0.29, 0),
    "softmax by exp2": ("ok", lambda: gpu.softmax_by_exp2(10), 0.7, 0.1),
    "truncated": ("ok", gpu.truncated, 0.42, -0.36),
    "product through float16": ("wrong", lambda: gpu.product(1024, through=F16), 2460, None),
    "last term lost": ("wrong", lambda: gpu.product(65536, block=256, lost=1), 34000, None),
    "attention's scale off": ("wrong", lambda: gpu.attention(scale=1.12), 23, 16),
    "times 1.01": ("doubtful", lambda: gpu.scaled(BF16, 1.01), None, 1.3),
    "padded softmax": ("doubtful", lambda: gpu.padded_softmax(BF16), None, -0.9),
    "one padded row": ("doubtful", lambda: gpu.padded_softmax(BF16, rows=1), None, None),
    "padded float16": ("doubtful", lambda: gpu.padded_softmax(F16), None, None),
    "padded float32": ("wrong", lambda: gpu.padded_softmax(F32), None, None),
    "blocked product": ("ok", lambda: gpu.product(65536, block=64), None, None),
    "causal attention": ("ok", lambda: gpu.attention(causal=True), None, None),
    "causal float16": ("ok", lambda: gpu.attention(F16, causal=True), None, None),
    "causal scale off": ("wrong", lambda: gpu.attention(causal=True, scale=1.03), None, None),
    "softmax flushed to zero": ("ok", lambda: gpu.softmax_by_exp2(30), None, None),
    "another epsilon in a norm": ("doubtful", lambda: gpu.scaled(F32, 1 + 5e-6), None, None),
    "8-bit times 1.15": ("wrong", lambda: gpu.scaled(E4M3, 1.15), None, None),
}


@functools.cache
def case(name):
    return CASES[name][1]()


@pytest.mark.parametrize("name", CASES)
def test_right_is_told_from_wrong(name):
    wanted, _, rms, slope = CASES[name]
    assert verdicts(*case(name)) == {wanted}
    found_rms, found_slope = gpu.rms_and_slope(*case(name))
    assert rms is None or found_rms == pytest.approx(rms, rel=0.2)
    assert slope is None or found_slope == pytest.approx(
        slope, rel=0.1, abs=0.05 * found_rms + 0.02
    )


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("causal", [False, True])
def test_attentions_gradients(dtype, causal):
    for actual, expected in gpu.attention_gradients(dtype, causal):
        assert verdicts(actual, expected) == {"ok"}
        actual[-1, 200] = 0
        assert verdicts(actual, expected) == {"wrong"}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["layer norm", "RMS norm", "peaked softmax", "loss", "saturated", "MLP", "attention"]
)
def test_pytorchs_forward_and_backward_passes(dtype, name):
    torch = pytest.importorskip("torch")
    nn, rows = torch.nn.functional, (128, 512)
    function, spread, *shapes = {
        "layer norm": (lambda x, w: nn.layer_norm(x, (512,), w), 1, rows, (512,)),
        "RMS norm": (lambda x, w: x * x.square().mean(-1, True).rsqrt() * w, 1, rows, (512,)),
        "peaked softmax": (lambda x: x.softmax(-1), 10, rows),
        "loss": (lambda x: nn.cross_entropy(x, torch.arange(128)), 3, rows),
        "saturated": (torch.tanh, 3, rows),
        "MLP": (lambda x, w: nn.gelu(x @ w / 16) @ w.T, 1, rows, (512, 64)),
        "attention": (
            functools.partial(nn.scaled_dot_product_attention, is_causal=True),
            1,
            *[(1, 2, 512, 64)] * 3,
        ),
    }[name]

    def passes(working):
        def tensor(values):
            return torch.from_numpy(values).to(getattr(torch, dtype)).to(getattr(torch, working))

        args = [tensor(spread * normal(*s, seed=n)).requires_grad_() for n, s in enumerate(shapes)]
        out = function(*args)
        gradients = torch.autograd.grad(out, args, tensor(normal(*out.shape, seed=9)))
        return [each.detach().double().numpy() for each in (out, *gradients)]

    for actual, expected in zip(passes(dtype), passes("float64"), strict=True):
        assert verdicts(actual.astype(dtype), expected) == {"ok"}
        assert verdict((1.1 * actual).astype(dtype), expected) == "wrong"


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
def test_a_softmax_over_100_000_columns(dtype):
    expected = gpu.softmax(normal(4, 100_000, dtype=float))
    assert verdicts(expected.astype(dtype), expected) == {"ok"}
    for constant in (0, 1e-5):
        assert verdicts(np.full(expected.shape, constant, dtype), expected) == {"wrong"}


@pytest.mark.parametrize("name", ["truncated", "softmax by exp2", "attention", "causal attention"])
def test_one_element_far_off_among_many(name):
    actual, expected = case(name)
    actual = actual.copy()
    actual.flat[-77] += np.sqrt(np.mean(expected**2))
    fault = judge(actual, expected, DEFAULT, 0xFF).fault
    assert fault.startswith(f"1 of {actual.size:,} elements are wrong; at (")


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_huge_values_excuse_no_stray_error_among_the_small(dtype):
    expected = normal(1000, 64, dtype=float) * np.r_[1e7, np.ones(63)]
    actual = expected.astype(dtype)
    assert verdicts(actual, expected) == {"ok"}
    actual[5, 5] += 1
    assert verdicts(actual, expected) == {"wrong"}


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("k", [256, 4096])
def test_a_16_bit_product_that_loses_a_term(dtype, k):
    for lost, wanted in enumerate(["ok", "wrong"]):
        actual, expected = gpu.product(k, 256, block=128, lost=lost)
        assert verdicts(actual.astype(dtype), expected) == {wanted}


@pytest.mark.parametrize("fill", [0, -1e9, -np.inf, np.nan])
@pytest.mark.parametrize("name", ["product", "product through float16", "times 1.01"])
def test_a_mask_changes_no_verdict(name, fill):
    actual, expected = case(name)
    fills = np.full(50 * actual.size, fill).astype(actual.dtype)
    masked = (np.concatenate([x.ravel(), fills.astype(x.dtype)]) for x in (actual, expected))
    assert verdicts(*masked) == {CASES[name][0]}


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("side", [0, 1])
def test_rounding_excuses_no_nan_or_infinity(value, side):
    pair = [each.copy() for each in case("long product")]
    pair[side][3, 4] = value
    assert judge(*pair, DEFAULT, 0xFF).fault.startswith("1 of 1,024 elements are wrong; at (3, 4)")


def test_a_wider_reference_may_overflow_the_result():
    expected = np.array([1, -1e9, 6e4])
    assert verdict(F16([1, -np.inf, 6e4]), expected) == "ok"
    assert verdict(F16([1, np.inf, 6e4]), expected) == "wrong"
    assert verdict(F16([1, -np.inf, np.inf]), expected) == "wrong"


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
@pytest.mark.parametrize("phase", [1, 1 + 2j])
def test_float64_and_complex_results_of_any_size(scale, phase):
    terms = normal(20000, 64, dtype=float) * scale * phase
    expected = terms.sum(0)
    assert verdict(terms[::-1].cumsum(0)[-1], expected) == "ok"
    assert verdict(expected * (1 + 1e-12), expected) == "wrong"


@pytest.mark.parametrize("seed", range(10))
def test_a_sum_to_one_number(seed):
    terms = normal(1024, 1024, seed=seed)
    for x in (terms, terms**2):
        blocked, expected = x.cumsum(0)[-1].cumsum()[-1], x.sum(dtype=float)
        assert verdict(blocked, expected) == "ok"
        assert verdict(x[:-1].sum(), expected) == "wrong"


def test_a_lone_sum_may_be_unlucky():
    found = [verdict(F32(1 + error), 1.0) for error in (2e-5, 1e-4, 2e-4)]
    assert found == ["ok", "doubtful", "wrong"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("values", [[], [1], [1, 2, 4], [1] * 1000])
def test_the_next_number_is_no_bias_among_few_or_equal_values(dtype, values):
    expected = np.array(values, dtype)
    following = (expected.view(f"u{expected.itemsize}") + 1).view(dtype)
    assert verdict(following, expected) == "ok"


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_the_other_way_now_and_then(dtype):
    exact = normal(100_000, dtype=float)
    noisy = exact * (1 + ml_dtypes.finfo(dtype).eps.astype(float) / 20 * normal(100_000, seed=1))
    assert verdicts(noisy.astype(dtype), exact) == {"ok"}


def test_a_given_tolerance_is_the_whole_rule():
    assert verdict(*case("times 1.01"), Tolerance(rtol=0.02)) == "ok"
    assert verdict(*case("product through float16"), Tolerance(atol=0.1)) == "ok"
    for tolerance in (Tolerance(rtol=2**-20), Tolerance(atol=1e-6), Tolerance(0, 0)):
        assert verdict(*case("product"), tolerance) == "wrong"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("product through float16", "more than rounding to float32 explains"),
        ("padded float32", "% too small on average"),
    ],
)
def test_a_fault_of_the_whole_is_named(name, words):
    assert words in judge(*case(name), DEFAULT, 0xFF).fault


def test_every_parts_doubts_are_passed_up(device):
    names = "times 1.01", "truncated", "padded softmax"
    actual, expected = zip(*map(case, names), strict=True)
    answer = answer_of(device, *expected, out_dtype=np.dtype(BF16))
    first, last = answer.require(list(actual), 0xFF).doubts
    assert first.startswith("in result 0, values are 1% too large on average")
    assert last.startswith("in result 2, values are 0.68% too small on average")


@pytest.mark.parametrize("on_device", [False, True])
def test_a_check_that_zeros_would_pass_is_vacuous(device, on_device):
    def doubts(*parts, **tolerance):
        parts = [device.asarray(x) if on_device else x for x in parts]
        answer = answer_of(device, *parts, tolerance=Tolerance(**tolerance))
        return answer.require(parts, 0xFF).doubts

    small, zeros = gpu.softmax(normal(2, 100_000)), np.zeros(5000, F32)
    vacuous = ("the check is vacuous: zeros would pass for result 0",)
    assert doubts(small, atol=1e-2) == doubts(small, normal(9), atol=1e-2) == vacuous
    assert doubts(small, rtol=1) == doubts(zeros) == doubts(zeros.astype(np.int32)) == vacuous
    assert doubts(small) == doubts(small.astype(F16)) == doubts(small, atol=1e-6) == ()
    assert doubts(zeros, small) == doubts(np.r_[zeros, F32(1)]) == doubts(zeros[:0]) == ()


def test_an_answer_too_small_for_the_results_type_is_vacuous(device):
    expected = gpu.softmax(normal(2, 100_000))
    answer = answer_of(device, expected, out_dtype=np.dtype(E4M3))
    (doubt,) = answer.require([expected.astype(E4M3)], 0xFF).doubts
    assert "vacuous" in doubt


def on_device(device, actual, expected, tolerance=DEFAULT):
    limits = resolved(tolerance, actual.dtype, lambda: expected)
    return tools.largest_error(device, device.put(actual), device.put(expected), *limits)


@pytest.mark.parametrize("fill", [None, -1e4, -np.inf, np.nan])
@pytest.mark.parametrize("name", [name for name in CASES if "8-bit" not in name])
def test_the_device_agrees_with_the_host(device, name, fill):
    if not device.info.has_float64:
        pytest.skip("the host judges for this device")
    actual, expected = (x.copy() for x in case(name))
    if fill is not None:
        actual[..., ::2] = expected[..., ::2] = actual.dtype.type(fill)
    for tolerance in (DEFAULT, Tolerance(rtol=0.01), Tolerance(0, 1e-3)):
        found = judge(actual, expected, tolerance, 0xFF)
        assert on_device(device, actual, expected, tolerance) == (None if found.fault else found)


def test_the_device_leaves_strays_to_the_host(device):
    actual, expected = gpu.attention_gradients(BF16, causal=True)[1]
    assert (on_device(device, actual, expected), verdict(actual, expected)) == (None, "ok")


def test_a_gpu_downloads_only_a_wrong_result(device, monkeypatch):
    if not device.info.has_float64:
        pytest.skip("the host judges for this device")
    downloads = []
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, is_cpu=False))
    monkeypatch.setattr(
        "kernellab.measure.answer.judge", lambda *args: downloads.append(1) or judge(*args)
    )
    actual, expected = case("times 1.01")
    answer = answer_of(device, expected, out_dtype=actual.dtype)
    assert "1% too large" in answer.require([device.asarray(actual)], 0xFF).doubts[0]
    assert not downloads
    with pytest.raises(WrongValues):
        answer.require([device.asarray(-actual)], 0xFF)
    assert downloads
