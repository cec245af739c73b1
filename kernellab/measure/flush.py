"""Empty the caches by reading a buffer that is larger than they are."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.measure.tools import HARNESS, launch, scrambled

_MIB = 1 << 20
_LINE = 64
_STREAMS, _LINES_A_STREAM = 8, 2048
_STRETCH = _STREAMS * _LINES_A_STREAM * _LINE
_FAR_LARGER = 8


@dataclass
class PrivateData:
    """Small buffers that no variant touches, so that they stay out of the cache once they are."""

    flushes_before_last_use: float = math.inf


class Flush:
    def __init__(self, device: Device) -> None:
        self._device, info = device, device.info
        self._sink = device.empty((1,), np.uint32)
        # OpenCL on a GPU may report only the L1 caches, hence the large minimum.
        wanted = max(4 * info.cache_bytes, 256 * _MIB)
        if info.is_cpu:
            wanted = max(2 * info.cache_bytes, 32 * _MIB)
        self._nbytes = max(min(wanted, info.memory_bytes // 8) // _STRETCH, 1) * _STRETCH
        self._short_nbytes = max(16, 4 * info.compute_units) * _MIB  # Twice a core's own caches.
        self.is_long = info.is_cpu and self._nbytes >= _FAR_LARGER * self._short_nbytes
        """Whether it is worth sparing: a few cores with a whole server's cache, say."""
        self.count = 0
        """Of whole flushes."""

    def __call__(self, private: PrivateData | None = None) -> None:
        """Before work on any data, or on these alone."""
        if self.is_long and private and private.flushes_before_last_use < self.count:
            self._read_last(self._short_nbytes)
        else:
            self._read_last(self._nbytes)
            self.count += 1

    def release(self) -> None:
        """Give the buffer back until the next flush."""
        vars(self).pop("_ballast", None)

    def _read_last(self, nbytes: int) -> None:
        device, ballast = self._device, self._ballast
        part = ballast._replace(offset=ballast.offset + self._nbytes - nbytes, shape=(nbytes // 4,))
        if device.info.is_cpu:
            kernel = device.kernel(HARNESS, "stretch_evict")
            arguments = (*device.pointer(part), np.uint32(_LINES_A_STREAM), np.uint32(0))
            kernel(nbytes // _STRETCH, 1, *arguments, *device.pointer(self._sink))
        else:
            launch(device, "evict", nbytes // _LINE, part, np.uint32(0), self._sink)

    @functools.cached_property
    def _ballast(self) -> View:
        return scrambled(self._device, self._nbytes)
