"""Re-run kernel optimisation claims on your own device, and use the kernels that win."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = [
    "Experiment",
    "Kernel",
    "Unavailable",
    "Variant",
    "compare",
    "concat",
    "conv2d",
    "device",
    "erf",
    "fma",
    "fuse",
    "gelu",
    "matmul",
    "relu",
    "rsqrt",
    "sigmoid",
    "silu",
    "split",
    "stack",
    "to_numpy",
    "tune",
    "tuning",
    "unstack",
]

# Loaded on first use, so that importing kernellab costs nothing and needs no runtime.
_HOMES = {
    "Experiment": "experiment.handle",
    "Kernel": "measure.own_kernel",
    "Unavailable": "devices.errors",
    "Variant": "measure.variant",
    "compare": "measure.compare",
    "concat": "kernels.concat.public",
    "conv2d": "kernels.conv.public",
    "device": "devices.discovery",
    "erf": "kernels.elementwise.functions",
    "fma": "kernels.elementwise.functions",
    "fuse": "kernels.elementwise.public",
    "gelu": "kernels.elementwise.functions",
    "matmul": "kernels.gemm.public",
    "relu": "kernels.elementwise.functions",
    "rsqrt": "kernels.elementwise.functions",
    "sigmoid": "kernels.elementwise.functions",
    "silu": "kernels.elementwise.functions",
    "split": "kernels.concat.public",
    "stack": "kernels.concat.public",
    "to_numpy": "arrays.kinds",
    "tune": "measure.tune",
    "tuning": "measure.tuning",
    "unstack": "kernels.concat.public",
}

if TYPE_CHECKING:
    from kernellab.arrays.kinds import to_numpy
    from kernellab.devices.discovery import device
    from kernellab.devices.errors import Unavailable
    from kernellab.experiment.handle import Experiment
    from kernellab.kernels.concat.public import concat, split, stack, unstack
    from kernellab.kernels.conv.public import conv2d
    from kernellab.kernels.elementwise.functions import erf, fma, gelu, relu, rsqrt, sigmoid, silu
    from kernellab.kernels.elementwise.public import fuse
    from kernellab.kernels.gemm.public import matmul
    from kernellab.measure.compare import compare
    from kernellab.measure.own_kernel import Kernel
    from kernellab.measure.tune import tune
    from kernellab.measure.tuning import tuning
    from kernellab.measure.variant import Variant


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernellab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"kernellab.{_HOMES[name]}"), name)
    return globals()[name]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext kernellab` adds the cell magic `%%kernel`."""
    import_module("kernellab.experiment.magic").register(shell)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
