"""The published experiment on an OpenCL device: nchwc4.cl, and the changes of layout around it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernellab._arithmetic import ceil_div
from kernellab.devices.base import Device, Kernel
from kernellab.devices.view import Shape, View
from kernellab.kernels.conv import reference
from kernellab.kernels.conv.run import FOLDER
from kernellab.kernels.copy import copy
from kernellab.measure.closeness import Tolerance
from kernellab.measure.variant import Case, Variant, VariantWithCase

SOURCE = FOLDER / "nchwc4.cl"
FORMS = ("summed", "unrolled", "vector mad")
BLOCKINGS = [
    (rows, blocks) for blocks, most in ((1, 8), (2, 4), (4, 3)) for rows in range(1, most + 1)
]
"""A work-item's output rows, and blocks of four filters."""


def blocked(x: Any) -> Any:
    """A (1, C, H, W) NumPy array as NCHWC4: (C / 4, H, W, 4)."""
    return np.ascontiguousarray(x.reshape(-1, 4, *x.shape[2:]).transpose(0, 2, 3, 1))


@functools.lru_cache(maxsize=4)
def _data_and_answer(shape: Shape, filters: int, dtype: str, seed: int) -> tuple[list[Any], Any]:
    rng, shapes = np.random.default_rng(seed), (shape, (filters, shape[1], 3, 3), (filters,))
    host = [rng.uniform(-0.5, 0.5, each).astype(dtype) for each in shapes]
    return host, reference.conv2d(*host, padding=(1, 1))


