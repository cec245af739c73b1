"""What kernellab needs of an array library. The defaults are NumPy's."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernellab.devices import discovery
from kernellab.devices.base import Device
from kernellab.devices.steps import Place
from kernellab.devices.view import View, as_plain_array

ALIGNMENT = 16
"""Plans depend on an address only through its remainder by this."""
Reader = Callable[[Sequence[Any]], tuple[Hashable, list[Place]]]


class Maker(NamedTuple):
    """Allocates arrays of one layout."""

    make: Callable[[], Any]
    place: Callable[[Any], Place]
    """Of what `make` gave."""
    finish: Callable[[Any], Any] | None = None
    """Turns that into the caller's array, after the launches."""


class OnDevice(NamedTuple):
    """Stands for an array in a call that had to upload some of its operands."""

    view: View
    device: Device
    library: "Library"
    """That of the call's results."""


class Library:
    name = "NumPy"
    adopt: Callable[[Any, np.dtype[Any]], Any] | None = None
    """For a library that is no back end's own: takes over one of those arrays, as this type."""

    def device_of(self, array: Any) -> Device | None:
        """None if it is on the host."""
        return None

    def check(self, name: str, array: Any) -> None:
        """Refuse an operand whose values are not simply its bytes."""

    def view(self, device: Device, array: Any) -> View:
        return device.view(array)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """It shares a host array's memory where it can."""
        device = self.device_of(array)
        return device.get(self.view(device, array)) if device else np.asarray(array)

    def as_operand(self, array: Any) -> NDArray[Any]:
        """Of one on the host."""
        return as_plain_array(array)

    def from_numpy(self, host: NDArray[Any]) -> Any:
        """A result, for operands that were all on the host."""
        return host

    def copy_of(self, array: Any) -> Any:
        """With the same strides and alignment."""
        if (device := self.device_of(array)) is None:
            return array.copy(order="K")
        view = self.view(device, array)
        if not view.nbytes:
            return array
        span, skipped = view.span(), view.extent()[0] % ALIGNMENT
        room = device.empty((skipped + span.nbytes,), np.uint8)
        device.copy(span._replace(memory=room.memory, offset=room.offset + skipped), span)
        first = room.offset + skipped + view.offset - span.offset
        return device.array(view._replace(memory=room.memory, offset=first))

    def layout_keeper(self, array: Any) -> Callable[[], bool]:
        """Gives what puts its shape and strides back, and tells whether they had changed."""
        return bool

    def spare_memory(self, device: Device) -> list[View]:
        """What its own allocator keeps for reuse, where earlier results may still lie."""
        return []

    def refusing_numpy(self) -> AbstractContextManager[Any]:
        """Meanwhile NumPy fails at once on its arrays, if they are on a device."""
        return contextlib.nullcontext()

    def note_written(self, array: Any) -> None:
        """Tell the library that a kernel has changed it."""

    # What a prepared call uses

    def read(self, arrays: Sequence[Any]) -> tuple[Hashable, list[Place]]:
        """All that checks and plans can depend on, and where each array is. This must be quick."""
        return None, []

    def reader(self, count: int) -> Reader:
        """`read`, or something quicker for this many arrays."""
        return self.read

    def stream(self, device: Device) -> Callable[[], int]:
        """Gives the caller's."""
        return device.stream

    def maker(self, device: Device, like: View) -> Maker:
        """For dense results."""
        scratch = self.scratch(device, like.nbytes)
        layout = like[2:5]
        return scratch._replace(
            finish=lambda room: self._finish(device, View(room[0], room[1], *layout))
        )

    def _finish(self, device: Device, view: View) -> Any:
        return OnDevice(view, device, self)

    def scratch(self, device: Device, nbytes: int) -> Maker:
        """For temporaries. They come from the allocator that knows the caller's stream."""
        return Maker(functools.partial(device.allocate, nbytes), lambda room: device.place(*room))


class Uploaded(Library):
    """The library of `OnDevice`."""

    def device_of(self, array: OnDevice) -> Device:
        return array.device

    def view(self, device: Device, array: OnDevice) -> View:
        return array.view

    def read(self, arrays: Sequence[OnDevice]) -> tuple[Hashable, list[Place]]:
        _, device, library = arrays[0]
        views = [array.view for array in arrays]
        layouts = [(view[2:5], view.offset % ALIGNMENT) for view in views]
        return (device, library, *layouts), [device.place(*view[:2]) for view in views]


def misalignments(addresses: Sequence[int]) -> Hashable:
    return tuple([address % ALIGNMENT for address in addresses])


@functools.cache
def gpu(number: int) -> Device:
    return discovery.device(f"cuda:{number}")
