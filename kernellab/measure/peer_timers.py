"""CuPy's and Triton's timers, for the calibration."""

import importlib.util
import statistics

from kernellab.devices.base import Device
from kernellab.measure.timer import Work


def readings(device: Device, work: Work) -> dict[str, float]:
    """The median µs by each of them that can run here."""
    if device.language != "CUDA":
        return {}
    from cupyx.profiler import benchmark

    with device.activate():
        seconds = benchmark(work, n_repeat=100, name="work").gpu_times[0]
        found = {"cupyx.profiler.benchmark": float(statistics.median(seconds)) * 1e6}
        if all(map(importlib.util.find_spec, ("triton", "torch"))):
            import torch
            from triton.testing import do_bench

            if torch.cuda.is_available():
                found["triton.testing.do_bench"] = do_bench(work, return_mode="median") * 1e3
    return found