class Reproduction:
    """One layer with its seeded data, uniform in [-0.5, 0.5), and its answer in float64."""

    def __init__(
        self, device: Device, shape: Shape, filters: int, dtype: str, reads: str, seed: int = 0
    ) -> None:
        if len(shape) != 4 or shape[0] != 1 or shape[1] % 4 or filters % 4:
            raise ValueError(
                f"NCHWC4 takes one image, and channels and filters in fours: {shape}, {filters}"
            )
        if dtype not in ("float16", "float32") or reads not in ("buffers", "images"):
            raise ValueError(
                f"it reads float16 or float32 from buffers or images, not {dtype} from {reads}"
            )
        self.device, self.dtype, self.reads = device, np.dtype(dtype), reads
        self.host, self.exact = _data_and_answer(tuple(shape), filters, dtype, seed)
        self.flops = self.exact.size * (2 * shape[1] * 9 + 1)
        self._image = (
            device.image((shape[1] // 4, *shape[2:]), self.dtype) if reads == "images" else None
        )
        x, w, bias = map(device.asarray, self.host)
        self.args = (self.to_nchwc4(x), self.repack(w), self.repack(w, "vector mad"), bias)

        # Each term may round the running sum, and those errors add up like a random walk.
        sums = np.float16 if self.has_half_sums else np.float32
        atol = float(np.finfo(sums).eps) * math.sqrt(9 * shape[1]) * float(np.abs(self.exact).max())
        expected = blocked(self.exact)
        tolerance = Tolerance(float(np.finfo(dtype).eps), atol)
        self.case = Case(self.args, Variant(lambda *_: expected), tolerance, self.dtype)

    @property
    def has_half_sums(self) -> bool:
        return self.dtype == np.float16 and self.device.has_half_arithmetic

    @property
    def label(self) -> str:
        is_storage = self.dtype == np.float16 and not self.has_half_sums
        return f"{self.dtype}{' (storage only)' * is_storage} from {self.reads}"

    @property
    def checks(self) -> dict[str, Any]:
        """As `kl.compare` and `kl.tune` take them."""
        rtol, atol = self.case.tolerance
        options = {"args": self.args, "reference": self.case.reference, "out_dtype": self.dtype}
        return options | {"rtol": rtol, "atol": atol, "device": self.device}

    # Layouts. Each is a strided view, which concat's kernels copy.

    def to_nchwc4(self, x: Any) -> Any:
        """With images, this also fills the image."""
        result = self._copied(_in_blocks(self.device.view(x)))
        if self._image:
            self.device.fill_image(self._image, result)
        return self.device.array(result)

    def to_nchw(self, y: Any) -> Any:
        view = self.device.view(y)
        result = self.device.empty((1, 4 * view.shape[0], *view.shape[1:3]), view.dtype)
        copy(self.device, view, _in_blocks(result))
        return self.device.array(result)

    def repack(self, w: Any, form: str = "summed") -> Any:
        view = self.device.view(w)
        (filters, channels, _, _), (by_filter, by_channel, by_row, by_column) = view[2:4]
        inner = (by_channel, by_filter) if form == "vector mad" else (by_filter, by_channel)
        strides = (4 * by_filter, 4 * by_channel, by_column, by_row, *inner)
        shape = (filters // 4, channels // 4, 3, 3, 4, 4)
        return self.device.array(self._copied(view._replace(shape=shape, strides=strides)))

    def _copied(self, view: View) -> View:
        result = self.device.empty(view.shape, view.dtype)
        copy(self.device, view, result)
        return result

    # The convolution

    def convolve(
        self, *args: Any, out: Any, form: str, blocking: tuple[int, int], local: Shape | None = None
    ) -> None:
        """Of `self.args`. With no local size, the driver chooses."""
        x, by_filter, by_channel, bias, y = map(self.device.view, (*args, out))
        pointers = [self._image] if self._image else [*self.device.pointer(x)]
        for view in (by_channel if form == "vector mad" else by_filter, bias, y):
            pointers += self.device.pointer(view)
        sizes = map(np.int32, (x.shape[0], *y.shape[:3]))
        self._kernel(form, blocking).over(self.work_items(blocking), local, *pointers, *sizes)

    def work_items(self, blocking: tuple[int, int]) -> Shape:
        _, filters, height, width = self.exact.shape
        return width, ceil_div(height, blocking[0]), ceil_div(filters // 4, blocking[1])

    def local_sizes(self) -> list[Shape | None]:
        """The driver's choice, then the powers of two from 16 to 256 work-items."""
        powers = [
            [1 << n for n in range(length.bit_length())] for length in self.work_items((1, 1))
        ]
        return [
            None,
            *(each for each in itertools.product(*powers) if 16 <= math.prod(each) <= 256),
        ]

    def rehearsals(self, blockings: Iterable[tuple[int, int]]) -> list[Callable[[], Any]]:
        """For `compile_ahead`: each form in these blockings."""
        pairs = itertools.product(FORMS, blockings)
        return [functools.partial(self._kernel, *pair) for pair in pairs]

    def _kernel(self, form: str, blocking: tuple[int, int]) -> Kernel:
        return self.device.kernel(
            SOURCE,
            "nchwc4",
            FORM=form.upper().replace(" ", "_"),
            ROWS=blocking[0],
            BLOCKS=blocking[1],
            IS_HALF=bool(self.dtype == np.float16),
            HALF_ARITHMETIC=self.has_half_sums,
            FROM_IMAGE=bool(self._image),
            HALF_FUNCTIONS=self.device.info.has_half_functions,
        )

    def variant(self, form: str, **setting: Any) -> VariantWithCase:
        return VariantWithCase(
            functools.partial(self.convolve, form=form, **setting), case=self.case
        )

    def result(self, form: str, **setting: Any) -> NDArray[Any]:
        """In NCHW, on the host."""
        out = self.device.array(self.device.empty(blocked(self.exact).shape, self.dtype))
        self.convolve(*self.args, out=out, form=form, **setting)
        return self.device.get(self.device.view(self.to_nchw(out)))

    def stages(self, form: str, **setting: Any) -> dict[str, VariantWithCase]:
        """From upload to download, each checked on its own."""
        device, (x, w, _), y = self.device, self.host, self.result(form, **setting)

        def stage(call: Callable[[Any], Any], given: Any, expected: Any) -> VariantWithCase:
            return VariantWithCase(
                call, case=Case((given,), lambda _: expected, Tolerance(0, 0), None)
            )

        order = (0, 2, 5, 4, 3, 1) if form == "vector mad" else (0, 2, 5, 4, 1, 3)
        packed = w.reshape(len(w) // 4, 4, -1, 4, 3, 3).transpose(order)
        return {
            "filter repack": stage(lambda w: self.repack(w, form), device.asarray(w), packed),
            "upload": stage(device.asarray, x, x),
            "to NCHWC4": stage(self.to_nchwc4, device.asarray(x), blocked(x)),
            "convolution": self.variant(form, **setting),
            "back to NCHW": stage(self.to_nchw, device.asarray(blocked(y)), y),
            "download": stage(lambda y: device.get(device.view(y)), device.asarray(y), y),
        }


def _in_blocks(view: View) -> View:
    (_, channels, height, width), (_, by_channel, by_row, by_column) = view[2:4]
    strides = (4 * by_channel, by_row, by_column, by_channel)
    return view._replace(shape=(channels // 4, height, width, 4), strides=strides)
