"""The protocol that both back ends implement."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kernellab.devices.errors import GroupTooLarge, Unavailable
from kernellab.devices.info import Info
from kernellab.devices.parameters import Parameter
from kernellab.devices.resources import Resources
from kernellab.devices.source import Source, define_texts, load
from kernellab.devices.steps import Argument, Number, Place, Run, Step, recorded_by, recorder
from kernellab.devices.view import Shape, View, as_plain_array, dense_strides, order_of

PROBES = Path(__file__).with_name("probes.cl")
SPARE_BYTES = 64 << 20
"""What a pool may keep between cases. Cases of many sizes would otherwise fill it."""
OTHER_POOLS: list[Callable[[], None]] = []
"""Each has another library give back the GPU memory that it keeps for reuse."""


class Kernel(ABC):
    """A compiled kernel. Arguments are NumPy scalars, structs and `Device.pointer` pairs."""

    def __init__(self, device: "Device", name: str, max_threads: int) -> None:
        self.device = device
        self.name = name
        self.max_threads = max_threads
        self._resources: dict[int, Resources] = {}

    def __call__(self, groups: int, threads: int, *args: Any) -> None:
        self._admit_grid(groups, threads)
        self._launch(groups, threads, args)

    def _admit_grid(self, groups: int, threads: int) -> None:
        if not 0 < groups < 2**31:
            raise ValueError(f"{self.name} cannot be launched with {groups} work-groups")
        self._admit(threads)

    def _admit(self, threads: int) -> None:
        if threads > self.max_threads:
            raise GroupTooLarge(
                f"a work-group of {threads} is more than the {self.max_threads} that "
                f"{self.name} allows on {self.device.info.name}",
                self.device,
                self.max_threads,
            )
        if self.device.launch_log is not None:
            self.device.launch_log.append((self, threads))

    @abstractmethod
    def over(self, items: Shape, local: Shape | None, *args: Any) -> None:
        """Launch at least these work-items. With no local size, OpenCL's driver groups them."""

    def launch(self, groups: int, threads: int, *arguments: Argument) -> None:
        """As a call, but on views, so that a prepared call can make it again on others."""
        self.device.perform(self.step(groups, threads, arguments))

    def step(self, groups: int, threads: int, arguments: Sequence[Argument]) -> Step:
        self._admit_grid(groups, threads)
        return Step(*self._bind(groups, threads, arguments), (self, threads))

    def _bind(
        self, groups: int, threads: int, arguments: Sequence[Argument]
    ) -> tuple[Sequence[View | Number], Run]:
        raise NotImplementedError

    def reserve_shared(self, nbytes: int) -> None:
        """Launch it from now on with this much dynamic shared memory."""
        raise Unavailable("dynamic shared memory needs CUDA")

    def local_memory(self, nbytes: int, count: int) -> Any:
        """The argument for each of `count` parameters that are `__local` pointers."""
        raise Unavailable("__local parameters need OpenCL")

    def _admit_shared(self, nbytes: int) -> None:
        if nbytes > (most := self.device.info.shared_bytes):
            raise Unavailable(
                f"{self.name} wants {nbytes:,} bytes of shared memory, "
                f"and {self.device.name} gives a block {most:,}"
            )

    @abstractmethod
    def _launch(self, groups: int, threads: int, args: tuple[Any, ...]) -> None: ...

    @abstractmethod
    def _read_resources(self, threads: int) -> Resources: ...

    def resources(self, threads: int) -> Resources:
        """What the kernel costs when launched with work-groups of this size."""
        if threads not in self._resources:
            self._resources[threads] = self._read_resources(threads)
        return self._resources[threads]

    @abstractmethod
    def assembly(self) -> str | None:
        """The kernel's PTX, where the back end has it."""


class LibraryCall(Kernel):
    """Stands in the launch log for a vendor library's work, of which only the name is known."""

    def _launch(self, groups: int, threads: int, args: tuple[Any, ...]) -> None:
        raise TypeError(f"{self.name} is launched by its library")

    def over(self, items: Shape, local: Shape | None, *args: Any) -> None:
        self._launch(0, 0, args)

    def _read_resources(self, threads: int) -> Resources:
        return Resources()

    def assembly(self) -> None:
        return None


class Inspected(NamedTuple):
    kernel: Kernel
    parameters: list[Parameter]
    names: list[str]
    """Of all the kernels in its text."""
    has_extern_shared: bool = False


