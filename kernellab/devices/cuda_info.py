"""What a CUDA device can do, or would if it were the older GPU that KERNELLAB_CUDA_ARCH names."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernellab.devices.info import Info

Version = tuple[int, int]
ARCH_VARIABLE = "KERNELLAB_CUDA_ARCH"

# From NVIDIA's architecture whitepapers, for dense products. Later consumer cards have 4.
_TENSOR_CORE_SPEEDUPS = {(7, 0): 8, (7, 5): 8, (8, 0): 16, (9, 0): 16, (10, 0): 32, (10, 3): 32}
# A block's most, from the CUDA programming guide. These are the GPUs that can be imitated.
_SHARED_KIB = {(7, 0): 96, (7, 5): 64, (8, 0): 163, (8, 6): 99, (8, 7): 163, (8, 9): 99}


class Architecture(NamedTuple):
    """The one that kernels are planned and compiled for."""

    capability: Version
    is_imitated: bool = False

    @property
    def name(self) -> str:
        return "sm_90a" if self.capability == (9, 0) else "sm_{}{}".format(*self.capability)


def wanted_architecture() -> str:
    return os.environ.get(ARCH_VARIABLE, "").strip().lower()


def architecture_of(facts: Mapping[str, Any]) -> Architecture:
    """`facts` are cudaGetDeviceProperties'."""
    own, wanted = Architecture((facts["major"], facts["minor"])), wanted_architecture()
    if not wanted or re.fullmatch(r"sm_{}{}a?".format(*own.capability), wanted):
        return own
    older = [Architecture(each, True) for each in _SHARED_KIB if each < own.capability]
    for each in older:
        if each.name == wanted:
            return each
    choices = ", ".join(each.name for each in (*older, own))
    raise ValueError(f"{ARCH_VARIABLE} is {wanted!r}, but this GPU can run as {choices}")


def read_info(
    facts: Mapping[str, Any], nvrtc: Version, cuda: int, driver: str | None, pci_address: str
) -> Info:
    """`cuda` is the version that the driver supports, as 12010 for 12.1.

    What plans are made from follows an imitated GPU. What explains a time stays the hardware's.
    """
    own, architecture = (facts["major"], facts["minor"]), architecture_of(facts)
    capability, name = architecture.capability, facts["name"].decode()
    runtime = "CUDA, NVRTC {}.{}".format(*nvrtc)
    shared_bytes = max(facts["sharedMemPerBlock"], facts["sharedMemPerBlockOptin"])
    if architecture.is_imitated:
        runtime += f", run as {architecture.name}"
        shared_bytes = min(shared_bytes, _SHARED_KIB[capability] << 10)
    large_parameters = capability >= (7, 0) and cuda >= 12010 and nvrtc >= (12, 1)
    return Info(
        name=name,
        runtime=runtime,
        driver=driver or f"for CUDA {cuda // 1000}.{cuda % 1000 // 10}",
        is_cpu=False,
        compute_units=facts["multiProcessorCount"],
        memory_bytes=facts["totalGlobalMem"],
        cache_bytes=facts["l2CacheSize"],
        shared_bytes=shared_bytes,
        max_threads=facts["maxThreadsPerBlock"],
        parameter_bytes=32764 if large_parameters else 4096,
        flat_addresses=True,
        grid_constant=capability >= (7, 0),
        instructions=frozenset(
            ["mma.sync.m16n8k8"] * (capability == (7, 5))
            + ["mma.sync"] * (capability >= (8, 0))
            + ["wgmma"] * (capability == (9, 0))
        ),
        threads_per_unit=facts["maxThreadsPerMultiProcessor"],
        groups_per_unit=facts["maxBlocksPerMultiProcessor"],
        shared_bytes_per_unit=facts["sharedMemPerMultiprocessor"],
        reserved_shared_bytes=facts["reservedSharedMemPerBlock"],
        tensor_core_speedup=_TENSOR_CORE_SPEEDUPS.get(own, 4 * (own > (8, 0))),
        waits_for_all_streams=True,
        pci_address=pci_address,
        partition=facts["uuid"][:16].hex() if " MIG " in name else "",
    )
