"""What a search tries compiles for CUDA too."""

from types import SimpleNamespace

import numpy as np
import pytest

from kernellab.devices import nvrtc, source
from kernellab.devices.view import View, dense_strides
from kernellab.kernels.concat import choice
from kernellab.kernels.elementwise import generate
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.elementwise.trace import trace
from tests.devices.cards import info_of

pytestmark = pytest.mark.nvrtc
ARCHITECTURES = ["sm_75", "sm_90a"]


@pytest.fixture(params=ARCHITECTURES)
def card(request, monkeypatch):
    monkeypatch.delenv("KERNELLAB_CUDA_ARCH", raising=False)
    return SimpleNamespace(info=info_of(request.param), language="CUDA", name=request.param)


def dense(shape, dtype, order=None):
    return View(
        None, 0, shape, dense_strides(shape, np.dtype(dtype).itemsize, order), np.dtype(dtype)
    )


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [(softmax, (4096, 1001)), (softmax, (64, 131072)), (lambda x: x.sum(0), (16384, 1024))],
)
def test_every_schedule(card, function, shape):
    x = dense(shape, "e")
    program = Program(card, trace(function, [(shape, x.dtype)], False), Policy(), None)
    (step,), (views,) = program.steps, program.dry_run([x]).views
    texts = {step.described_as(views, style)[1] for style in step.styles(views).values()}
    assert len(texts) > 2
    for text in texts:
        assert nvrtc.compile_cubin(generate.source_of(text, False), card.name).code


@pytest.mark.parametrize(
    ("widths", "dtype", "order"), [((3, 17), "e", None), ((64, 64), "u1", (1, 0))]
)
def test_every_way_to_concat(card, widths, dtype, order):
    pieces = [dense((1 << 20, width), dtype, order) for width in widths]
    settings = choice._Settings(card, pieces, dense((1 << 20, sum(widths)), dtype), 1, False)
    launches = [each for it in settings.candidates().values() for each in settings._launches(it)]
    assert len(launches) > 4
    for launch in launches:
        text = source.load(choice.FOLDER / launch.file).with_defines(launch.defines)
        assert nvrtc.compile_cubin(text, card.name).code