class Device(ABC):
    """One in-order queue on one device. Users rely on `id`, `name`, `asarray` and `synchronize`."""

    language: str
    compiles_in_parallel = True

    def __init__(self, device_id: str, info: Info) -> None:
        self.id = device_id
        self.name = info.name
        self.info = info
        self.launch_log: list[tuple[Kernel, int]] | None = None
        self.before_compile: Callable[[Hashable, Callable[[], Kernel]], None] | None = None
        self.on_release: Callable[[], None] = lambda: None
        """Drops arrays that are kept only in case they are wanted again."""
        self._is_healthy = False
        self._kernels: dict[Hashable, Kernel] = {}

    def __repr__(self) -> str:
        return f"<device {self.id}: {self.name}, {self.info.runtime}>"

    # Arrays

    def asarray(self, host: ArrayLike) -> Any:
        """Copy a host array to the device, keeping its memory order."""
        return self.array(self.put(as_plain_array(host)))

    def empty(self, shape: Shape, dtype: DTypeLike, order: Shape | None = None) -> View:
        dtype = np.dtype(dtype)
        nbytes, strides = (
            math.prod(shape) * dtype.itemsize,
            dense_strides(shape, dtype.itemsize, order),
        )
        if recording := recorder.get():
            memory, offset, slot = recording.temporary(nbytes)
            return View(memory, offset, shape, strides, dtype, slot)
        return View(*self.allocate(nbytes), shape, strides, dtype)

    def put(self, host: NDArray[Any]) -> View:
        if host.dtype.hasobject:
            raise TypeError("an array of Python objects cannot go to a device")
        order = order_of(host)
        dense = np.asarray(host.transpose(order), host.dtype.newbyteorder("="), order="C")
        with recorded_by(None):  # A prepared call would not fill it again.
            view = self.empty(host.shape, dense.dtype, order)
        if view.nbytes:
            self._write(view, dense.reshape(-1).view(np.uint8))
        return view

    def get(self, view: View) -> NDArray[Any]:
        if not view.nbytes:
            return np.empty(view.shape, view.dtype)
        span = view.span()
        raw = np.empty(span.nbytes, np.uint8)
        self._read(span, raw)
        host = np.ndarray(view.shape, view.dtype, raw, view.offset - span.offset, view.strides)
        is_dense = span.nbytes == view.nbytes and min(view.strides, default=1) > 0
        return host if is_dense else host.copy(order="K")

    def overlaps(self, view: View, others: Sequence[View]) -> bool:
        """Whether a view may share a byte with any of the others."""
        if not view.nbytes:
            return False
        root, base = self._root(view)
        low, high = (base + offset for offset in view.extent())
        for other in others:
            if 0 not in other.shape:
                other_root, base = self._root(other)
                if other_root == root:
                    start, end = other.extent()
                    if low < base + end and base + start < high:
                        return True
        return False

    def window(self, view: View) -> View:
        """The same dense, well-aligned bytes, looking to a user's code like a whole allocation."""
        return view

    @abstractmethod
    def view(self, array: Any) -> View:
        """Describe one of this back end's arrays."""

    @abstractmethod
    def array(self, view: View) -> Any:
        """Wrap a view as one of this back end's arrays."""

    @abstractmethod
    def pointer(self, view: View) -> tuple[Any, Any]:
        """The two kernel arguments that the dialect's ARRAY(name) declares."""

    @abstractmethod
    def plain_pointer(self, view: View) -> Any:
        """The one kernel argument for a parameter that is a pointer."""

    @abstractmethod
    def addresses(self, views: Sequence[View]) -> list[int]:
        """Addresses that a kernel can follow while the views live. May wait, or be Unavailable."""

    @abstractmethod
    def copy(self, target: View, source: View) -> None:
        """Copy between dense views with the runtime's own routine."""

    @abstractmethod
    def fill(self, target: View, byte: int) -> None:
        """Set every byte of a dense view."""

    @abstractmethod
    def poisoned_allocations(self, byte: int, guard: int) -> AbstractContextManager[list[View]]:
        """Fill what is allocated meanwhile with `byte`, and list the guard band after each."""

    @abstractmethod
    def release_spare_memory(self, beyond: int) -> None:
        """Give back what the memory pools keep for reuse, if that is more than this many bytes."""

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """A View's memory and offset."""

    @abstractmethod
    def place(self, memory: Any, offset: int) -> Place: ...

    @abstractmethod
    def locate(self, place: Place) -> tuple[Any, int]:
        """Which address space a place is in, and where."""

    @abstractmethod
    def _write(self, target: View, raw: NDArray[np.uint8]) -> None: ...

    @abstractmethod
    def _read(self, source: View, raw: NDArray[np.uint8]) -> None: ...

    def _root(self, view: View) -> tuple[Any, int]:
        return self.locate(self.place(view.memory, 0))

    # Kernels

    def kernel(self, path: Path, name: str, **defines: int | str) -> Kernel:
        """Of the file as it is now."""
        return self.kept_kernel(load(path), name, defines)

    def kept_kernel(self, source: Source, name: str, defines: Mapping[str, int | str]) -> Kernel:
        """Compiled once."""
        key = (source.digest, name, define_texts(defines))

        def build() -> Kernel:
            self._kernels[key] = self.compile(source.with_defines(defines), name)
            return self._kernels[key]

        if key in self._kernels:
            return self._kernels[key]
        if self.before_compile:
            self.before_compile(key, build)
        return build()

    @contextlib.contextmanager
    def logged_launches(self) -> Iterator[list[tuple[Kernel, int]]]:
        """List each kernel launched meanwhile, with its work-group size."""
        outer, self.launch_log = self.launch_log, []
        try:
            yield self.launch_log
        finally:
            if outer is not None:
                outer += self.launch_log
            self.launch_log = outer

    def log_library_call(self, name: str) -> tuple[Kernel, int]:
        logged = LibraryCall(self, name, 0), 0
        if self.launch_log is not None:
            self.launch_log.append(logged)
        return logged

    def image(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """A kernel argument: a (depth, height, width) image, with four floats to a pixel."""
        raise Unavailable(f"{self.name} has no OpenCL images")

    def fill_image(self, image: Any, pixels: View) -> None:
        raise Unavailable(f"{self.name} has no OpenCL images")

    def perform(self, step: Step) -> None:
        values = [
            each.value if isinstance(each, Number) else self.place(each.memory, each.offset)
            for each in step.inputs
        ]
        with self.activate():
            step.run(self.stream(), *values)
        if recording := recorder.get():
            recording.add(step)

    def stream(self) -> int:
        """The handle of the one that work goes to, where there can be several."""
        return 0

    def is_capturing(self) -> bool:
        """Whether work is going into a CUDA graph, so that nothing can be waited for."""
        return False

    def on_stream(self, handle: int) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    @abstractmethod
    def compile(self, source: Source, name: str) -> Kernel: ...

    @abstractmethod
    def kernel_names(self, source: Source) -> list[str]: ...

    @abstractmethod
    def inspect(self, source: Source, name: str) -> Inspected:
        """Compile a user's kernel, and ask the compiler about it. May raise NoSuchKernel."""

    @abstractmethod
    def adopt(self, kernel: Any) -> Kernel:
        """Wrap one that this back end's own library compiled."""

    @property
    @abstractmethod
    def has_half_arithmetic(self) -> bool: ...

    def describe(self) -> dict[str, Any]:
        """The device as a run folder records it."""
        return {
            "id": self.id,
            "name": self.name,
            "kind": "CPU" if self.info.is_cpu else "GPU",
            "runtime": self.info.runtime,
            "driver": self.info.driver,
            "compute_units": self.info.compute_units,
            "memory_bytes": self.info.memory_bytes,
            "float16": "native" if self.has_half_arithmetic else "storage only, float32 arithmetic",
        }

    def check_health(self) -> None:
        """Some runtimes list a device and then fail every build: only a kernel's answer counts."""
        if self._is_healthy:
            return
        out = self.put(np.zeros(4, np.uint32))
        self.kernel(PROBES, "count_up")(4, 1, *self.pointer(out))
        if self.get(out).tolist() != [1, 2, 3, 4]:
            raise RuntimeError("a test kernel gave a wrong answer")
        self._is_healthy = True

    # Time

    def context(self) -> tuple[Callable[[], int], int]:
        """A quick function, and what it gives whenever `activate` has nothing to do."""
        return int, 0

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the device that the array library itself uses."""
        return contextlib.nullcontext()

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the device has finished all its work."""

    @abstractmethod
    def mark(self) -> Any:
        """Put a timed event in the queue."""

    @abstractmethod
    def has_reached(self, mark: Any) -> bool:
        """Hand everything queued to the device, then tell whether it has passed the mark."""

    @abstractmethod
    def elapsed_us(self, start: Any, end: Any) -> float:
        """Wait for `end`, and give the device's time between two marks."""
