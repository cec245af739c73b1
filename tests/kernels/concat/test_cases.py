from types import SimpleNamespace

import numpy as np
import pytest

import kernellab as kl
from kernellab.devices.ahead import compile_ahead
from kernellab.kernels.concat.cases import Pieces, rehearsals


@pytest.mark.parametrize(
    ("inputs", "axis"), [("(64, 3) + (64, 9)", 1), ("5 × (64, 1)", -1), ("(2, 8) + (7, 8)", 0)]
)
def test_rehearsals_leave_nothing_to_compile(device, monkeypatch, inputs, axis):
    case = SimpleNamespace(inputs=inputs, dtype="float16", axis=str(axis))
    monkeypatch.setattr(device, "_kernels", {})
    compile_ahead(device, rehearsals(device, case, 0))
    monkeypatch.setattr(device, "compile", lambda *_: pytest.fail("it was not compiled ahead"))
    pieces = Pieces(device, case, 0)
    joined, parts = kl.concat(*pieces.concat["args"]), kl.split(*pieces.split["args"])
    for found, expected in zip([joined, *parts], [pieces.joined, *pieces.arrays], strict=True):
        np.testing.assert_array_equal(kl.to_numpy(found), kl.to_numpy(expected))
