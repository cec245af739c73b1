"""Why a variant takes its time: what its kernels cost, as far as the back end tells."""

import re
from collections.abc import Mapping
from typing import Any

from kernellab.devices.base import Kernel


def explain(launches: list[tuple[Kernel, int]], instructions: Mapping[str, str]) -> dict[str, Any]:
    """Over several kernels: the worst of each resource, and the instructions of them all."""
    if not launches:
        return {}  # Another library's kernels cannot be seen.
    kernels = dict.fromkeys(launches)
    costs = [kernel.resources(threads) for kernel, threads in kernels]
    facts: dict[str, Any] = {
        "kernels": ", ".join(dict.fromkeys(kernel.name for kernel, _ in kernels)),
        "launches": len(launches),
    }
    for name, worst in (
        ("registers", max),
        ("local_bytes", max),
        ("shared_bytes", max),
        ("occupancy", min),
    ):
        known = [value for cost in costs if (value := getattr(cost, name)) is not None]
        facts[name] = worst(known, default=None)
    if listing := "".join(kernel.assembly() or "" for kernel, _ in kernels):
        for label, pattern in instructions.items():
            facts[f"count: {label}"] = len(re.findall(pattern, listing))
    return facts
