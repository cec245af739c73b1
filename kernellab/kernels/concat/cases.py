"""A concat to measure: inputs on a device, with the right answer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import Shape
from kernellab.kernels.concat import reference
from kernellab.kernels.concat.public import concat, split
from kernellab.kernels.random_bits import random_values
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.variant import Variant


def rehearsals(device: Device, case: Any, seed: int) -> list[Callable[[], Any]]:
    """`kl.concat` and `kl.split` on operands that hold anything, for `compile_ahead`."""
    shapes, axis = shapes_of(case.inputs, seed), int(case.axis)
    *cuts, length = np.cumsum([shape[axis] for shape in shapes]).tolist()
    joined = list(shapes[0])
    joined[axis] = length

    def blank(shape: Shape) -> Any:
        return device.array(device.empty(shape, case.dtype))

    return [
        lambda: concat(map(blank, shapes), axis),
        lambda: split(blank(tuple(joined)), cuts, axis),
    ]


class Pieces:
    """A case's inputs, and NumPy's concatenation of them. Each is the other's answer."""

    def __init__(self, device: Device, case: Any, seed: int) -> None:
        rng, self._axis = np.random.default_rng(seed), int(case.axis)
        host = [random_values(shape, case.dtype, rng) for shape in shapes_of(case.inputs, seed)]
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
