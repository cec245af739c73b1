"""Split-K, and each choice of tile, forced on each device that has its instructions."""

import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels.gemm import portable, tensor_cores
from kernellab.kernels.gemm.choose import sm80, sm90
from kernellab.kernels.gemm.plan import OURS, plan, worth_timing
from kernellab.kernels.gemm.problem import TENSOR_TYPES, Choice
from kernellab.kernels.gemm.public import MATMUL
from tests.arrays import assert_same_bits, mirror
from tests.kernels.gemm.matrices import check_product, laid_out, usable, values
from tests.kernels.gemm.problems import HOPPER, ITEMSIZES, problem

IN_WORKSPACE = [
    *((Choice("double_buffered", (64, 64), 5), dtype) for dtype in ITEMSIZES),
    *((Choice("row_panels", (96, 16), 2), dtype) for dtype in ITEMSIZES),
    *((Choice("mma_sync", (128, 128), 3), dtype) for dtype in TENSOR_TYPES),
    *((Choice("persistent", (128, 128), 3), dtype) for dtype in TENSOR_TYPES),
    *((Choice("clusters", (64, 64), 3), dtype) for dtype in TENSOR_TYPES),
]
IN_CLUSTERS = [(Choice("split_k", (128, 192), 3), dtype) for dtype in TENSOR_TYPES]
HALF_CHOICES = [choice for choice, dtype in IN_WORKSPACE + IN_CLUSTERS if dtype == "float16"]


def forced(device, choice, dtype):
    usable(device, choice.rung, dtype)
    return lambda a, b, out=None: MATMUL.call(
        (a, b), () if out is None else (out,), (choice, False)
    )


@pytest.mark.parametrize(("choice", "dtype"), IN_WORKSPACE + IN_CLUSTERS, ids=str)
@pytest.mark.parametrize(
    ("shapes", "layout"),
    [
        (((136, 1072), (1072, 208)), "C"),
        (((2, 1, 19, 1001), (3, 1001, 35)), "shifted"),
        (((2, 1, 144, 1072), (3, 1072, 40)), "C"),
        (((48, 1072), (1072, 208)), "F"),
    ],
    ids=["aligned", "odd batch", "batch of whole boxes", "whole boxes in part of a tile"],
)
def test_slices_add_up(device, choice, dtype, shapes, layout):
    variant = forced(device, choice, dtype)
    with device.logged_launches() as launches:
        check_product(device, variant, *(values(shape, dtype) for shape in shapes), layout)
    expected = [choice.rung] + ["add_slices"] * (choice.rung != "split_k")
    assert [kernel.name for kernel, _ in launches][-len(expected) :] == expected


@pytest.mark.small
@pytest.mark.parametrize("choice", HALF_CHOICES, ids=str)
def test_partial_sums_are_not_rounded_to_the_results_type(device, choice):
    """Each slice's sum is beyond float16's range, and the last ones cancel the first."""
    a, b = np.full((3, 384), 256, np.float16), np.full((384, 8), 256, np.float16)
    b[192:] = -256
    a[:, 0], a[:, -1], b[0] = 2, 0, 2
    result = forced(device, choice, "float16")(device.asarray(a), device.asarray(b))
    assert (kl.to_numpy(result) == 4).all()


@pytest.mark.parametrize(("choice", "dtype"), IN_WORKSPACE + IN_CLUSTERS, ids=str)
def test_the_bits_are_the_same_every_time(device, choice, dtype):
    variant = forced(device, choice, dtype)
    a, b = (device.asarray(values(shape, dtype)) for shape in ((136, 1072), (1072, 208)))
    first, *others = [variant(a, b) for _ in range(6)]
    for other in others:
        assert_same_bits(kl.to_numpy(other), kl.to_numpy(first))


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if not (device.language == "CUDA" and torch.cuda.is_available()):
        pytest.skip("for CUDA")
    return torch


def whole_numbers(torch):
    """Their sums are exact in any order."""
    return [torch.randint(-1, 2, shape, device="cuda").half() for shape in ((72, 2048), (2048, 80))]


