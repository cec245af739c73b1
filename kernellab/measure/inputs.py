"""The arguments of a comparison, with a copy to notice and undo any change to them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.operands import device_of, is_array, kind_of, view_of
from kernellab.devices.view import View
from kernellab.measure.tools import which_differ


def arrays_in(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every array in nested lists, tuples and dicts, with the expression that reaches it."""
    if is_array(value):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from arrays_in(item, f"{name}[{key!r}]")


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    if is_array(value):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(map_arrays(function, item) for item in value)
    if type(value) is dict:
        return {key: map_arrays(function, item) for key, item in value.items()}
    return value


class Inputs:
    def __init__(self, device: Device, args: tuple[Any, ...]) -> None:
        self.args = args
        self._device = device
        self._on_device: dict[str, tuple[View, View]] = {}
        self._on_host: dict[str, tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]] = {}
        for name, array in arrays_in(args, "args"):
            home = device_of(array)
            if home is None:
                host = array.detach().numpy() if kind_of(array) == "PyTorch" else array
                self._on_host[name] = host, host.copy(order="K")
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
            if not same_bits(host, copy):
                np.copyto(host, copy)
                changed.append(name)
        return changed


def same_bits(one: np.ndarray[Any, Any], other: np.ndarray[Any, Any]) -> bool:
    if one.dtype.hasobject:
        return np.array_equal(one, other)
    size = one.dtype.itemsize
    raw = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    return np.array_equal(one.view(raw), other.view(raw))
