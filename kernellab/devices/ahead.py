"""Compile many kernels at once, on all cores, in place of each at its first use."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from kernellab.devices.base import SPARE_BYTES, Device, Kernel


class _Need(NamedTuple):
    key: Hashable
    build: Callable[[], Kernel]


class _Missing(BaseException):
    """Not an Exception, which the call might handle."""


def compile_ahead(device: Device, calls: Iterable[Callable[[], Any]]) -> None:
    """Each call is cut short at a kernel that it lacks, and is made again once that is there.

    A call that fails is dropped: its first real use will say why.
    """
    if not device.compiles_in_parallel:
        for call in calls:
            _rehearse(device, call)
        return
    waiting = list(calls)
    while waiting:
        needs = [(call, need) for call in waiting if (need := _first_missing(device, call))]
        # A build silences its compiler, but threads would undo one another's filters.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor() as pool:
            distinct = {need.key: need.build for _, need in needs}
            builds = {key: pool.submit(build) for key, build in distinct.items()}
        waiting = [call for call, need in needs if not builds[need.key].exception()]


def _rehearse(device: Device, call: Callable[[], Any]) -> None:
    device.release_spare_memory(SPARE_BYTES)
    with contextlib.suppress(Exception):
        call()


def _first_missing(device: Device, call: Callable[[], Any]) -> _Need | None:
    caller = threading.current_thread()

    def refuse(key: Hashable, build: Callable[[], Kernel]) -> None:
        if threading.current_thread() is caller:  # Others share the device, and go on as ever.
            raise _Missing(key, build)

    device.before_compile = refuse
    try:
        _rehearse(device, call)
    except _Missing as missing:
        return _Need(*missing.args)
    finally:
        device.before_compile = None
    return None
