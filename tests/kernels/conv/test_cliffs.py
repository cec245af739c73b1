"""The mechanisms for layers that suit no tile: split sums, gathered windows, narrow tiles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.kernels.conv import plan, reference, tiled, unfolded, with_epilogue
from kernellab.kernels.conv.public import convolve
from kernellab.kernels.conv.run import bind, compiled, target_of
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.public import Fused
from tests.arrays import assert_same_bits, mirror
from tests.kernels.conv.layers import (
    PORTABLE,
    by_route,
    check,
    laid_out,
    layer,
    problem_of,
    random_layer,
)
from tests.kernels.conv.test_plans import HOPPER

SPLITTING = [*PORTABLE, "halo", "im2col"]


@pytest.fixture
def large_groups(device):
    if device.info.max_threads < 256:
        pytest.skip("these plans need larger work-groups")


def by_plan(route, wanted, rank=0):
    """As conv2d, with a plan that is `wanted`, for a device with many units. Else the default."""

    def choose(device, problem):
        target = target_of(device)._replace(compute_units=132)
        easiest = problem._replace(groups=1, is_bfloat=False)
        if route not in (*PORTABLE, *plan.routes(easiest, target)):
            pytest.skip(f"{route} is not for this device")
        is_possible = route in (*PORTABLE, *plan.routes(problem, target))
        plans = [*filter(wanted, plan.ranked(route, problem, target))] if is_possible else []
        used.extend(plans[:1])
        found = plans[rank % len(plans)] if plans else plan.default(problem, target)
        print(found)
        return found

    def bound(device, problem):
        return bind(device, problem, choose(device, problem))

    def call(*args, **options):
        return convolve(bound, *args, **options)

    call.choose = choose
    call.used = used = []
    return call


def is_split(found):
    return found.slices > 1


@pytest.mark.parametrize("route", SPLITTING)
@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32))
def test_any_split_sum_agrees_with_float64(device, route, seed):
    rng = np.random.default_rng(seed)
    types = ["e", "bfloat16", *"ff" * (route in PORTABLE)]
    args, options = random_layer(rng, str(rng.choice(types)))
    check(device, by_plan(route, is_split, int(rng.integers(1000))), args, **options)


@pytest.mark.small
@pytest.mark.parametrize("route", SPLITTING)
@pytest.mark.parametrize("layout", ["NCHW", "last"])
@pytest.mark.usefixtures("large_groups")
def test_a_split_sum_has_its_bias_once_and_the_same_bits_every_time(device, route, layout):
    args = layer((1, 70, 4, 4), (12, 70, 3, 3), "f" if route in PORTABLE else "e", layout)
    call = by_plan(route, is_split)
    check(device, call, args, padding=(1, 1))
    arrays = [mirror(device, arg) for arg in args]
    assert_same_bits(*(kl.to_numpy(call(*arrays, padding=1)) for _ in range(2)))
    assert call.used


@pytest.mark.parametrize(("side", "filters"), [(4, 12), (12, 200), (7, 72)])
def test_a_workspace_is_stored_by_tma_if_its_slices_are_whole_boxes(device, side, filters):
    def is_wanted(found):
        return bool(found.workspace) and found.defines["C_BY_TMA"] == (side % 4 == 0)

    args = layer((1, 256, side, side), (filters, 256, 3, 3), "e", "last")
    check(device, call := by_plan("im2col", is_wanted), args, padding=(1, 1))
    assert call.used


@pytest.mark.small
@pytest.mark.parametrize("layout", ["NCHW", "last"])
@pytest.mark.parametrize("filters", [5, 12])
@pytest.mark.usefixtures("large_groups")
def test_a_workspace_may_have_more_filters_than_the_layer(device, layout, filters):
    """As those of the tensor-core kernels do, whose pixels are whole chunks."""

    def choose(device, problem):
        target = target_of(device)._replace(compute_units=132)
        widened = problem._replace(y=problem.y.in_chunks(8))
        found = next(filter(is_split, tiled.plans(widened, target)))
        assert found.workspace.shape[1] > filters
        return bind(device, problem, found)

    args = layer((2, 70, 4, 4), (filters, 70, 3, 3), "e", layout)
    check(device, lambda *args: convolve(choose, *args), args)


@pytest.mark.parametrize("route", plan.ROUTES)
@pytest.mark.parametrize("layout", ["NCHW", "last"])
@pytest.mark.parametrize(("filters", "groups"), [(24, 1), (16, 16)])
def test_every_route_takes_bfloat16(device, route, layout, filters, groups):
    args = layer((2, 16, 6, 11), (filters, 16 // groups, 3, 3), "bfloat16", layout)
    args[0] *= args[0].dtype.type(2.0**40)  # Past float16's range.
    check(device, by_route(route), args, padding=(1, 1), groups=groups)


@pytest.mark.small
@pytest.mark.parametrize("layout", ["NCHW", "last", "reversed"])
@pytest.mark.parametrize(
    ("taps", "options"),
    [((4, 4), {"stride": (4, 4)}), ((3, 2), {"padding": (1, 2), "dilation": (1, 2)})],
)
@pytest.mark.usefixtures("large_groups")
def test_a_layer_is_a_pointwise_one_on_its_unfolded_windows(device, layout, taps, options):
    def choose(device, problem):
        found = next(tiled.plans(unfolded.as_pointwise(problem), target_of(device)))
        assert not any(found.copies)
        return bind(device, problem, found._replace(is_unfolded=True))

    args = layer((2, 3, 9, 12), (5, 3, *taps), "e", layout)
    check(device, lambda *args, **options: convolve(choose, *args, **options), args, **options)


@pytest.mark.small
@pytest.mark.parametrize("splits", [False, True])
@pytest.mark.parametrize("side", [7, 8])
@pytest.mark.usefixtures("large_groups")
def test_windows_far_apart_are_gathered_along_their_terms(device, splits, side):
    call = by_plan("gathered", lambda it: it.defines["SPREAD"] == 8 and is_split(it) == splits)
    check(device, call, layer((3, 3, 17, 16), (9, 3, side, side)), stride=(side, side))
    assert call.used


@pytest.mark.small
@pytest.mark.parametrize(("channels", "dtype"), [(2, "f"), (2, "e"), (4, "bfloat16")])
@pytest.mark.parametrize("rank", [0, 11])
def test_a_thread_takes_whole_small_groups(device, channels, dtype, rank):
    call = by_plan("direct", lambda found: found.defines["MIXED"] == channels, rank)
    args = layer((2, 24, 5, 6), (24, channels, 3, 3), dtype, "last")
    check(device, call, args, padding=(1, 1), groups=24 // channels)
    assert call.used


@pytest.mark.parametrize("filters", [1, 3, 8, 13])
@pytest.mark.parametrize("layout", ["NCHW", "last"])
def test_narrow_tiles_store_to_any_layout(device, filters, layout):
    call = by_plan("halo", lambda found: found.tile.filters < 32 and not is_split(found))
    check(device, call, layer((2, 40, 9, 21), (filters, 40, 3, 3), "e", layout), padding=(1, 1))
    assert call.used and not call.used[0].copies.y


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize(
    ("rows", "stages", "stride", "splits"),
    [(7, 1, 1, False), (2, 2, 1, False), (1, 1, 2, False), (1, 2, 2, True)],
)
def test_seven_rows_and_pairs_of_an_odd_number_of_images(
    device, images, rows, stages, stride, splits
):
    def is_wanted(found):
        setting = found.defines["IMAGES"], found.tile.rows, found.tile.stages, is_split(found)
        return setting == (images, rows, stages, splits)

    call, args = by_plan("halo", is_wanted), layer((5, 72, 14, 7), (40, 72, 3, 3), "e", "last")
    check(device, call, args, padding=(1, 1), stride=(stride, stride))
    assert call.used


@pytest.mark.parametrize("route", plan.ROUTES)
@pytest.mark.parametrize("layout", ["NCHW", "last"])
@pytest.mark.parametrize(("taps", "groups", "splits"), [(1, 1, 0), (3, 1, 1), (3, 40, 0)])
def test_an_epilogue_knows_each_outputs_place(
    device, monkeypatch, route, layout, taps, groups, splits
):
    dtype = "e" if route in ("halo", "im2col", "unfolded", "pointwise") else "f"
    shapes = (2, 40, 4, 12), (40, 40 // groups, taps, taps)
    args = [np.rint(each, out=each) for each in layer(*shapes, dtype, layout)]
    options = {"padding": (taps // 2,) * 2, "groups": groups}
    n, k, i, j = np.indices(shapes[0])
    places = laid_out((1000 * n + 3 * k + 100 * i + 7 * j).astype(dtype), "last")

    def block(x, w, bias, places):
        return 2 * kl.conv2d(x, w, bias, **options) + places

    choose = by_plan(route, lambda found: is_split(found) == splits).choose
    monkeypatch.setattr(with_epilogue, "known_best", choose)
    arrays = [mirror(device, arg) for arg in (*args, places)]
    with device.logged_launches() as launches:
        actual = kl.to_numpy(Fused(block, Policy(epilogues="always"), exact=False)(*arrays))
    np.testing.assert_array_equal(actual, 2 * reference.conv2d(*args, **options) + places)
    assert "fused" not in [kernel.name for kernel, _ in launches]


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize(
    ("x", "w", "stride"),
    [
        ((16, 3, 224, 224), (768, 3, 16, 16), 16),
        ((1, 1280, 8, 8), (1280, 1280, 3, 3), 1),
        ((1, 128, 512, 512), (3, 128, 3, 3), 1),
    ],
)
def test_awkward_layers_share_their_loads_and_fill_the_device(x, w, stride, is_half):
    found = plan.default(problem_of(x, w, is_half, stride), HOPPER)
    assert found.route != "direct" and found.groups > HOPPER.compute_units / 2


def test_a_kernel_that_would_spill_gets_more_registers(device):
    if device.language != "CUDA":
        pytest.skip("only CUDA's launch bounds limit the registers")
    plans = plan.ranked("tiled", problem_of((8, 64, 28, 28), (64, 64, 3, 3)), target_of(device))
    found = next(each for each in plans if each.tile.outputs == 64 and each.tile.threads == 256)
    crowded = found._replace(defines=found.defines | {"RESIDENTS": 4})  # 64 registers each.
    assert compiled(device, crowded).resources(256).local_bytes == 0
