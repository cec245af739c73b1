import numpy as np
import pytest

import kernellab as kl
from kernellab.kernels.peer_libraries import torch_peer


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pytorch_gets_tensors_of_any_of_our_types(device, dtype):
    peer = torch_peer(device, lambda torch: lambda x, out: torch.neg(x, out=out))
    x = device.asarray(np.arange(1, 9).astype(dtype))
    (row,) = kl.compare({"peer": peer}, (x,), reference=np.negative, budget=0).frame.itertuples()
    if row.status == "unavailable":
        pytest.skip(row.reason)
    assert row.status == "ok", row.reason
