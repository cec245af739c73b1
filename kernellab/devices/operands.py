"""Where an operator runs, and what kind of array it gives back."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kernellab.devices import discovery
from kernellab.devices.base import Device
from kernellab.devices.view import Shape, View

Kind = Literal["NumPy", "CuPy", "PyOpenCL", "PyTorch"]
_CLASSES: dict[Kind, tuple[str, str]] = {
    "CuPy": ("cupy", "ndarray"),
    "PyOpenCL": ("pyopencl.array", "Array"),
    "PyTorch": ("torch", "Tensor"),
}
_HOMES = {
    "CuPy": operator.attrgetter("data.device_id"),
    "PyOpenCL": operator.attrgetter("queue"),
    "PyTorch": operator.attrgetter("device"),
}
_kinds_by_class: dict[type, Kind] = {}


def kind_of(array: Any) -> Kind:
    """Anything that is no device library's array is NumPy's to read."""
    array_class = type(array)
    if array_class not in _kinds_by_class:
        _kinds_by_class[array_class] = "NumPy"
        for kind, (module, name) in _CLASSES.items():
            if isinstance(array, getattr(sys.modules.get(module), name, ())):
                _kinds_by_class[array_class] = kind
    return _kinds_by_class[array_class]


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or kind_of(value) != "NumPy"


def device_of(array: Any) -> Device | None:
    """The device that an array lives on; None if that is the host."""
    kind = kind_of(array)
    if kind == "PyOpenCL":
        from kernellab.devices import opencl

        if array.queue is None:
            raise ValueError("a PyOpenCL array has no queue; pass array.with_queue(queue)")
        return opencl.device_of_queue(array.queue)
    if kind == "CuPy":
        return _gpu(array.data.device_id)
    if kind == "PyTorch" and array.is_cuda:
        return _gpu(array.device.index)
    return None


def view_of(device: Device, array: Any) -> View:
    """Describe an array that lives on `device`."""
    return _torch().view(array) if kind_of(array) == "PyTorch" else device.view(array)


def to_numpy(array: Any) -> NDArray[Any]:
    """A NumPy array with the same values, whatever the strides."""
    if kind_of(array) == "PyTorch":
        return np.asarray(_torch().to_numpy(array))
    device = device_of(array)
    return device.get(device.view(array)) if device else np.asarray(array)


class Site:
    """The device and the kind of array of one operator call. Use it in a `with` block."""

    def __init__(self, operands: Sequence[Any], name_of: Callable[[int], str]) -> None:
        self._name_of = name_of
        self._operands = operands
        self._kinds = list(map(kind_of, operands))
        self.kind: Kind = "NumPy"
        self.device = self._find_device()
        self._stream: AbstractContextManager[Any] | None = None

    def _find_device(self) -> Device:
        first, first_home = -1, None
        for position, kind in enumerate(self._kinds):
            if kind == "NumPy":
                continue
            operand = self._operands[position]
            if kind == "PyTorch":
                _torch().check(self._name_of(position), operand)
            home = _HOMES[kind](operand)
            if first < 0:
                first, first_home, self.kind = position, home, kind
            elif kind != self.kind:
                raise TypeError(
                    f"{self._name_of(position)} is a {kind} array, "
                    f"but {self._name_of(first)} is a {self.kind} array"
                )
            elif home is not first_home and home != first_home:
                raise ValueError(
                    f"{self._name_of(position)} and {self._name_of(first)} are on different "
                    + ("OpenCL queues" if kind == "PyOpenCL" else "devices")
                )
        return (device_of(self._operands[first]) if first >= 0 else None) or discovery.device()

    def __enter__(self) -> "Site":
        if self.kind == "PyTorch":
            self._stream = stream = _torch().callers_stream(self._gpu_number)
            stream.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._stream:
            self._stream.__exit__(*exception)

    @property
    def _gpu_number(self) -> int:
        return int(self.device.id.partition(":")[2])

    def views(self, count: int) -> list[View]:
        """The first `count` operands on the device; host operands are copied there."""
        describe = _torch().view if self.kind == "PyTorch" else self.device.view
        return [
            self._upload(position) if kind == "NumPy" else describe(self._operands[position])
            for position, kind in enumerate(self._kinds[:count])
        ]

    def _upload(self, position: int) -> View:
        operand = self._operands[position]
        try:
            if isinstance(operand, np.ma.MaskedArray):
                raise TypeError("a masked array would lose its mask")
            return self.device.put(np.asarray(operand))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self._name_of(position)}: {error}") from None

    def empty(self, shape: Shape, dtype: np.dtype[Any], order: Shape | None = None) -> View:
        """Room for a result."""
        if self.kind == "PyTorch":
            room: View = _torch().empty(self._gpu_number, shape, dtype, order)
            return room
        return self.device.empty(shape, dtype, order)

    def result(self, view: View) -> Any:
        """What `empty` gave, as the operands' kind of array."""
        if self.kind == "PyTorch":
            return view.memory
        return self.device.get(view) if self.kind == "NumPy" else self.device.array(view)

    def out_view(self, out: Any, shape: Shape, dtype: np.dtype[Any]) -> View | None:
        """Check an `out=` argument and describe it. None means that it is on the host."""
        view = None if kind_of(out) == "NumPy" else view_of(self.device, out)
        check_out(out if view is None else view, shape, dtype)
        return view


def check_out(out: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
    """`out` should be a NumPy array or a View."""
    if not isinstance(out, np.ndarray | View):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype and out.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"out has type {out.dtype}, but the result has type {dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    if 0 in out.strides and 0 not in shape:
        steps = zip(shape, out.strides, strict=True)
        if any(length > 1 and not stride for length, stride in steps):
            raise ValueError("out is a broadcast view, whose elements share memory")


@functools.cache
def _gpu(number: int) -> Device:
    return discovery.device(f"cuda:{number}")


@functools.cache
def _torch() -> Any:
    from kernellab.devices import torch_tensors

    return torch_tensors
