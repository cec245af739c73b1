"""A user's searches. `python searches.py NAME` runs one beside its kernels, and prints the outcome.

A release runs this to fill a cache, and later code to find it again. With no NAME it lists them.
"""

import dataclasses
import json
import math
import sys
from pathlib import Path

import numpy as np

import kernellab as kl

# A key holds the device's name, and plans follow from its limits, so every machine claims these.
DEVICE = {
    "name": "A device",
    "runtime": "A runtime",
    "driver": "1.0",
    "compute_units": 2,
    "shared_bytes": 32 << 10,
    "max_threads": 256,
    "instructions": frozenset(),
}
TEXT = """__kernel void negate(__global const float* x, __global float* out, int n) {
  int first = get_global_id(0) * ITEMS;  // Some µs.
  for (int i = first; i < first + ITEMS && i < n; i++) out[i] = -x[i];
}
"""


def pinned_device(**facts):
    device = kl.device()
    device.info = dataclasses.replace(device.info, **DEVICE, **facts)
    return device


def tuned(kernel, source, reference=np.negative, **options):
    """A ufunc has no bytecode, so by default the key is the same under every Python."""
    x = pinned_device().asarray(np.arange(1 << 14, dtype=np.float32))
    space = {"ITEMS": [1, 4, 0], "threads": [32, 64]}  # With no items, the result is wrong.
    found = kl.tune(kernel, space, (x,), source=source, reference=reference, **options)
    columns = [*space, "stage", "status", "median_us", "final_us", "reason"]
    return {"best": found.best, "rows": json.loads(found.frame[columns].to_json(orient="records"))}


def text_without_includes():
    return tuned(kl.Kernel(TEXT), TEXT)


def windows_file_without_includes():
    source = Path("windows.cl")
    source.write_text(TEXT, "utf-8-sig", newline="\r\n")
    return tuned(kl.Kernel(source), source)


def opencl_file():
    source = Path("plain.cl")
    return tuned(kl.Kernel(source), source)


def portable_file():
    kernel = kl.Kernel("portable.cl", "negate", threads=32, defines={"ITEMS": 1})
    options = {"stages": ["ITEMS", "threads"], "options": "-O2", "rtol": 0, "cache": "warm"}
    return tuned(kernel, ["portable.cl", "// a text"], **options)


def python_functions():
    def reference(x, sign=-1):
        return sign * x

    source = Path("portable.cl")
    kernel = kl.Kernel(source, items=lambda x, out, ITEMS: math.ceil(out.size / max(ITEMS, 1)))
    return tuned(kernel, source, reference)


def convolution(is_cpu, filters):
    device = pinned_device(is_cpu=is_cpu)
    x, w = (device.asarray(np.ones(s, np.float32)) for s in ((1, 32, 34, 34), (filters, 32, 3, 3)))

    def kernels():
        options = {"reference": lambda x, w: np.full((1, filters, 32, 32), 288, np.float32)}
        result = kl.compare({"it": kl.conv2d}, (x, w), budget=0, cache="warm", **options)
        return result.frame.kernels.item() if result.frame.status.item() == "ok" else None

    before = kernels()
    with kl.tuning():
        kl.conv2d(x, w)
    return {"before the block": before, "after it": kernels()}


SEARCHES = {
    "text_without_includes": text_without_includes,
    "windows_file_without_includes": windows_file_without_includes,
    "opencl_file": opencl_file,
    "portable_file": portable_file,
    "python_functions": python_functions,
    "conv2d_for_a_cpu": lambda: convolution(is_cpu=True, filters=3),
    "conv2d_for_a_gpu": lambda: convolution(is_cpu=False, filters=4),
}

if __name__ == "__main__":
    print(json.dumps(SEARCHES[sys.argv[1]]()) if sys.argv[1:] else "\n".join(SEARCHES))