@pytest.mark.parametrize("choice", HALF_CHOICES, ids=str)
def test_a_split_product_is_replayed_from_a_graph(device, torch, choice):
    variant, (a, b) = forced(device, choice, "float16"), whole_numbers(torch)
    variant(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = variant(a, b)
    for _ in range(3):
        a.copy_(whole_numbers(torch)[0])
        graph.replay()
        assert torch.equal(result.double(), a.double() @ b.double())


@pytest.mark.parametrize("choice", HALF_CHOICES, ids=str)
def test_two_streams_do_not_share_a_workspace(device, torch, choice):
    variant = forced(device, choice, "float16")
    work = [(torch.cuda.Stream(), whole_numbers(torch), []) for _ in range(2)]
    variant(*work[0][1])
    torch.cuda.synchronize()
    for turn in range(20):
        for stream, operands, results in work:
            with torch.cuda.stream(stream):
                if not turn:  # So that both queues are full when they start.
                    torch.cuda._sleep(20_000_000)
                results.append(variant(*operands))
    torch.cuda.synchronize()
    for _, (a, b), results in work:
        assert all(torch.equal(each.double(), a.double() @ b.double()) for each in results)


@pytest.mark.parametrize(
    ("tile", "slices"), [*zip(tensor_cores.TILES, (8, 4, 2, 3, 2, 4, 8), strict=True)], ids=str
)
@pytest.mark.parametrize(("m", "n", "orders"), [(5, 520, "CF"), (152, 24, "FF")])
def test_every_tile_in_a_cluster(device, tile, slices, m, n, orders):
    variant = forced(device, Choice("split_k", tile, slices), "bfloat16")
    a, b = values((m, 3000), "bfloat16"), values((3000, n), "bfloat16")
    check_product(device, variant, np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]))


@pytest.mark.parametrize("tile", tensor_cores.TILES, ids=str)
@pytest.mark.parametrize("slices", [1, 37])
def test_every_tile_in_pairs(device, tile, slices):
    """With a thin B, and with a last pair whose second block lies outside C."""
    variant = forced(device, Choice("clusters", tile, slices), "bfloat16")
    for m, n, orders in ((80, 8, "CF"), (304, 264, "FC"), (263, 40, "CF")):
        a, b = values((m, 2360), "bfloat16"), values((2360, n), "bfloat16")
        check_product(device, variant, *map(np.asarray, (a, b), (None, None), orders))


@pytest.mark.parametrize(("tile", "residents"), sm90.RESIDENTS.items(), ids=str)
def test_blocks_that_share_a_multiprocessor(device, tile, residents):
    variant = forced(device, Choice("persistent", tile, 1, residents), "float16")
    check_product(device, variant, *(values((500, *s), "float16") for s in ((72, 80), (80, 264))))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [("float16", 136, 328, 80), ("int8", 136, 456, 48), ("bfloat16", 256, 488, 64)],
)
def test_every_tile_for_a_batch_of_short_sums(device, dtype, m, n, k):
    choices = worth_timing(problem(m, n, k, dtype, "CF", (70,)), HOPPER)
    assert len(choices) == 5 and (choices[0].rung == "clusters") == (m == 256)
    a, b = values((70, m, k), dtype), values((70, k, n), dtype)
    for choice in choices:
        check_product(device, forced(device, choice, dtype), a, laid_out(b, "F"))


@pytest.mark.parametrize("tile", [sm80.TILE, sm80.WIDE_TILE], ids=str)
@pytest.mark.parametrize("dtype", TENSOR_TYPES)
@pytest.mark.parametrize(
    ("m", "n", "k", "layout"), [(140, 520, 720, "C"), (131, 262, 203, "F"), (9, 261, 7, "padded")]
)
def test_every_tile_of_mma_sync(device, tile, dtype, m, n, k, layout):
    variant = forced(device, Choice("mma_sync", tile), dtype)
    check_product(device, variant, values((m, k), dtype), laid_out(values((k, n), dtype), layout))


@pytest.mark.parametrize("tile", portable.THREAD_TILES, ids=str)
@pytest.mark.parametrize(
    ("m", "n", "k", "orders"),
    [(140, 136, 96, "CC"), (140, 136, 100, "FF"), (131, 141, 67, "CF"), (131, 141, 67, "FC")],
)
def test_every_tile_without_tensor_cores(device, tile, m, n, k, orders):
    variant = forced(device, Choice("double_buffered", tile, 2), "float32")
    a, b = np.asarray(values((m, k), "float32"), order=orders[0]), values((k, n), "float32")
    with device.logged_launches() as launches:
        check_product(device, variant, a, np.asarray(b, order=orders[1]))
    assert [kernel.name for kernel, _ in launches] == ["double_buffered", "add_slices"]


