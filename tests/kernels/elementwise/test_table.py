"""Every row of the table: its error, its derivative, its CUDA text and its line in the docs."""

import contextlib
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl
from kernellab.devices import nvrtc
from kernellab.kernels.elementwise import expressions, generate
from kernellab.kernels.elementwise.graph import Node
from kernellab.kernels.elementwise.operations import TYPES
from kernellab.kernels.elementwise.precision import ROUGH, widened
from kernellab.kernels.elementwise.reference import evaluate
from kernellab.kernels.elementwise.table import TABLE, Error, calls_built_in
from kernellab.kernels.elementwise.trace import trace
from tests.arrays import assert_same_values, random_bits
from tests.kernels.elementwise.test_arithmetic import ALL_TYPES, FLOATS, edges, operands

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = {name: row for name, row in TABLE.items() if name == row.function.__name__}
INEXACT = [name for name, row in ROWS.items() if row.error and row.error.ulps]
FAST = [name for name, row in ROWS.items() if row.fast]
LEAST_FAST_RESULT = 2.0**-118
ROUGH_ERROR = 2.0**-11


def arity(name):
    return {"fma": 3, "where": 3}.get(name) or getattr(TABLE[name].function, "nin", 1)


def quiet(*arrays):
    """With no signalling NaN, on which C libraries differ."""
    return [np.where(x != x, x.dtype.type(np.nan), x) for x in arrays]


def wide_range(dtype):
    """Two arrays, with every pair of special values."""
    random = np.random.default_rng(1)
    spread = random.standard_normal((2, 40000)) * np.geomspace(1e-4, 300, 40000)
    spread[1] = random.permutation(spread[1])
    near_one = 1 + spread[:, :20000] / 50
    first, second = np.concatenate([spread, near_one, random.uniform(-6, 6, (2, 20000))], 1)
    a, b = operands(dtype, dtype)
    every = np.arange(2**16, dtype=np.uint16).view(dtype) if dtype.itemsize == 2 else a[:0]
    return quiet(
        np.concatenate([a, first.astype(dtype), every]),
        np.concatenate([b, second.astype(dtype), random_bits(every.shape, dtype, 5)]),
    )


def assert_within(name, ours, args, is_exact):
    row, dtype = TABLE[name], ours.dtype
    working = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    is_fast = bool(row.fast) and not is_exact and dtype != np.float64
    error = (row.fast_error if is_fast else row.error) or Error(0)
    args = [x.astype(np.float64) for x in args]
    is_numpys = isinstance(row.function, np.ufunc)
    true = row.function(*(x.astype(np.longdouble) if is_numpys else x for x in args))
    true, ours = true.astype(np.longdouble), ours.astype(np.float64).astype(np.longdouble)

    def ulp(limits):
        size = np.clip(abs(true), float(limits.tiny), float(limits.max))
        return np.ldexp(np.longdouble(float(limits.eps)) / 2, np.frexp(size)[1])

    growth = error.growth * np.fmin(abs(args[0]), 1e3)
    allowed = (max(error.ulps, 0.5) + growth) * ulp(working) + error.absolute * working.eps
    allowed += ulp(ml_dtypes.finfo(dtype)) / 2 * (dtype.itemsize == 2)
    counts = np.ones(true.shape, bool)
    if is_fast and row.fast_error:
        allowed += LEAST_FAST_RESULT * (abs(true) < LEAST_FAST_RESULT)
        allowed += ROUGH_ERROR * abs(true) * bool(row.rough and dtype.itemsize == 2)
    if is_fast and "fast_divide" in row.fast:
        size = abs(args[-1])
        counts = ~np.isfinite(size) | (size == 0) | ((size >= 2.0**-126) & (size <= 2.0**126))
    # An infinity stands for the first number beyond the largest.
    beyond = np.ldexp(np.longdouble(1), ml_dtypes.finfo(dtype).maxexp)
    distance = abs(np.clip(ours, -beyond, beyond) - np.clip(true, -beyond, beyond))
    is_right = np.where(np.isfinite(true), distance <= allowed, ours == true)
    is_wrong = counts & ~np.where(np.isnan(true), np.isnan(ours), is_right)
    wrong = [each[is_wrong][:4].astype(float) for each in (*args, ours, true)]
    assert not is_wrong.any(), (name, is_wrong.sum(), wrong)


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_function_is_within_its_stated_error(device, dtype, exact):
    names, args = INEXACT if exact else FAST, wide_range(dtype)
    everything = kl.fuse(
        lambda *args: [TABLE[name].function(*args[: arity(name)]) for name in names], exact=exact
    )
    for name, ours in zip(names, everything(*map(device.asarray, args)), strict=True):
        given = args[: arity(name)]
        assert ours.dtype == TABLE[name].function(*given).dtype, name
        assert_within(name, kl.to_numpy(ours), given, exact)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_every_function_has_numpys_type_or_refusal(dtype):
    x = np.ones(2, dtype)
    for name, row in ROWS.items():
        args = [x] * arity(name)
        try:
            expected = row.function(*args)
        except TypeError:
            with pytest.raises(TypeError):
                trace(row.function, [(x.shape, dtype)] * len(args))
            continue
        (ours,) = evaluate(trace(row.function, [(x.shape, dtype)] * len(args)), args)
        assert_same_values(ours, expected)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_functions_with_undefined_corners_are_exact_elsewhere(device, dtype):
    a, b = operands(dtype, dtype)
    if dtype.kind in "biu":
        a[a == 0] = 1  # Its reciprocal is a cast of infinity.
    else:
        a, b = quiet(a, b)
    names = [name for name, row in ROWS.items() if row.error == Error(0)]
    names = [name for name in names if (name, dtype.kind) != ("sign", "b")]
    everything = kl.fuse(lambda *x: [TABLE[name].function(*x[: arity(name)]) for name in names])
    actual = everything(device.asarray(a), device.asarray(b))
    for ours, numpys in zip(actual, everything.__wrapped__(a, b), strict=True):
        assert_same_values(ours, numpys, zeros_have_signs=False)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ldexp_takes_any_integer(device, dtype, exact):
    counts = np.array([0, 1, -3, 15, -24, 127, -149, 300, -2000, 2**40, -(2**40)])
    x, n = np.meshgrid(edges(np.dtype(dtype)), counts)
    scaled = kl.fuse(lambda x, n: (np.ldexp(x, n), np.ldexp(x, 3)), exact=exact)
    actual = scaled(device.asarray(x), device.asarray(n))
    for ours, numpys in zip(actual, scaled.__wrapped__(x, n), strict=True):
        assert_same_values(ours, numpys)


