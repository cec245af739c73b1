"""What each kernel takes for granted of its plan. No device is needed."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.kernels.conv import plan, tensor_cores
from kernellab.kernels.conv.problem import CHANNELS_LAST, Problem, Target, Tensor
from tests.kernels.conv.layers import problem_of

HOPPER = Target(132, False, 227 << 10, 1024, frozenset({"mma.sync", "wgmma"}))
TARGETS = [HOPPER, Target(84, False, 99 << 10, 1024, frozenset({"mma.sync"})), Target(2, True)]
TURING = Target(40, False, 64 << 10, 1024, frozenset({"mma.sync.m16n8k8"}))
TARGETS += [TURING, Target(2, True, instructions=frozenset({"avx512"}))]


def odd_problem(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def tensor(shape, *steps):
        scales = [pick(1, 1, 1, 1, 1, 1, 1, -1, *steps) for _ in shape]
        dense = Tensor.dense(shape, pick(None, CHANNELS_LAST, CHANNELS_LAST))
        strides = tuple(stride * scale for stride, scale in zip(dense.strides, scales, strict=True))
        return Tensor.of(shape, strides, pick(0, 0, 0, 1))

    def axis():
        taps, stride = pick(1, 1, 2, 3, 3, 7, 17), pick(1, 1, 1, 2, 8, 9, 2**28, 2**30)
        padding, dilation = pick(0, 0, 1, 3, 128, 129), pick(1, 1, 1, 2, 128)
        padding = pick(padding, 2**28) if stride > 9 else padding
        window = (taps - 1) * dilation + 1
        side = max(window - 2 * padding, 1) + pick(0, 1, 15, 55, 300)
        return side, taps, (side + 2 * padding - window) // stride + 1, stride, padding, dilation

    sides, taps, outputs, *pairs = zip(axis(), axis(), strict=True)
    images, groups = pick(1, 2, 300), pick(1, 1, 1, 8)
    channels, filters = pick(1, 3, 5, 8, 48, 70), pick(1, 5, 8, 40, 300)
    x = tensor((images, channels * groups, *sides), 0)
    w = tensor((filters * groups, channels, *taps), 0)
    y = tensor((images, filters * groups, *outputs))
    return Problem(x, w, y, pick(True, True, False), True, *pairs, groups)


def assert_sound(found, given, target):
    problem, defines = found.problem, found.defines
    assert 0 < found.groups < 2**31 and defines["THREADS"] <= target.max_threads
    assert found.shared_bytes <= target.shared_bytes
    if found.copies.x:
        assert math.prod(found.copies.x.shape) <= 64 * math.prod(given.x.shape) * given.w.shape[3]
    if found.slices > 1 and found.route != "im2col":
        length = defines["SLICE_LENGTH"]
        whole = problem.channels * (problem.taps if found.route == "gathered" else 1)
        assert (found.slices - 1) * length < whole <= found.slices * length
        assert found.groups % found.slices == 0 and length % defines.get("CHANNELS", 1) == 0
    if found.route in ("tiled", "gathered"):
        assert problem.w.strides[1:] == Tensor.dense(problem.w.shape).strides[1:]
    if found.route == "wide_vectors":
        assert defines["BLOCKS"] % defines["HELD_BLOCKS"] == 0
        assert defines["HELD_BLOCKS"] == 1 or "avx512" in target.instructions
    if found.route == "direct":
        assert max(problem.patch(*found.tile[:2])) <= 2**30
    if found.route in ("halo", "im2col"):
        for tensor in problem[: 2 if defines.get("FILTERS", 32) < 32 else 3]:
            assert (tensor.strides[1], tensor.misalignment) == (1, 0) and min(tensor.strides) >= 0
            assert not any(tensor.strides[axis] % 8 for axis in (0, 2, 3))
    if found.route == "im2col":
        first, last, stride, _ = tensor_cores.windows(problem)
        assert all(-128 <= corner < 128 for corner in (*first, *last)) and max(stride) <= 8
        assert max(problem.patch(1, 1)) - 1 < 256 and defines["STAGES"] > 1
        assert problem.y.are_merged(0, 2, 3) and problem.w.are_merged(2, 3)


def assert_all_sound(problem, target):
    for found in plan.candidates(problem, target).values():
        assert_sound(found, problem, target)


@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32), target=st.sampled_from(TARGETS))
def test_any_layer_has_plans_and_they_are_sound(seed, target):
    assert_all_sound(odd_problem(np.random.default_rng(seed)), target)


@pytest.mark.parametrize(
    ("channels", "outputs", "options"),
    [
        (64, 9, {"padding": (128, 128), "dilation": (128, 128)}),
        (3, 3, {"padding": (0, 2**28), "stride": (3, 2**28)}),
        (1, 1, {"padding": (0, 0), "stride": (2**30, 2**30)}),
    ],
)
def test_layers_at_the_kernels_limits(channels, outputs, options):
    problem = problem_of((1, channels, 9, 9), (64, channels, 3, 3), is_half=True)
    y = Tensor.dense((1, 64, outputs, outputs), CHANNELS_LAST)
    assert_all_sound(problem._replace(y=y, **options), HOPPER)


def test_turing_has_tensor_cores_for_float16_only():
    layer = problem_of((8, 128, 30, 30), (128, 128, 3, 3), is_half=True)
    found = plan.default(layer, TURING)
    assert (found.route, found.defines["STAGES"], found.defines["STAGED"]) == ("halo", 1, True)
    assert "halo" not in plan.routes(layer._replace(is_bfloat=True), TURING)


@pytest.mark.parametrize(("images", "width", "paired"), [(64, 8, 2), (1, 8, 1), (64, 16, 1)])
def test_only_narrow_images_share_a_tile(images, width, paired):
    layer = problem_of((images, 256, 8, width), (256, 256, 3, 3), is_half=True)
    assert plan.default(layer, TURING).defines["IMAGES"] == paired


def test_an_image_never_has_more_threads_than_32_bits_count():
    def depthwise(side):
        return problem_of((1, 64, side, side), (64, 1, 3, 3), groups=64)

    assert plan.plainest(depthwise(2**13), HOPPER).groups * 128 < 2**32
    with pytest.raises(ValueError, match="too many outputs for one image"):
        plan.plainest(depthwise(2**16), HOPPER)
