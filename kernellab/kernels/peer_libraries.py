"""NumPy, CuPy and PyTorch as variants. One that cannot run here is listed as unavailable."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

from kernellab.devices.base import Device
from kernellab.devices.errors import Unavailable
from kernellab.measure.variant import MissingVariant, Variant

Call = Callable[..., Any]
_MOST_FOR_NUMPY_BESIDE_A_GPU = 2**23  # Elements. Beyond, it would take most of the run's time.


def unavailable(reason: str) -> Variant:
    def refuse(*args: Any) -> None:
        raise Unavailable(reason)

    return MissingVariant(refuse)


def numpy_peer(device: Device, call: Call, elements: int) -> Variant:
    if elements > _MOST_FOR_NUMPY_BESIDE_A_GPU and not device.info.is_cpu:
        limit = _MOST_FOR_NUMPY_BESIDE_A_GPU
        return unavailable(f"beside a GPU, not tried beyond {limit:,} elements")
    return Variant(call, host=True)


def cupy_peer(device: Device, make: Callable[[Any], Call]) -> Variant:
    """`make` gets the cupy module and returns the callable."""
    if not device.id.startswith("cuda"):
        return unavailable("CuPy needs a CUDA device")
    import cupy

    return Variant(make(cupy))


def torch_peer(device: Device, make: Callable[[Any], Call]) -> Variant:
    """`make` gets the torch module and returns the callable."""
    if importlib.util.find_spec("torch") is None:
        return unavailable("PyTorch is not installed (the peers extra)")
    import torch

    if device.info.is_cpu:
        from kernellab.arrays.torch_tensors import LIBRARY

        return Variant(make(torch), host=True, convert=LIBRARY.from_numpy)
    if not device.id.startswith("cuda"):
        return unavailable("PyTorch cannot use an OpenCL queue")
    if not torch.cuda.is_available():
        return unavailable("this PyTorch cannot use CUDA")
    return Variant(make(torch), convert=torch.from_dlpack)


def compiled_peer(
    device: Device, make: Callable[[Any], Call], options: dict[str, Any] | None = None
) -> Variant:
    """The same under torch.compile, specialised to the shapes of its first call."""

    def make_compiled(torch: Any) -> Call:
        torch.compiler.reset()  # After a few shapes it would fall back to eager without a word.
        compiled = torch.compile(make(torch), dynamic=False, fullgraph=True, options=options)

        has_compiled = False

        def call(*args: Any) -> Any:
            nonlocal has_compiled
            try:
                if has_compiled:
                    return compiled(*args)
                # The compiler's remarks are for PyTorch's developers, and name the machine's paths.
                with warnings.catch_warnings(action="ignore"):
                    result = compiled(*args)
                has_compiled = True
                return result
            except torch._dynamo.exc.TorchDynamoException as error:
                cause = str(error).strip().splitlines()[0]
                raise Unavailable(f"torch.compile failed: {cause}") from error

        return call

    return torch_peer(device, make_compiled)