@pytest.mark.parametrize("dtype", [t for t in ALL_TYPES if t.kind in "iu"], ids=str)
def test_integer_powers_wrap_as_numpys_do(device, dtype):
    a, b = operands(dtype, dtype)
    b = np.maximum(b, 0)
    powers = kl.fuse(lambda a, b, n: (a**b, a**0, a**1, a**7, 3**b, a**n))
    actual = powers(device.asarray(a), device.asarray(b), 5)
    for ours, numpys in zip(actual, powers.__wrapped__(a, b, 5), strict=True):
        assert_same_values(ours, numpys)


def test_a_negative_power_of_an_integer(device):
    x, power = device.asarray(np.int32([1, -1, 2, 0])), kl.fuse(lambda x, n: x**n)
    assert kl.to_numpy(power(x, 2)).tolist() == [1, 1, 4, 0]
    for call in (lambda: power(x, -1), lambda: power(x, np.int32(-1))):
        with pytest.raises(ValueError, match="negative integer powers"):
            call()
    with pytest.raises(ValueError, match="negative integer powers"):
        kl.fuse(lambda x: x**-2)(x)
    assert kl.to_numpy(power(x, device.asarray(np.int32([-3] * 4)))).tolist() == [1, -1, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_numpys_short_cuts_for_powers_keep_its_bits(device, dtype):
    (x,) = operands(np.dtype(dtype))
    short_cuts = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.copy, 0: np.ones_like}
    constant = kl.fuse(lambda x: [x**n for n in short_cuts])(device.asarray(x))
    power = kl.fuse(lambda x, n: x**n)
    for (n, function), ours in zip(short_cuts.items(), constant, strict=True):
        assert_same_values(ours, function(x))
        assert_same_values(power(device.asarray(x), float(n)), function(x))


