"""CuPy arrays. Work goes to CuPy's current stream."""

import functools
import operator
from collections.abc import Hashable, Sequence
from math import gcd
from typing import Any

import cupy

from kernellab.arrays.library import ALIGNMENT, Library, Maker, Reader, gpu, misalignments
from kernellab.devices.base import Device
from kernellab.devices.steps import Place
from kernellab.devices.view import View, dense_strides

_MOST_UNROLLED = 8
_layout = operator.attrgetter("shape", "strides", "dtype", "data.device_id")
_address = operator.attrgetter("data.ptr")


class CuPy(Library):
    name = "CuPy"

    def device_of(self, array: Any) -> Device:
        return gpu(array.data.device_id)

    def read(self, arrays: Sequence[Any]) -> tuple[Hashable, list[Place]]:
        places = [*map(_address, arrays)]
        alignment = gcd(ALIGNMENT, *places) == ALIGNMENT or misalignments(places)
        return (alignment, *map(_layout, arrays)), places

    def reader(self, count: int) -> Reader:
        return _unrolled(count) if count <= _MOST_UNROLLED else self.read

    def maker(self, device: Device, like: View) -> Maker:
        is_usual = like.strides == dense_strides(like.shape, like.dtype.itemsize)
        layout = (like.shape, like.dtype, *(() if is_usual else (None, like.strides)))
        blank = functools.partial(cupy.ndarray.__base__.__new__, cupy.ndarray)

        def make() -> Any:  # What the constructor does, without its three layers of calls.
            (array := blank())._init(*layout)
            return array

        return Maker(make, _address)


@functools.cache
def _unrolled(count: int) -> Reader:
    """For a few arrays, the loops of `read` take as long as what they read."""
    each = (
        "a{0}.shape, a{0}.strides, a{0}.dtype, (d := a{0}.data).device_id, (p{0} := d.ptr) % {1}, "
    )
    arrays, layouts, places = (
        "".join(part.format(number, ALIGNMENT) for number in range(count))
        for part in ("a{0}, ", each, "p{0}, ")
    )
    names: dict[str, Reader] = {}
    exec(f"def read(arrays):\n {arrays} = arrays\n return ({layouts}), [{places}]", names)
    return names["read"]


LIBRARY = CuPy()
