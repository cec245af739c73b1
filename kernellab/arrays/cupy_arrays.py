"""CuPy arrays. Work goes to CuPy's current stream."""

import functools
import operator
from collections.abc import Hashable, Sequence
from math import gcd
from typing import Any

import cupy

from kernellab.arrays.library import ALIGNMENT, Library, Maker, gpu, misalignments
from kernellab.devices.base import Device
from kernellab.devices.steps import Place
from kernellab.devices.view import View, dense_strides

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

    def maker(self, device: Device, like: View) -> Maker:
        is_usual = like.strides == dense_strides(like.shape, like.dtype.itemsize)
        layout = () if is_usual else (None, like.strides)  # Strides take time to check.
        new = functools.partial(cupy.ndarray.__new__, cupy.ndarray)  # Its __init__ does nothing.
        return Maker(functools.partial(new, like.shape, like.dtype, *layout), _address)


LIBRARY = CuPy()
