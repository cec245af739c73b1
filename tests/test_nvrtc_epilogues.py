"""Kernels with epilogues compile for CUDA, and take the arguments that a call gives them."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import kernellab as kl
from kernellab.devices import nvrtc, source
from kernellab.devices.cuda_launch import Block
from kernellab.devices.resources import from_ptxas_log, ptx_body
from kernellab.devices.steps import Mapped
from kernellab.devices.view import View, dense_strides
from kernellab.kernels.conv import plan as conv_plan
from kernellab.kernels.conv import run as conv_run
from kernellab.kernels.conv import with_epilogue as conv_with_epilogue
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.elementwise.trace import trace
from kernellab.kernels.gemm import cublas
from kernellab.kernels.gemm import run as gemm_run
from tests.devices.cards import info_of

pytestmark = pytest.mark.nvrtc


class Card:
    """A GPU on which a launch only compiles its kernel and checks its arguments."""

    language = "CUDA"

    def __init__(self, architecture, has_cublas=False):
        self.architecture, self.info, self.built = architecture, info_of(architecture), []
        self.has_cublas = has_cublas

    def empty(self, shape, dtype, order=None):
        dtype = np.dtype(dtype)
        return View(None, 0, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    def kernel(self, file, name, **defines):
        return self.kept_kernel(source.load(file), name, defines)

    def kept_kernel(self, text, name, defines):
        binary = nvrtc.compile_cubin(text.with_defines(defines), self.architecture)

        def launch(groups, threads, *arguments):
            self.built.append((name, defines, binary))
            Block(arguments).check(name, ptx_body(binary.assembly, name))

        return SimpleNamespace(
            launch=launch,
            reserve_shared=lambda size: None,
            resources=lambda threads: from_ptxas_log(binary.log, name),
        )


@pytest.fixture(autouse=True)
def _no_driver(monkeypatch):
    monkeypatch.delenv("KERNELLAB_CUDA_ARCH", raising=False)
    monkeypatch.setattr(cublas, "is_present", lambda device: device.has_cublas)
    monkeypatch.setattr(
        conv_with_epilogue,
        "known_best",
        lambda card, p: conv_plan.default(p, conv_run.target_of(card)),
    )
    for module in (gemm_run, conv_run):
        monkeypatch.setattr(module, "mapped", lambda view, *_: Mapped(view, bytes))


def program_for(card, function, shapes, dtype, exact, policy):
    """A shape may come with a type and a memory order."""
    args = [card.empty(*(s if isinstance(s[0], tuple) else (s, dtype))) for s in shapes]
    graph = trace(function, [(view.shape, view.dtype) for view in args], exact)
    return Program(card, graph, Policy(epilogues=policy), None), args


def built(architecture, function, shapes, dtype, exact):
    card = Card(architecture)
    program, args = program_for(card, function, shapes, dtype, exact, "always")
    work = program.work(args)
    shapes = work.shapes([view.shape for view in args])
    work.launch(*(card.empty(s, *result) for s, result in zip(shapes, work.results, strict=True)))
    return card.built


def gelu(x, w, bias):
    return kl.gelu(kl.matmul(x, w) + bias)


def saving(x, w, bias):
    return gelu(x, w, bias), kl.matmul(x, w)


def gated(x, w, v):
    return kl.silu(kl.matmul(x, w)) * kl.matmul(x, v)


def residual(x, w, bias, earlier):
    return x @ w + bias + earlier


def scaled(x, w, by_row, by_column):
    return (kl.matmul(x, w.T).astype("f") * by_row * by_column).astype("bfloat16")


def scaled_floats(x, w, by_row, by_column):
    return (x @ w.T * by_row * by_column).astype("bfloat16")


def widening(x, w, bias, earlier):
    return np.tanh(kl.matmul(x, w) / bias) + earlier


def block(x, w, bias, earlier):
    return kl.relu(kl.conv2d(x, w, bias, padding=1) + earlier)


def layer(images, channels, side, dtype, order=(0, 2, 3, 1)):
    x, w = (images, channels, side, side), (channels, channels, 3, 3)
    return block, [(x, dtype, order), (w, dtype, order), (channels,), (x, dtype, order)], dtype


def shifted_block(x, w, bias, shift, earlier):
    return kl.relu(kl.conv2d(x, w, bias, padding=1) - shift + earlier)


def shifted_layer(x, filters, dtype):
    shapes = [x, (filters, x[1], 3, 3), (filters,), (filters, 1, 1), (x[0], filters, *x[2:])]
    return shifted_block, shapes, dtype


X, W, BIAS, Y = (8192, 1024), (1024, 4096), (4096,), (8192, 4096)
SCALES = [X, W[::-1], ((8192, 1), "f"), (BIAS, "f")]
CASES = {
    "gelu": (gelu, [X, W, BIAS], "bfloat16"),
    "saving": (saving, [X, W, BIAS], "bfloat16"),
    "gated": (gated, [X, W, W], "bfloat16"),
    "residual": (residual, [X, W, BIAS, Y], "float16"),
    "float32 residual": (widening, [X, W, BIAS, (Y, "f")], "bfloat16"),
    "transposed residual": (residual, [X, W, BIAS, (Y, "e", (1, 0))], "float16"),
    "one wave": (residual, [(1024, 1024), W, BIAS, (1024, 4096)], "float16"),
    "narrow": (residual, [(2**16, 512), (512, 128), (128,), (2**16, 128)], "float16"),
    "thin": (gelu, [(16, 14336), (14336, 4096), BIAS], "bfloat16"),
    "thin and gated": (gated, [(16, 4096), (4096, 2048), (4096, 2048)], "bfloat16"),
    "deep": (gelu, [(64, 2**18), (2**18, 64), (64,)], "bfloat16"),
    "short batch": (gelu, [(256, 1024, 64), (256, 64, 1024), (256, 1, 1024)], "bfloat16"),
    "int8": (scaled, SCALES, "int8"),
    "e4m3": (scaled_floats, SCALES, "float8_e4m3fn"),
    "float32": (residual, [X, W, BIAS, Y], "float32"),
    "convolution": layer(64, 128, 56, "float16"),
    "split convolution": layer(1, 512, 7, "bfloat16"),
    "narrow convolution": layer(8, 16, 56, "float16"),
    "emulated convolution": layer(32, 256, 28, "float32", None),
    "thin 1 × 1 convolution": (
        lambda x, w, bias: kl.relu(kl.conv2d(x, w, bias)),
        [((64, 58, 28, 28), "e", (0, 2, 3, 1)), (58, 58, 1, 1), (58,)],
        "float16",
    ),
    "float32 convolution": layer(8, 24, 56, "float32", None),
    "three filters of 5 × 5": (
        lambda x, w, bias: kl.relu(kl.conv2d(x, w, bias, padding=2)),
        [(32, 3, 128, 128), (3, 3, 5, 5), (3,)],
        "float32",
    ),
    "the largest halo tile": shifted_layer((32, 32, 112, 112), 64, "float16"),
    "the largest float32 tile": shifted_layer((64, 24, 112, 112), 128, "float32"),
}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("architecture", "case"),
    [
        *(("sm_90a", case) for case in CASES),
        ("sm_75", "three filters of 5 × 5"),
        *(("sm_80", c) for c in ("gelu", "saving", "int8")),
        *(
            ("sm_75", c)
            for c in ("residual", "int8", "narrow convolution", "the largest halo tile")
        ),
    ],
)
def test_no_epilogue_spills_and_no_wgmma_is_serialised(architecture, case, exact):
    kernels = built(architecture, *CASES[case], exact)
    assert kernels and "fused" not in [name for name, _, _ in kernels]
    spilled = {}
    for name, defines, binary in kernels:
        assert not re.search("C75[01][0-9]|Performance Loss", binary.log), (defines, binary.log)
        resources = from_ptxas_log(binary.log, name)
        spilled[name] = max(spilled.get(name, 0), resources.local_bytes)
        if (
            "PRODUCTS" in defines and defines["THREADS"] == 384
        ):  # Or setmaxnreg would wait for ever.
            assert 3 * resources.registers >= 2 * 232 + 40
    assert not any(spilled.values()), spilled


@pytest.mark.parametrize(
    ("case", "kernel"),
    [(layer(8, 32, 112, "float16"), "halo"), (layer(32, 16, 112, "float32", None), "tiled")],
)
def test_a_convolution_loads_its_residual_as_widely_as_it_stores(case, kernel):
    name, _, binary = built("sm_90a", *case, False)[-1]
    loads = re.findall(r"ld\.global\.nc\.(\w+)", binary.assembly)
    assert name == kernel and set(loads) == {"v4"}


def test_a_load_may_span_two_rows_of_a_dense_residual():
    def embedding(x, w, scale, earlier):
        return kl.conv2d(x, w, stride=16) * scale + earlier

    shapes = [(32, 3, 224, 224), (768, 3, 16, 16), (768, 1, 1), (32, 768, 14, 14)]
    ((name, defines, binary),) = built("sm_90a", embedding, shapes, "float32", False)
    assert (name, defines["RESIDENTS"]) == ("gathered", 3) and "ld.global.nc.v4" in binary.assembly


@pytest.mark.parametrize("shapes", [[X, W, W], [(70, 16), (16, 72), (16, 72)]])
@pytest.mark.parametrize("exact", [False, True])
def test_a_gate_is_one_kernel_on_hopper(shapes, exact):
    ((_, defines, _),) = built("sm_90a", gated, shapes, "float16", exact)
    assert defines["PRODUCTS"] == 2


@pytest.mark.parametrize(
    ("architecture", "case", "exact", "refusal"),
    [
        ("sm_90a", "gelu", False, None),
        ("sm_90a", "gelu", True, "a pass runs long functions faster"),
        ("sm_90a", "residual", True, None),
        ("sm_90a", "saving", False, "a pass stores several large results faster"),
        ("sm_90a", "one wave", False, None),
        ("sm_90a", "one wave", True, "cuBLAS has this product, and exact=True keeps its bits"),
        ("sm_90a", "float32", False, "cuBLAS and a pass are faster"),
        ("sm_75", "gelu", False, "cuBLAS and a pass are faster"),
    ],
)
def test_an_epilogue_is_refused_where_a_pass_is_better(architecture, case, exact, refusal):
    program, args = program_for(Card(architecture, True), *CASES[case], exact, "if faster")
    assert [*program.dry_run(args).refusals.values()] == [refusal] * bool(refusal)


@pytest.mark.parametrize(
    ("exact", "rows", "is_refused"), [(True, 1, True), (False, 1, False), (True, 8, False)]
)
def test_exact_keeps_each_row_in_its_place_in_a_cluster(exact, rows, is_refused):
    """A residual with one row for each matrix keeps the batch from folding into the rows."""
    shapes = [(16, 8, 1024), ((1024, 512), "e", (1, 0)), (512,), (16, rows, 512)]
    program, args = program_for(Card("sm_90a"), residual, shapes, "e", exact, "always")
    refusals = program.dry_run(args).refusals.values()
    assert ["one matrix" in each for each in refusals] == [True] * is_refused
