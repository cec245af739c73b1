"""What a compiled kernel costs, as far as the back end tells."""

import re
from typing import NamedTuple


class Resources(NamedTuple):
    registers: int | None = None
    local_bytes: int | None = None
    """Per-thread memory outside the registers: CUDA's local, OpenCL's private."""
    shared_bytes: int | None = None
    resident_groups: int | None = None
    """How many work-groups one compute unit runs at once."""
    occupancy: float | None = None


def from_ptxas_log(log: str, kernel: str) -> Resources:
    """Read `ptxas -v`, which both NVRTC and NVIDIA's OpenCL compiler pass on."""
    section = re.search(
        rf"Function properties for {re.escape(kernel)}\s.*?(\d+) bytes stack frame"
        r".*?Used (\d+) registers([^\n]*)",
        log,
        re.DOTALL,
    )
    if not section:
        return Resources()
    shared = re.search(r"(\d+) bytes smem", section[3])
    return Resources(int(section[2]), int(section[1]), int(shared[1]) if shared else 0)


def ptx_body(ptx: str, kernel: str) -> str | None:
    """One kernel's part of a PTX module."""
    body = re.search(rf"\.entry {re.escape(kernel)}\(.*?^\}}", ptx, re.DOTALL | re.MULTILINE)
    return body[0] if body else None