@pytest.mark.parametrize("exact", [True, False])
def test_other_powers(device, exact):
    x = np.append(np.linspace(-9, 9, 1001), [np.inf, np.nan]).astype(np.float32)
    exponents = [3, 4.0, 7, 8, -2, -8, 9, -0.5, 1.5]
    powers = kl.fuse(lambda x, n: [*(x**n for n in exponents), 2**x, x**n], exact=exact)
    actual = powers(device.asarray(x), 2.5)
    for ours, true in zip(actual, powers.__wrapped__(x.astype(float), 2.5), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(kl.to_numpy(ours), true.astype(np.float32), rtol=16 * 2.0**-23)


def test_a_small_whole_power_is_multiplied_out():
    graph = trace(lambda x: x**5, [((4,), np.dtype(np.float16))], is_exact=False)
    assert [node.operation for node in graph.nodes] == ["array", "square", "square", "multiply"]


def test_another_librarys_ufunc_is_not_taken_for_ours():
    special = pytest.importorskip("scipy.special")
    with pytest.raises(TypeError, match="another library's erf"):
        trace(special.erf, [((4,), np.dtype(np.float32))])


OWN = {
    "erf": kl.erf,
    "gelu": kl.gelu,
    "tanh_gelu": lambda x, **out: kl.gelu(x, approximate="tanh", **out),
    "silu": kl.silu,
    "rsqrt": kl.rsqrt,
}


@pytest.mark.parametrize("name", OWN)
def test_our_functions_work_alone_on_the_host_and_fused(device, name):
    function, x = OWN[name], np.linspace(0.25, 3, 12, dtype=np.float32)
    expected = TABLE[name].function(x.astype(float))
    out, on_device = np.empty_like(x), device.asarray(x)
    assert function(x, out=out) is out and function(0.25) == expected[0]
    for ours in (out, function(on_device), kl.fuse(lambda x: function(x))(on_device)):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(kl.to_numpy(ours), expected, rtol=3e-6)
    assert function(np.int32([4])).dtype == np.float64


def test_gates_have_their_limits_at_infinity():
    for name in ("gelu", "tanh_gelu", "silu"):
        assert OWN[name](np.array([-np.inf, np.inf])).tolist() == [0, np.inf]
    with pytest.raises(ValueError, match="approximate"):
        kl.gelu(1.0, approximate=True)


def pytorchs(torch, name):
    functional = torch.nn.functional
    others = {
        **{"power": torch.pow, "power_by_number": torch.pow, "conjugate": torch.conj},
        **{"fabs": torch.abs, "rint": torch.round, "fma": lambda a, b, c: a * b + c},
        **{"radians": torch.deg2rad, "degrees": torch.rad2deg, "normal_cdf": torch.special.ndtr},
        **{"silu": functional.silu, "gelu": functional.gelu},
        "tanh_gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "cbrt": lambda x: torch.where(x < 0, -1, 1) * torch.where(x < 0, -x, x) ** (1 / 3),
        "ldexp": lambda x, n: x * 2.0**n,
        "at_least": lambda x, low: torch.clamp(x, min=low),
        "at_most": lambda x, high: torch.clamp(x, max=high),
    }
    return others.get(name) or getattr(torch, name)


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.derivative])
def test_each_derivative_is_pytorchs(name):
    torch = pytest.importorskip("torch")
    row, values = TABLE[name], np.array([-7.3, -2, -1, -0.6, 0, 0.3, 1, 1.7, 2, 3])
    if name in ("maximum", "minimum", "fmax", "fmin", "relu", "absolute"):
        values = np.append(values, [np.nan, np.inf, -np.inf])
    args = [grid.ravel() for grid in np.meshgrid(*[values] * arity(name))]
    if name == "where":
        args[0] = args[0] > 0
    if name == "ldexp":
        args[1] = args[1].astype(np.int32)
    g = np.random.default_rng(0).uniform(1, 2, len(args[0]))
    tensors = [torch.tensor(x, requires_grad=x.dtype == float) for x in args]
    result = pytorchs(torch, name)(*tensors)
    result.backward(torch.tensor(g))
    y = row.function(*args)
    np.testing.assert_allclose(y, result.detach(), rtol=1e-9, atol=1e-14)

    def gradients(g, y, *args):
        return [np.zeros_like(g) if each is None else each for each in row.derivative(g, y, *args)]

    graph = trace(gradients, [(x.shape, x.dtype) for x in (g, y, *args)])
    for found in (gradients(g, y, *args), evaluate(graph, (g, y, *args))):
        for ours, tensor in zip(found, tensors, strict=True):
            expected = np.zeros_like(g) if tensor.grad is None else tensor.grad
            np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-14)


def every_text(dtype, is_exact):
    """A kernel that stores each row's expression, so that none is optimised away."""
    lines = []
    for name, row in TABLE.items():
        types = [dtype, np.dtype(np.int64)] if name == "ldexp" else [dtype] * arity(name)
        with contextlib.suppress(TypeError):  # NumPy refuses it.
            result = row.function(*(np.ones(1, each) for each in types)).dtype
            if not (row.integers if dtype.kind in "biu" else row.floats):
                continue
            inputs = ["a", "n" if name == "ldexp" else "b", "c"][: len(types)]
            for value in (None, *[ROUGH] * bool(row.rough)):
                node = Node(name, (), result, value=value)
                text = expressions.expression(node, inputs, types, is_exact)
                lines.append(f"  out[{len(lines)}] = {text};\n")
    kind = expressions.value_type(dtype)
    head = "#define FAST_MATH\n" * (not is_exact) + '#include "arithmetic.h"\n'
    parameters = f"{kind}* out, {kind} a, {kind} b, {kind} c, i64 n"
    return f"{head}KERNEL void fused({parameters}) {{\n{''.join(lines)}}}\n", len(lines)


