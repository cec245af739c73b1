"""How far a float16 convolution is from float64, and from a float16 reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab.arrays.kinds import to_numpy
from kernellab.devices.base import Device
from kernellab.kernels.elementwise.public import fuse

DECADES = ("≥1", "1e-1", "1e-2", "1e-3", "1e-4", "1e-5", "below")
_EDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)


@fuse
def _added(total: Any, x: Any, weights: Any) -> Any:
    return (total + x.astype(np.float32) * weights).astype(np.float16)


def serial_in_half(device: Device, x: Any, w: Any, bias: Any) -> NDArray[Any]:
    """The published kind of reference: one term at a time, into a float16 sum. Padding is 1."""
    height, width = x.shape[2:]
    padded = device.asarray(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]))
    weights = device.asarray(w.transpose(1, 2, 3, 0)[..., None, None].copy())
    total = device.asarray(np.zeros((len(w), height, width), np.float16))
    for c, r, s in np.ndindex(w.shape[1:]):
        _added(total, padded[c, r : r + height, s : s + width], weights[c, r, s], out=total)
    return np.asarray(to_numpy(total) + bias[:, None, None])[None]


def errors(actual: NDArray[Any], expected: NDArray[Any], sizes: NDArray[Any]) -> dict[str, str]:
    """Counts by decade, then the mean and the largest. `sizes` are the sums of |terms|.

    An error relative to the answer itself says nothing where terms cancel; one relative to `sizes`
    is what rounding is answerable for.
    """
    error = np.abs(actual.astype(np.float64) - expected)
    counts = np.bincount(np.digitize(error.ravel(), _EDGES), minlength=len(DECADES))[::-1]

    def largest(values: NDArray[Any]) -> str:
        place = tuple(map(int, np.unravel_index(values.argmax(), values.shape)))
        return f"{values.max():.3g} at {place}"

    line = {decade: f"{count:,}" for decade, count in zip(DECADES, counts, strict=True)}
    return line | {
        "mean": f"{error.mean():.3g}",
        "largest": largest(error),
        "largest relative": largest(error / sizes),
    }