@pytest.mark.parametrize("tile", tensor_cores.trimmed(tensor_cores.TILES), ids=str)
def test_every_trimmed_tile(device, tile):
    """With several waves, with rows that TMA cannot store, and with a B that it cannot take."""
    for dtype, m, n, order in (
        ("bfloat16", 2100, 2408, "F"),
        ("int8", 130, 523, "F"),
        ("float16", 70, 301, "F"),
        ("float16", 70, 304, "C"),
    ):
        variant = forced(device, Choice("persistent", tile), dtype)
        a, b = values((m, 400), dtype), values((400, n), dtype)
        check_product(device, variant, a, np.asarray(b, order=order))


@pytest.mark.small
def test_a_trimmed_tile_stays_inside_its_arrays(device):
    variant = forced(device, Choice("persistent", (128, 80)), "float16")
    b = np.asfortranarray(values((72, 168), "float16"))
    check_product(device, variant, values((130, 72), "float16"), b)


def in_float32(choice, a, b):
    return kl.to_numpy(MATMUL.call((a, b), (), (choice, False, False, "float32")))


def small_integers(*shape):
    return np.random.default_rng([*shape]).integers(-2, 3, shape).astype("f")


def test_a_trimmed_tile_of_8_bit_floats_in_a_batch_with_waves(device):
    usable(device, "persistent", "float16")
    a, b = small_integers(24, 300, 272), small_integers(24, 392, 272)
    left, right = (each.astype("float8_e4m3fn") for each in (a, b))
    operands = mirror(device, left), mirror(device, right.swapaxes(1, 2))
    actual = in_float32(Choice("persistent", (128, 176)), *operands)
    np.testing.assert_array_equal(actual, a @ b.swapaxes(1, 2))


@pytest.mark.parametrize(
    "choice", [Choice("persistent", (128, 144)), Choice("split_k", (128, 128), 4)], ids=str
)
def test_a_last_tile_that_moves_inward_keeps_the_bits(device, choice):
    usable(device, choice.rung, "float16")
    a, b = (mirror(device, values(shape, "float16").T) for shape in ((1024, 256), (256, 1024)))
    expected = in_float32(choice, a, b)[:136, :156]
    for _ in range(10):
        assert_same_bits(in_float32(choice, a[:136], b[:, :156]), expected)


def test_mma_sync_masks_a_last_chunk_that_was_not_repacked(device):
    """These pitches are those of a repacked copy, so none is made."""
    variant = forced(device, Choice("mma_sync", (128, 256), 2), "float16")
    rooms = [np.full((rows, 208), np.nan, "e") for rows in (131, 262)]
    for room in rooms:
        room[:, :203] = small_integers(len(room), 203)
    a, b = rooms[0][:, :203], rooms[1][:, :203].T
    actual = variant(mirror(device, a), mirror(device, b))
    np.testing.assert_array_equal(kl.to_numpy(actual), a.astype("f") @ b.astype("f"))


@pytest.mark.parametrize(("k", "route"), [(2048, "persistent"), (2056, "clusters")])
def test_pairs_share_lines_that_straddle_sectors(k, route):
    assert plan(OURS, problem(1280, 1536, k, "float16", "CF"), HOPPER).route == route


@pytest.mark.parametrize(("m", "by_tma"), [(144, True), (136, False)])
def test_no_box_is_stored_across_two_slices(m, by_tma):
    planned = plan(Choice("persistent", (128, 128), 3), problem(m, 208, 1072, "float16"), HOPPER)
    assert planned.defines["C_BY_TMA"] == by_tma


def test_a_tile_is_trimmed_to_fill_a_wave():
    given = problem(640, 4160, 4096, "bfloat16", "CF")
    planned = plan(OURS, given, HOPPER)
    assert planned.defines["TILE_N"] % 64 and 0.9 < planned.groups / HOPPER.compute_units <= 1
