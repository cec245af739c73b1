"""NumPy, CuPy and PyTorch, each called in the fastest way it offers."""

import itertools
from collections.abc import Sequence
from typing import Any

from kernellab.devices.base import Device
from kernellab.kernels.concat import reference
from kernellab.kernels.peer_libraries import (
    compiled_peer,
    cupy_peer,
    numpy_peer,
    torch_peer,
    unavailable,
)
from kernellab.measure.variant import Variant

_MOST_COMPILED_INPUTS = 32


def concat_peers(device: Device, arrays: Sequence[Any], *, compiled: bool) -> dict[str, Variant]:
    """Variants that take (arrays, axis)."""
    peers = {
        "NumPy": numpy_peer(device, reference.concat, sum(x.size for x in arrays)),
        "CuPy": cupy_peer(device, lambda cupy: cupy.concatenate),
        "torch.cat": torch_peer(
            device, lambda torch: lambda arrays, axis, out: torch.cat(arrays, axis, out=out)
        ),
    }
    if compiled and len(arrays) > _MOST_COMPILED_INPUTS:
        peers["torch.compile"] = unavailable(f"not tried beyond {_MOST_COMPILED_INPUTS} inputs")
    elif compiled:
        peers["torch.compile"] = compiled_peer(
            device, lambda torch: lambda arrays, axis: torch.cat(arrays, axis)
        )
    return peers


def split_peers(device: Device, x: Any) -> dict[str, Variant]:
    """Variants that take (x, ascending indices, axis) and make contiguous copies."""

    def by_cupy(cupy: Any) -> Any:
        return lambda x, indices, axis: [piece.copy() for piece in cupy.split(x, indices, axis)]

    def by_torch(torch: Any) -> Any:
        def split(x: Any, indices: list[int], axis: int, out: Any) -> None:
            sizes = [b - a for a, b in itertools.pairwise([0, *indices, x.shape[axis]])]
            torch.split_with_sizes_copy(x, sizes, axis, out=list(out))

        return split

    return {
        "NumPy": numpy_peer(device, reference.split, x.size),
        "CuPy": cupy_peer(device, by_cupy),
        "torch": torch_peer(device, by_torch),
    }
