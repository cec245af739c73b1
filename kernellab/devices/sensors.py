"""Clocks, throttle state and other processes' use of a device, where those can be read."""

import functools
import time
from typing import Any

# The bits of nvmlDeviceGetCurrentClocksThrottleReasons that slow a busy GPU.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


@functools.cache
def _library() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # No NVIDIA driver: there is nothing to read.
        return None
    return pynvml


def driver_version() -> str | None:
    nvml = _library()
    return str(nvml.nvmlSystemGetDriverVersion()) if nvml else None


@functools.cache
def _handle(pci_address: str) -> Any:
    return _library().nvmlDeviceGetHandleByPciBusId(pci_address)


def read_clocks(pci_address: str | None) -> dict[str, Any]:
    """`core_mhz`, `memory_mhz` and `throttle`, or nothing if the device does not tell."""
    nvml = _library() if pci_address else None
    if not nvml:
        return {}
    try:
        handle = _handle(pci_address)
        reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        return {
            "core_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "memory_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM),
            "throttle": ", ".join(name for bit, name in _THROTTLES.items() if reasons & bit),
        }
    except nvml.NVMLError:
        return {}


def processes_on(pci_address: str | None) -> int:
    """How many are using the GPU, this one included. Zero if the device does not tell."""
    nvml = _library() if pci_address else None
    if not nvml:
        return 0
    try:
        return len(nvml.nvmlDeviceGetComputeRunningProcesses(_handle(pci_address)))
    except nvml.NVMLError:
        return 0


def others_cpu_seconds() -> float:
    """Other processes' time on the cores that this one may use. Only differences mean anything."""
    import psutil

    cores = dict(enumerate(psutil.cpu_times(percpu=True)))
    allowed = getattr(psutil.Process(), "cpu_affinity", cores.keys)()  # macOS has no affinity.
    used = (cores[at] for at in allowed if at in cores)
    busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in used)
    return float(busy - time.process_time())
