"""A concat to measure: inputs on a device, with the right answer."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices.base import Device
from kernellab.kernels.concat import reference
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.variant import Variant


class Pieces:
    """A case's inputs, and NumPy's concatenation of them. Each is the other's answer."""

    def __init__(self, device: Device, case: Any, seed: int) -> None:
        host, self._axis = random_inputs(case.inputs, case.dtype, seed), int(case.axis)
        self.arrays = [device.asarray(x) for x in host]
        self.joined = device.asarray(reference.concat(host, self._axis))

    @property
    def concat(self) -> dict[str, Any]:
        """The arguments of `kl.compare` for variants that take (arrays, axis)."""
        return self._options((self.arrays, self._axis), self.joined)

    @property
    def split(self) -> dict[str, Any]:
        """The same for variants that take (x, indices, axis)."""
        cuts = np.cumsum([x.shape[self._axis] for x in self.arrays[:-1]]).tolist()
        return self._options((self.joined, cuts, self._axis), self.arrays)

    def _options(self, args: tuple[Any, ...], answer: Any) -> dict[str, Any]:
        nbytes = 2 * self.joined.nbytes
        return {"args": args, "reference": Variant(lambda *_: answer), "rtol": 0, "nbytes": nbytes}


def random_inputs(text: str, dtype: DTypeLike, seed: int) -> list[NDArray[Any]]:
    """Random bits, which are quick to make. Floats are finite: the top exponent bit is clear."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng(seed)
    inputs = []
    for shape in shapes_of(text, seed):
        nbytes = int(np.prod(shape)) * dtype.itemsize
        raw = rng.bit_generator.random_raw(ceil_div(nbytes, 8)).view(np.uint8)[:nbytes]
        if dtype.kind == "b":
            raw &= 1
        elif dtype.kind not in "iu":
            part = dtype.itemsize // (2 if dtype.kind == "c" else 1)
            raw[part - 1 :: part] &= 0xBF
        inputs.append(raw.view(dtype).reshape(shape))
    return inputs
