"""The `%%kernel` cell magic."""

from pathlib import Path
from typing import Any

import pandas as pd

from kernellab.devices import discovery
from kernellab.devices.errors import CompileError, Unavailable
from kernellab.devices.source import from_text
from kernellab.experiment.display import Shown, shown_table
from kernellab.measure.own_kernel import Kernel
from kernellab.measure.own_source import require_language

_THREADS = 256


def register(shell: Any) -> None:
    from IPython.core.error import UsageError  # It shows as its message, with no traceback.

    def kernel(line: str, cell: str) -> Shown:
        """%%kernel [DEVICE] [MACRO=VALUE ...]: compile the cell, and name its kernels."""
        try:
            kernels, table = _compiled(line.split(), cell)
        except (CompileError, Unavailable, ValueError) as error:
            raise UsageError(str(error)) from None
        shell.push(kernels)
        return shown_table(table)

    shell.register_magic_function(kernel, "cell")


def _compiled(words: list[str], cell: str) -> tuple[dict[str, Kernel], pd.DataFrame]:
    device = discovery.device(next((word for word in words if "=" not in word), None))
    defines = dict(word.split("=", 1) for word in words if "=" in word)
    text = f"\n{cell}"  # So that an error's line is the cell's, which counts the magic.
    source = from_text(Path("kernel"), text).with_defines(defines)
    require_language(source, device)
    names = device.kernel_names(source)
    kernels = {name.split("::")[-1]: Kernel(text, name, defines=defines) for name in names}
    if not kernels:
        raise ValueError(
            "the cell has no __global__, __kernel or KERNEL function. "
            "For a template, use kl.Kernel(text, 'name<arguments>')"
        )
    lines = []
    for name, kernel in kernels.items():
        costs = kernel.on(device, **defines).resources(min(_THREADS, device.info.max_threads))
        known = {key.replace("_", " "): v for key, v in costs._asdict().items() if v is not None}
        lines.append({"kernel": name, "device": device.name} | known)
    return kernels, pd.DataFrame(lines)
