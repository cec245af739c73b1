"""What mma.h can do on a device, from its instructions."""

from collections.abc import Set

_TURING_TYPES = ("float16", "int8")


def has_mma_sync(instructions: Set[str], dtype: str) -> bool:
    """For float16, bfloat16 or int8."""
    is_turing = "mma.sync.m16n8k8" in instructions
    return "mma.sync" in instructions or (is_turing and dtype in _TURING_TYPES)


def has_cp_async(instructions: Set[str]) -> bool:
    return "mma.sync" in instructions