@pytest.mark.nvrtc
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90a"])
def test_every_row_compiles_for_cuda(architecture):
    for dtype, is_exact in [*((t, True) for t in TYPES), (np.dtype(np.float32), False)]:
        text, count = every_text(dtype, is_exact)
        binary = nvrtc.compile_cubin(generate.source_of(text, is_exact), architecture)
        assert count > 40 and "error" not in binary.log


def instructions(function, dtype):
    """The PTX instructions' names, for one element with exact=False."""
    graph = widened(trace(function, [((1,), np.dtype(dtype))], is_exact=False))
    lines = []
    for number, node in enumerate(graph.nodes):
        types = [graph.nodes[each].dtype for each in node.inputs]
        if node.is_on_host:
            if node.inputs:
                value = expressions.literal(graph.nodes[node.inputs[0]].value, node.dtype)
                lines.append(f"const float v{number} = {value};")
            continue
        value = expressions.widened("x", node.dtype)
        if node.inputs:
            value = expressions.expression(node, [f"v{n}" for n in node.inputs], types, False)
        lines.append(f"const float v{number} = {value};")
    kind = expressions.storage_type(node.dtype)
    stored = expressions.narrowed(f"v{number}", node.dtype)
    text = f"""#define FAST_MATH
        #include "arithmetic.h"
        KERNEL void fused({kind}* out, {kind} x) {{ {" ".join(lines)} *out = {stored}; }}"""
    ptx = nvrtc.compile_cubin(generate.source_of(text, False), "sm_90a").assembly
    names = re.findall(r"^\s*([a-z][\w.]*)\s+%", ptx, re.MULTILINE)
    return [name for name in names if not name.startswith(("ld.", "mov.", "cvta."))]


def spelled_gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def spelled_erf_gelu(x):
    return 0.5 * x * (1 + kl.erf(x * 0.5**0.5))


@pytest.mark.nvrtc
def test_fast_functions_take_few_cuda_instructions():
    assert instructions(np.exp, np.float32) == ["mul.f32", "ex2.approx.ftz.f32"]
    assert instructions(lambda x: np.maximum(x, 1), np.float32) == ["max.NaN.f32"]
    for function in (
        kl.gelu,
        OWN["tanh_gelu"],
        kl.silu,
        kl.sigmoid,
        spelled_gelu,
        spelled_erf_gelu,
    ):
        names = instructions(function, np.float16)
        assert len(names) <= 24 and sum("approx" in name for name in names) <= 2, names
        assert sum(name.startswith("cvt") for name in names) == 2, names


@pytest.mark.nvrtc
def test_the_rough_tanh_feeds_only_16_bit_stores():
    assert "tanh.approx.f32" in instructions(np.tanh, np.float16)
    assert "tanh.approx.f32" not in instructions(np.tanh, np.float32)


def test_which_operations_call_a_built_in_function():
    plain = ["add", "divide", "maximum", "where", "less", "relu", "cast", "left_shift"]
    assert not any(calls_built_in(name, True) for name in plain)
    for name in ("absolute", "exp", "log", "sigmoid", "sqrt", "tanh", "gelu"):
        assert calls_built_in(name, True) and not calls_built_in(name, False)
        assert calls_built_in(name, False, np.dtype(np.float64))
    assert all(calls_built_in(name, False) for name in ("sin", "fma", "remainder"))


def stated(error):
    if not error:
        return "NumPy's bits"
    ulps = f"{error.ulps:g}" + f" + {error.growth:g}·abs(x)" * bool(error.growth)
    return f"{ulps} ULP" + f" + {error.absolute:g} ε" * bool(error.absolute)


def documented_errors():
    lines = []
    for name, row in sorted(ROWS.items()):
        if (name in INEXACT or row.fast_error) and name != "normal_cdf":  # Only gelu's gradient.
            exact = stated(row.error if name in INEXACT else None)
            shown = {"tanh_gelu": 'kl.gelu(x, "tanh")'}.get(name, "kl." * hasattr(kl, name) + name)
            fast = stated(row.fast_error) if row.fast_error else "the same"
            lines.append(f"| `{shown}` | {exact} | {fast} |\n")
    return "".join(lines)


def test_the_docs_have_every_function_and_its_error():
    page = (Path(__file__).parents[3] / "docs" / "functions.md").read_text("utf-8")
    assert documented_errors() in page
    words = set(re.findall(r"\w+", page))
    assert set(ROWS) - words == {"normal_cdf", "tanh_gelu"}
    (line,) = (line for line in page.splitlines() if line.startswith("These have no gradient"))
    has_none = {name for name, row in ROWS.items() if not row.derivative and not row.integers}
    assert has_none <= set(re.findall(r"\w+", line))
