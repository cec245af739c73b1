"""`out_dtype`, and the 8-bit floats, which need it."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels.gemm import reference, tensor_cores
from kernellab.kernels.gemm.plan import plan, ranked
from kernellab.kernels.gemm.problem import FLOAT8_TYPES, Choice
from kernellab.kernels.gemm.public import MATMUL
from tests.arrays import mirror
from tests.kernels.gemm.matrices import laid_out, usable, values
from tests.kernels.gemm.problems import HOPPER, float8_problem

E4M3, E5M2 = FLOAT8_TYPES


def check(result, a, b, out_dtype):
    result = kl.to_numpy(result)
    assert result.dtype == out_dtype
    exact = reference.matmul(a, b)
    error = np.abs(result.astype(float) - exact)
    assert (error <= reference.error_bound(a, b, out_dtype)).all()
    assert np.linalg.norm(error) <= 4e-3 * np.linalg.norm(exact)


@pytest.mark.small
@pytest.mark.parametrize("dtype", FLOAT8_TYPES)
def test_every_8_bit_value_is_read_exactly(device, dtype):
    column = np.arange(256, dtype=np.uint8).view(dtype)[:, None]
    result = kl.matmul(*map(device.asarray, (column, np.ones((1, 1), dtype))), out_dtype="float32")
    np.testing.assert_array_equal(kl.to_numpy(result), column.astype(np.float32))


@pytest.mark.parametrize(
    ("types", "out_dtype", "layouts"),
    [
        ((E4M3, E4M3), "bfloat16", ("C", "F")),
        ((E4M3, E5M2), "float16", ("F", "shifted")),
        ((E5M2, E4M3), "float32", ("reversed", "C")),
        ((E5M2, E5M2), "bfloat16", ("padded", "stepped")),
        (("float16",) * 2, "float32", ("C", "C")),
        (("bfloat16",) * 2, "float16", ("C", "F")),
        (("float32",) * 2, "bfloat16", ("F", "C")),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "shapes", [((72, 400), (400, 136)), ((2, 1, 19, 131), (3, 131, 35))], ids=str
)
def test_types_layouts_and_batches(device, types, out_dtype, layouts, shapes):
    a, b = map(laid_out, map(values, shapes, types), layouts)
    check(kl.matmul(mirror(device, a), mirror(device, b), out_dtype=out_dtype), a, b, out_dtype)


@pytest.mark.parametrize(
    "choice",
    [
        *(Choice("persistent", tile) for tile in tensor_cores.TILES),
        *(Choice("persistent", tile) for tile in ((128, 176), (64, 80))),
        Choice("persistent", (128, 256), 3),
        Choice("clusters", (128, 256)),
        Choice("clusters", (64, 64), 7),
        Choice("split_k", (128, 128), 2),
        Choice("split_k", (64, 256), 4),
    ],
    ids=str,
)
def test_promoted_sums_in_every_tile(device, choice):
    """The product has several waves of tiles."""
    usable(device, choice.rung, "float16")
    a, b = values((2100, 1000), E4M3), values((1000, 2312), E5M2)
    options = choice, False, False, "bfloat16"
    check(MATMUL.call((device.asarray(a), device.asarray(b)), (), options), a, b, "bfloat16")


def test_a_long_sum_of_8_bit_floats_keeps_its_small_terms(device):
    """Left on the tensor cores, it would stop growing once they were 2^-14 of it."""
    a = np.ones((8, 2**16), E4M3)
    a[:, 0] = 256
    result = kl.matmul(device.asarray(a), device.asarray(a.T), out_dtype=np.float32)
    assert (np.abs(kl.to_numpy(result) - (2**17 - 1)) < 128).all()


@pytest.mark.parametrize("spelling", ["bfloat16", ml_dtypes.bfloat16, np.dtype("bfloat16")])
def test_numpy_arrays_and_the_spellings_of_a_type(device, monkeypatch, spelling):
    monkeypatch.setenv("KERNELLAB_DEVICE", device.id)
    a, b = values((5, 40), E4M3), values((40,), E4M3)
    check(kl.matmul(a, b, out_dtype=spelling), a, b, "bfloat16")


@pytest.mark.parametrize(
    ("types", "options", "error", "words"),
    [
        ((E4M3, E4M3), {}, TypeError, "out_dtype must be float32 or float16 or bfloat16$"),
        ((E4M3, E4M3), {"out_dtype": E4M3}, TypeError, "not float8_e4m3fn"),
        ((E4M3, "float16"), {"out_dtype": "float16"}, TypeError, "one type"),
        (("int8", "int8"), {"out_dtype": "float32"}, TypeError, "must be int32, not float32"),
        (("float32",) * 2, {"out_dtype": "quarter"}, TypeError, "not quarter"),
        (("float32",) * 2, {"tf32": True, "emulate": True}, ValueError, "choose one"),
    ],
)
def test_what_is_refused(device, types, options, error, words):
    with pytest.raises(error, match=words):
        kl.matmul(*(device.asarray(np.ones((2, 2), each)) for each in types), **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [E4M3, "bfloat16"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_tensors_and_their_gradients(device, monkeypatch, dtype, is_compiled):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("KERNELLAB_DEVICE", device.id)
    place = "cuda" if device.language == "CUDA" and torch.cuda.is_available() else "cpu"
    wide = [torch.randint(-1, 2, s, device=place).float() for s in ((6, 32), (32, 5))]
    narrow = [each.to(getattr(torch, dtype)) for each in wide]

    def product(a, b):
        return kl.matmul(a, b, out_dtype=torch.float32)

    if is_compiled:
        torch.compiler.reset()
        product = torch.compile(product, fullgraph=True, backend="aot_eager")
    found = []
    for call, operands in ((product, narrow), (torch.matmul, wide)):
        result = call(*(each.requires_grad_() for each in operands))
        found.append([result, *torch.autograd.grad(result.sum(), operands)])
    assert [each.dtype for each in found[0]] == [torch.float32, *[narrow[0].dtype] * 2]
    assert all(torch.equal(ours.float(), right) for ours, right in zip(*found, strict=True))


def test_promoted_sums_always_have_their_registers():
    for sizes in itertools.product((1, 200, 9000), (64, 3000), (100, 20_000)):
        for choice in ranked(given := float8_problem(*sizes, batch=(2,)), HOPPER):
            defines = plan(choice, given, HOPPER).defines
            held = tensor_cores.sum_registers(given, choice.tile[1]) + 16 * defines["DEFERRED"]
            assert held <= (128 if defines["THREADS"] == 288 else 192) and choice.residents == 1
            assert choice.rung != "split_k" or defines["THREADS"] < 384
