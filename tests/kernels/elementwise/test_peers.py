import pytest

import kernellab as kl
from kernellab.kernels.elementwise.cases import FUNCTIONS, random_inputs
from kernellab.kernels.elementwise.peers import peers
from kernellab.measure.variant import takes_out


@pytest.mark.parametrize(
    ("function", "count"), [("relu(a)", 1), ("a+b", 2), ("a*b+c", 3), ("relu(a*b+c)", 3)]
)
def test_pytorch_writes_into_out_as_kl_fuse_does(device, function, count):
    args = random_inputs(device, f"{count} * (3, 5)", "float32", 0)
    torch = peers(device, function, args, compiled=False)["PyTorch"]
    result = kl.compare({"it": torch}, args, reference=FUNCTIONS[function], budget=0, cache="warm")
    if (row := result.row("it")).status == "unavailable":
        pytest.skip(row.reason)
    assert row.status == "ok" and takes_out(torch.call, count)
