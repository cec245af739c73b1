import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.kernels.conv.plan import ROUTES
from tests.kernels.conv.layers import by_route, check, layer, random_layer

TENSOR_ROUTES = ("halo", "im2col")


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32))
def test_any_plan_of_any_layer_agrees_with_float64(device, route, seed):
    rng = np.random.default_rng(seed)
    args, options = random_layer(rng, "e" if route in TENSOR_ROUTES else rng.choice(["e", "f"]))
    check(device, by_route(route, int(rng.choice([0, rng.integers(1000)]))), args, **options)


@pytest.mark.small
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("x", "w", "layout", "options"),
    [
        ((2, 3, 5, 6), (5, 3, 3, 3), "NCHW", {"padding": (1, 1)}),
        ((1, 16, 4, 4), (8, 16, 1, 1), "NCHW", {}),
        ((1, 8, 7, 5), (8, 8, 2, 3), "last", {"stride": (2, 1), "dilation": (2, 1)}),
        ((1, 8, 5, 3), (8, 1, 3, 3), "last", {"padding": (1, 2), "groups": 8}),
    ],
)
def test_small_layers(device, route, x, w, layout, options):
    dtype = "e" if route in TENSOR_ROUTES or layout == "last" else "f"
    check(device, by_route(route), layer(x, w, dtype, layout), **options)


@pytest.mark.parametrize("route", TENSOR_ROUTES)
@pytest.mark.parametrize("rank", range(4))
def test_blocks_that_go_through_many_tiles(device, route, rank):
    args = layer((9, 72, 90, 75), (40, 72, 3, 3), "e", "last")
    check(device, by_route(route, rank), args, padding=(1, 1))
