"""The CUDA back end, through CuPy. Work goes to CuPy's current stream."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices import cuda_signature, nvrtc
from kernellab.devices.base import OTHER_POOLS, Device, Inspected, Kernel
from kernellab.devices.cache import Binary
from kernellab.devices.cuda_info import architecture_of, read_info
from kernellab.devices.cuda_launch import Block, early_launch
from kernellab.devices.resources import Resources, ptx_body
from kernellab.devices.sensors import driver_version
from kernellab.devices.source import Source
from kernellab.devices.steps import Argument, Number, Place, Run
from kernellab.devices.view import Shape, View, byte_view

_ALREADY_CURRENT = contextlib.nullcontext()
_NO_OFFSET = np.uint64(0)


def device_count() -> int:
    return int(runtime.getDeviceCount())


@functools.cache
def open_device(index: int) -> "CudaDevice":
    return CudaDevice(index)


@functools.lru_cache(maxsize=256)
def _as_cupy_stream(index: int, handle: int) -> Any:
    if not handle:
        return cupy.cuda.Stream.null
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


class CudaKernel(Kernel):
    device: "CudaDevice"

    def __init__(
        self, device: "CudaDevice", function: Any, name: str, ptx: str | None = None
    ) -> None:
        self._dynamic_bytes, self._function, self._ptx = 0, function, ptx
        with device.activate():
            super().__init__(device, name, self._attribute("MAX_THREADS_PER_BLOCK"))

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(driver.funcGetAttribute(attribute, self._function.ptr))

    def reserve_shared(self, nbytes: int) -> None:
        if nbytes == self._dynamic_bytes:
            return
        attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self.device.activate():
            self._admit_shared(nbytes + self._attribute("SHARED_SIZE_BYTES"))
            if nbytes > self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
                driver.funcSetAttribute(self._function.ptr, attribute, nbytes)
        self._dynamic_bytes, self._resources = nbytes, {}

    def _launch(self, groups: int, threads: int, args: tuple[Any, ...]) -> None:
        with self.device.activate():
            self._function((groups,), (threads,), args, self._dynamic_bytes)

    def over(self, items: Shape, local: Shape | None, *args: Any) -> None:
        local = local or (256, 1, 1)[: len(items)]
        self._admit(math.prod(local))
        with self.device.activate():
            self._function(tuple(map(ceil_div, items, local)), local, args, self._dynamic_bytes)

    def _bind(
        self, groups: int, threads: int, arguments: Sequence[Argument]
    ) -> tuple[Sequence[View | Number], Run]:
        block = Block(arguments)
        block.check(self.name, self._ptx or "")
        shape = self._function.ptr, groups, threads, self._dynamic_bytes
        # A CUDA graph can hold a programmatic dependent launch from 12.3 on.
        waits = "griddepcontrol.wait" in (self._ptx or "") and runtime.driverGetVersion() >= 12030
        launch = early_launch() if waits else driver.launchKernel
        return block.inputs, block.launcher(launch, *shape)

    def _read_resources(self, threads: int) -> Resources:
        with self.device.activate():
            resident = driver.occupancyMaxActiveBlocksPerMultiprocessor(
                self._function.ptr, threads, self._dynamic_bytes
            )
            return Resources(
                registers=self._attribute("NUM_REGS"),
                local_bytes=self._attribute("LOCAL_SIZE_BYTES"),
                shared_bytes=self._attribute("SHARED_SIZE_BYTES") + self._dynamic_bytes,
                resident_groups=resident,
                occupancy=resident * threads / self.device.info.threads_per_unit,
            )

    def assembly(self) -> str | None:
        return self._ptx


class CudaDevice(Device):
    language = "CUDA"

    def __init__(self, index: int) -> None:
        facts = runtime.getDeviceProperties(index)
        versions = nvrtc.version(), runtime.driverGetVersion(), driver_version()
        info = read_info(facts, *versions, runtime.deviceGetPCIBusId(index))
        super().__init__(f"cuda:{index}", info)
        self.index = index
        architecture = architecture_of(facts)
        self.architecture, self._is_imitating = architecture.name, architecture.is_imitated
        nvrtc.require_support(self.architecture)

    def context(self) -> tuple[Callable[[], int], int]:
        with self.activate():
            return driver.ctxGetCurrent, driver.ctxGetCurrent()

    def _is_current(self) -> bool:
        if runtime.getDevice() != self.index:
            return False
        if not driver.ctxGetCurrent():  # A new thread, which the driver's own calls would refuse.
            runtime.setDevice(self.index)
        return True

    def activate(self) -> AbstractContextManager[Any]:
        return _ALREADY_CURRENT if self._is_current() else cupy.cuda.Device(self.index)

    def view(self, array: Any) -> View:
        pointer = array.data
        return View(pointer.mem, pointer.ptr, array.shape, array.strides, array.dtype)

    def array(self, view: View) -> Any:
        return cupy.ndarray(view.shape, view.dtype, self._memory_pointer(view), view.strides)

    def pointer(self, view: View) -> tuple[Any, Any]:
        return np.uint64(view.offset), _NO_OFFSET

    def plain_pointer(self, view: View) -> Any:
        return np.uint64(view.offset)

    def addresses(self, views: Sequence[View]) -> list[int]:
        return [view.offset for view in views]

    def copy(self, target: View, source: View) -> None:
        self._transfer(target.offset, source.offset, source.nbytes, runtime.memcpyDeviceToDevice)

    def fill(self, target: View, byte: int) -> None:
        with self.activate():
            stream = cupy.cuda.get_current_stream().ptr
            runtime.memsetAsync(target.offset, byte, target.nbytes, stream)

    @contextlib.contextmanager
    def poisoned_allocations(self, byte: int, guard: int) -> Iterator[list[View]]:
        guards: list[View] = []
        allocate = cupy.cuda.get_allocator()

        def allocate_poisoned(nbytes: int) -> Any:
            pointer = allocate(nbytes + guard)
            self.fill(byte_view(pointer.mem, pointer.ptr, nbytes + guard), byte)
            guards.append(byte_view(pointer.mem, pointer.ptr + nbytes, guard))
            return pointer

        with cupy.cuda.using_allocator(allocate_poisoned):
            yield guards

    def _memory_pointer(self, view: View) -> Any:
        memory = view.memory
        if not isinstance(memory, cupy.cuda.BaseMemory):  # Another library's.
            low, high = view.extent()
            memory = cupy.cuda.UnownedMemory(low, high - low, memory, self.index)
        return cupy.cuda.MemoryPointer(memory, view.offset - memory.ptr)

    def release_spare_memory(self, beyond: int) -> None:
        self.on_release()
        with self.activate():
            if (pool := cupy.get_default_memory_pool()).free_bytes() > beyond:
                pool.free_all_blocks()
                for release in OTHER_POOLS:
                    release()

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        with self.activate():
            pointer = cupy.cuda.alloc(nbytes)
        return pointer.mem, pointer.ptr

    def _transfer(self, target: int, source: int, nbytes: int, kind: int) -> None:
        with self.activate():
            runtime.memcpyAsync(target, source, nbytes, kind, cupy.cuda.get_current_stream().ptr)

    def _write(self, target: View, raw: NDArray[np.uint8]) -> None:
        self._transfer(target.offset, raw.ctypes.data, raw.nbytes, runtime.memcpyHostToDevice)
        # Pageable memory has been read when that call returns; pinned memory has not.
        if runtime.pointerGetAttributes(raw.ctypes.data).type != runtime.memoryTypeUnregistered:
            self._wait_for_stream()

    def _read(self, source: View, raw: NDArray[np.uint8]) -> None:
        self._transfer(raw.ctypes.data, source.offset, raw.nbytes, runtime.memcpyDeviceToHost)
        self._wait_for_stream()

    def _wait_for_stream(self) -> None:
        with self.activate():
            cupy.cuda.get_current_stream().synchronize()

    def place(self, memory: Any, offset: int) -> Place:
        return offset

    def locate(self, place: Place) -> tuple[Any, int]:
        return None, place

    def stream(self) -> int:
        return cupy.cuda.get_current_stream(self.index).ptr  # type: ignore[no-any-return]

    def is_capturing(self) -> bool:
        stream = self.stream()
        return bool(stream and runtime.streamIsCapturing(stream))  # The null stream cannot be.

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        with self.activate():
            is_there = handle == self.stream()
            with _ALREADY_CURRENT if is_there else _as_cupy_stream(self.index, handle):
                yield

    def compile(self, source: Source, name: str) -> Kernel:
        binary = nvrtc.compile_cubin(source, self.architecture)
        if ptx_body(binary.assembly, name) is None:
            raise ValueError(f"{source.name} has no kernel named {name!r}")
        return self._loaded(binary, name, name)

    def _loaded(self, binary: Binary, name: str, symbol: str) -> Kernel:
        with self.activate():
            module = cupy.cuda.Module()
            # An older GPU's machine code does not run here, but the driver compiles its PTX.
            module.load(binary.assembly.encode() if self._is_imitating else binary.code)
            function = module.get_function(symbol)
            return CudaKernel(self, function, name, ptx_body(binary.assembly, symbol))

    def kernel_names(self, source: Source) -> list[str]:
        return cuda_signature.kernel_names(nvrtc.compile_cubin(source, self.architecture))

    def inspect(self, source: Source, name: str) -> Inspected:
        binary = cuda_signature.compile_named(source, name, self.architecture)
        kernel = self._loaded(binary, name, binary.facts)
        return Inspected(
            kernel,
            cuda_signature.parameters_of(binary),
            cuda_signature.kernel_names(binary),
            cuda_signature.wants_dynamic_shared(binary.assembly, kernel.assembly() or ""),
        )

    def adopt(self, kernel: Any) -> Kernel:
        with self.activate():
            return CudaKernel(self, kernel.kernel, kernel.name)

    @property
    def has_half_arithmetic(self) -> bool:
        return self.architecture not in ("sm_50", "sm_52")

    def synchronize(self) -> None:
        with self.activate():
            runtime.deviceSynchronize()

    def mark(self) -> Any:
        with self.activate():
            event = cupy.cuda.Event()
            event.record()
        return event

    def has_reached(self, mark: Any) -> bool:
        return bool(mark.done)

    def elapsed_us(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) * 1e3
