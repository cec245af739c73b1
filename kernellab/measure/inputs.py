"""The arguments of a comparison, with a copy to notice and undo any change to them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernellab.arrays.kinds import device_of, is_array, library_of, to_numpy, view_of
from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.measure.tools import which_differ


def arrays_in(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every array in nested lists, tuples and dicts, with the expression that reaches it."""
    return ((path, part) for path, part in _parts_of(value, name) if is_array(part))


def _parts_of(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts_of(item, f"{name}[{key!r}]")


def _identities(container: list[Any] | dict[Any, Any]) -> list[int]:
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return [id(item) for item in items]


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    if is_array(value):
        return function(value)
    if isinstance(value, list | tuple):
        make = getattr(value, "_make", type(value))  # A named tuple has its own way.
        return make([map_arrays(function, item) for item in value])
    if isinstance(value, dict):
        mapped = value.copy()
        mapped.update({key: map_arrays(function, item) for key, item in value.items()})
        return mapped
    return value


def copy_of(array: Any) -> Any:
    """With the same strides and alignment."""
    return library_of(array).copy_of(array)


class Inputs:
    def __init__(
        self, device: Device, args: tuple[Any, ...], originals: tuple[Any, ...] = ()
    ) -> None:
        """Host arrays that were downloaded from `originals` need no copy of their own."""
        uploaded = {name: x for name, x in arrays_in(originals, "args") if device_of(x)}
        self.args = args
        self._device = device
        self._on_device: dict[str, tuple[View, View]] = {}
        self._on_host: dict[str, tuple[np.ndarray[Any, Any], Any]] = {}
        self._containers: dict[str, tuple[Any, Any]] = {
            name: (part, part.copy())
            for name, part in _parts_of(args, "args")
            if isinstance(part, list | dict)
        }
        for name, array in arrays_in(args, "args"):
            home = device_of(array)
            if home is None:
                host = array if isinstance(array, np.ndarray) else to_numpy(array)
                self._on_host[name] = host, uploaded[name] if name in uploaded else host.copy("K")
            elif home is not device:
                raise ValueError(f"{name} is not on {device.id}, where the comparison runs")
            elif (span := view_of(device, array).span()).nbytes:
                saved = device.empty(span.shape, span.dtype)
                device.copy(saved, span)
                self._on_device[name] = span, saved
        self.are_all_on_host = bool(self._on_host) and not self._on_device

    def overlap(self, other: View | np.ndarray[Any, Any]) -> bool:
        if isinstance(other, View):
            return self._device.overlaps(other, [span for span, _ in self._on_device.values()])
        return any(np.may_share_memory(other, host) for host, _ in self._on_host.values())

    def undo_changes(self) -> list[str]:
        """Put back whatever was changed, and name it."""
        changed = []
        differ = which_differ(self._device, list(self._on_device.values()))
        for (name, (span, saved)), differs in zip(self._on_device.items(), differ, strict=True):
            if differs:
                self._device.copy(span, saved)
                changed.append(name)
        for name, (host, copy) in self._on_host.items():
            if not same_bits(host, to_numpy(copy)):
                np.copyto(host, to_numpy(copy))
                changed.append(name)
        for name, (container, items) in self._containers.items():
            if _identities(container) != _identities(items):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(items)
                changed.append(name)
        return changed


def same_bits(one: np.ndarray[Any, Any], other: np.ndarray[Any, Any]) -> bool:
    if one.dtype.hasobject:
        return np.array_equal(one, other)
    size = one.dtype.itemsize
    raw = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    return np.array_equal(one.view(raw), other.view(raw))
