"""PyOpenCL arrays, as storage only. Work goes to their queue."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import pyopencl as cl

from kernellab.arrays.library import ALIGNMENT, Library
from kernellab.devices import opencl
from kernellab.devices.base import Device
from kernellab.devices.steps import Place
from kernellab.devices.view import View


class PyOpenCL(Library):
    name = "PyOpenCL"

    def device_of(self, array: Any) -> Device:
        if array.queue is None:
            raise ValueError("a PyOpenCL array has no queue; pass array.with_queue(queue)")
        return opencl.device_of_queue(array.queue)

    def read(self, arrays: Sequence[Any]) -> tuple[Hashable, list[Place]]:
        layouts, places = [], []
        for array in arrays:
            queue, offset = array.queue, int(array.offset)
            if array.events and queue:
                cl.enqueue_barrier(queue, wait_for=array.events)
            home = queue and queue.int_ptr
            layouts.append((array.shape, array.strides, array.dtype, offset % ALIGNMENT, home))
            places.append((array.base_data, offset))
        return tuple(layouts), places

    @contextlib.contextmanager
    def refusing_numpy(self) -> Iterator[None]:
        """NumPy would take one for a sequence, and spend minutes on fetching each element."""

        def refuse(*args: Any, **options: Any) -> None:
            raise TypeError("a PyOpenCL array cannot be converted to a NumPy array implicitly.")

        if hasattr(cl.array.Array, "__array__"):
            yield
            return
        cl.array.Array.__array__ = refuse
        try:
            yield
        finally:
            del cl.array.Array.__array__

    def _finish(self, device: Device, view: View) -> Any:
        return device.array(view)


LIBRARY = PyOpenCL()
