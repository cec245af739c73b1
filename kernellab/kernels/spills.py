"""A plan only guesses at a kernel's registers. The compiler knows."""

from kernellab.devices.base import Device, Kernel
from kernellab.devices.source import Source


def without_spills(
    device: Device, source: Source, name: str, defines: dict[str, int | str], has_stack: bool
) -> Kernel:
    """Compiled for RESIDENTS blocks on a multiprocessor, or for fewer if it would spill.

    With `has_stack` it calls long functions, so its local memory need not be a spill.
    """
    kernel = device.kept_kernel(source, name, defines)
    residents = int(defines.get("RESIDENTS", 1))
    if device.language != "CUDA" or has_stack or residents == 1:
        return kernel
    if not kernel.resources(int(defines["THREADS"])).local_bytes:
        return kernel
    return without_spills(device, source, name, defines | {"RESIDENTS": residents - 1}, has_stack)
