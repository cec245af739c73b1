import warnings

import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels import peer_libraries
from kernellab.kernels.peer_libraries import torch_peer


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pytorch_gets_tensors_of_any_of_our_types(device, dtype):
    peer = torch_peer(device, lambda torch: lambda x, out: torch.neg(x, out=out))
    x = device.asarray(np.arange(1, 9).astype(dtype))
    (row,) = kl.compare({"peer": peer}, (x,), reference=np.negative, budget=0).frame.itertuples()
    if row.status == "unavailable":
        pytest.skip(row.reason)
    assert row.status == "ok", row.reason


def test_the_compilers_warnings_stay_out_of_a_notebook(device, monkeypatch, recwarn):
    torch = pytest.importorskip("torch")

    def compile(function, **options):
        return lambda x: warnings.warn("from the compiler", stacklevel=1) or function(x)

    monkeypatch.setattr(torch, "compile", compile)
    monkeypatch.setattr(peer_libraries, "torch_peer", lambda device, make: make(torch))
    call = peer_libraries.compiled_peer(device, lambda torch: abs)
    recwarn.clear()
    assert call(-2) == 2 and not recwarn
