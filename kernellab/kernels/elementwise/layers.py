"""The fusion experiment's layers: a product or a convolution, and the work that follows it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kernellab.devices.base import Device
from kernellab.kernels.conv import reference as conv_reference
from kernellab.kernels.conv.problem import CHANNELS_LAST
from kernellab.kernels.conv.public import conv2d
from kernellab.kernels.elementwise.functions import gelu, relu, silu
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.public import Fused
from kernellab.kernels.gemm.peers import peak_gflops
from kernellab.kernels.peer_libraries import compiled_peer, torch_peer, unavailable
from kernellab.kernels.random_bits import random_floats
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.variant import MissingVariant, Variant

Call = Callable[..., Any]
POLICIES = {
    "kl.fuse": Policy(),
    "an epilogue": Policy(epilogues="always"),
    "a pass": Policy(epilogues="never"),
}
_FINEST_ROUNDING = 2**-16  # In float32 the error of the sums is what counts.


class Layer(NamedTuple):
    ours: Call
    torch: Callable[[Any], Call]
    """Gets the torch module, as does each of `vendors`."""
    vendors: dict[str, Callable[[Any], Call]]
    """NVIDIA's libraries' own epilogues, as PyTorch calls them."""
    numpy: Call | None = None
    """Where `ours` takes no float64."""


def _with_gelu(approximate: str) -> Layer:
    def by_torch(torch: Any) -> Call:
        activation = torch.nn.functional.gelu
        return lambda x, w, bias: activation(torch.addmm(bias, x, w), approximate=approximate)

    def by_cublas_lt(torch: Any) -> Call:  # It has only the tanh form.
        return lambda x, w, bias: torch._addmm_activation(bias, x, w, use_gelu=True)

    return Layer(
        lambda x, w, bias: gelu(x @ w + bias, approximate), by_torch, {"cuBLASLt": by_cublas_lt}
    )


def _by_cudnn(torch: Any) -> Call:
    return lambda x, w, bias: torch.cudnn_convolution_relu(x, w, bias, (1, 1), (1, 1), (1, 1), 1)


LAYERS = {
    "gelu(x@w+bias)": _with_gelu("none"),
    "tanh_gelu(x@w+bias)": _with_gelu("tanh"),
    "silu(x@w)*(x@v)": Layer(
        lambda x, w, v: silu(x @ w) * (x @ v),
        lambda torch: lambda x, w, v: torch.nn.functional.silu(x @ w) * (x @ v),
        {},
    ),
    "relu(conv2d(x,w,bias))": Layer(
        lambda x, w, bias: relu(conv2d(x, w, bias, padding=1)),
        lambda torch: lambda x, w, bias: torch.nn.functional.conv2d(x, w, bias, padding=1).relu_(),
        {"cuDNN": _by_cudnn},
        lambda x, w, bias: np.maximum(conv_reference.conv2d(x, w, bias, padding=(1, 1)), 0),
    ),
}


def variants_of(case: Any) -> dict[str, Fused]:
    function = LAYERS[case.function].ours
    return {name: Fused(function, policy, exact=False) for name, policy in POLICIES.items()}


def random_operands(device: Device, case: Any, seed: int) -> list[Any]:
    """Weights are scaled as a network's are, so that sums are near 1. Images are channels-last."""
    rng, operands = np.random.default_rng(seed), list[Any]()
    for shape in shapes_of(case.inputs, seed):
        values = random_floats(shape, case.dtype, rng)
        if operands and len(shape) > 1:
            terms = math.prod(shape[1:]) if len(shape) == 4 else shape[0]
            values = (values.astype(np.float32) / math.sqrt(terms)).astype(case.dtype)
        operands.append(device.asarray(_laid_out(values)))
    return operands


def meeting(device: Device, case: Any, args: list[Any], *, compiled: bool) -> dict[str, Any]:
    """The arguments of `kl.compare`. Every variant allocates its result."""
    layer, (x, *others) = LAYERS[case.function], args
    ours = {name: _allocating(fused) for name, fused in variants_of(case).items()}
    rows = math.prod(x.shape) // x.shape[1]
    # A peer rounds the product and each step after it.
    rounding = max(float(ml_dtypes.finfo(case.dtype).eps), _FINEST_ROUNDING)
    return {
        "variants": ours | _peers(device, layer, case.dtype, compiled=compiled),
        "args": args,
        "reference": _reference(device, layer),
        "out_dtype": case.dtype,
        "rtol": 3 * rounding,
        "atol": 2 * rounding,
        "flops": 2 * rows * sum(math.prod(w.shape) for w in others if len(w.shape) > 1),
        "peak_gflops": None if case.dtype == "float32" else peak_gflops(device, case.dtype),
        "call_every": 3,
    }


def _allocating(fused: Fused) -> Call:
    return lambda *args: fused(*args)


def _laid_out(values: Any) -> Any:
    if values.ndim < 4:
        return values
    return values.transpose(CHANNELS_LAST).copy().transpose(np.argsort(CHANNELS_LAST))


def _peers(device: Device, layer: Layer, dtype: str, *, compiled: bool) -> dict[str, Variant]:
    found = {"PyTorch": torch_peer(device, layer.torch)}
    if compiled:
        found["torch.compile"] = compiled_peer(device, layer.torch)
    for name, make in layer.vendors.items():
        if device.info.is_cpu:
            found[name] = unavailable(f"{name} needs a CUDA device")
        elif name == "cuBLASLt" and dtype == "float32":
            found[name] = unavailable("its GELU is the tanh form, which float32 can tell apart")
        else:
            found[name] = torch_peer(device, make)
    return {name: _with_cudnns_search(variant) for name, variant in found.items()}


def _with_cudnns_search(variant: Variant) -> Variant:
    """And with TF32 off. torch.compile cannot trace the switch, so it goes around the call."""
    if isinstance(variant, MissingVariant):
        return variant
    import torch

    def call(*args: Any) -> Any:
        if args[0].ndim < 4:
            return variant.call(*args)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return variant.call(*args)

    return dataclasses.replace(variant, call=call)


def _reference(device: Device, layer: Layer) -> Variant:
    """Computed in float64 and kept in float32: by PyTorch if it can use the GPU, else by NumPy."""

    def on_the_gpu(torch: Any) -> Call:
        import cupy  # The check leaves CuPy's arrays on the device.

        def answer(*args: Any) -> Any:
            y = layer.torch(torch)(*(each.double() for each in args)).float()
            if y.ndim == 4:  # In float64 PyTorch does not keep the layout.
                y = y.contiguous(memory_format=torch.channels_last)
            return cupy.from_dlpack(y)

        return answer

    def on_the_host(*args: Any) -> Any:
        y = (layer.numpy or layer.ours)(*(each.astype(np.float64) for each in args))
        return _laid_out(y.astype(np.float32))

    if not device.info.is_cpu:
        by_torch = torch_peer(device, on_the_gpu)
        if not isinstance(by_torch, MissingVariant):
            return by_torch
    return Variant(on_the_host, host=True)
