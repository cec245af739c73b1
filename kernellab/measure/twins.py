"""New arrays with the layouts of a call's, so that a search touches none of the caller's."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices.base import Device
from kernellab.devices.view import View, byte_view, is_extra_float

_MARGIN, _ALIGNMENT = 256, 16
_PERIOD = 65521  # A prime, so that no two rows are alike.


class Twins:
    """With the same shapes, strides, types and addresses modulo 16."""

    def __init__(self, device: Device, like: Sequence[View]) -> None:
        self._device = device
        self.views = [View(None, 0, *view[2:5]) for view in like]
        self.rooms: list[View] = []
        """The allocations, as bytes. Each has a margin at either end."""
        self._types: list[np.dtype[Any]] = []
        for members in _sharing_memory(device, like):
            lows, highs = zip(*(like[at].extent() for at in members), strict=True)
            origin = min(lows) // _ALIGNMENT * _ALIGNMENT - _MARGIN
            nbytes = ceil_div(max(highs) - origin, _ALIGNMENT) * _ALIGNMENT + _MARGIN
            room = device.empty((nbytes,), np.uint8)
            self.rooms.append(room)
            self._types.append(like[members[0]].dtype)
            for at in members:
                offset = room.offset + like[at].offset - origin
                self.views[at] = self.views[at]._replace(memory=room.memory, offset=offset)

    @property
    def margins(self) -> list[View]:
        return [
            _part(room, at, _MARGIN) for room in self.rooms for at in (0, room.nbytes - _MARGIN)
        ]

    def fill(self, byte: int) -> None:
        for room in self.rooms:
            self._device.fill(room, byte)

    def randomise(self, is_positive: bool = False) -> None:
        """Floats are within ±1. One period is uploaded, and then doubled on the device."""
        device, rng = self._device, np.random.default_rng(0)
        for room, dtype in zip(self.rooms, self._types, strict=True):
            count = min(_PERIOD, ceil_div(room.nbytes, dtype.itemsize))
            period = _random(count, dtype, rng, is_positive).view(np.uint8)[: room.nbytes]
            device.copy(_part(room, 0, done := len(period)), device.put(period))
            while more := min(done, room.nbytes - done):
                device.copy(_part(room, done, more), _part(room, 0, more))
                done += more


def _part(room: View, start: int, nbytes: int) -> View:
    return byte_view(room.memory, room.offset + start, nbytes)


def _random(
    count: int, dtype: np.dtype[Any], rng: np.random.Generator, is_positive: bool
) -> NDArray[Any]:
    if dtype.kind == "f" or is_extra_float(dtype):
        return rng.uniform(0.125 if is_positive else -1, 1, count).astype(dtype)
    if dtype.kind in "iu":
        return rng.integers(1 if is_positive or dtype.kind == "u" else -99, 100, count, dtype)
    return rng.integers(0, 2 if dtype.kind == "b" else 256, count * dtype.itemsize, np.uint8)


def _sharing_memory(device: Device, views: Sequence[View]) -> list[list[int]]:
    """Views with gaps that interleave, as an array's columns do, would each be as large as it."""
    groups: list[list[int]] = []
    latest: dict[Hashable, tuple[list[int], int]] = {}
    for at in sorted(range(len(views)), key=lambda at: views[at].extent()):
        view, (low, high) = views[at], views[at].extent()
        if not view.nbytes:
            continue
        if view.memory is None or high - low <= view.nbytes:
            groups.append([at])
            continue
        space = device.locate(device.place(view.memory, 0)), view.dtype
        members, end = latest.get(space, ([], low))
        if end <= low:
            groups.append(members := [])
        members.append(at)
        latest[space] = members, max(end, high)
    return groups
