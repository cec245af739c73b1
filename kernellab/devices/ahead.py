"""Compile many kernels at once, on all cores, in place of each at its first use."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kernellab.devices.base import Device


class _Missing(BaseException):
    """Not an Exception, which the call might handle."""


def compile_ahead(device: Device, calls: Iterable[Callable[[], Any]]) -> None:
    """Each call is cut short at a kernel that it lacks, and is made again once that is there.

    A call that fails is dropped: its first real use will say why.
    """
    waiting = list(calls)
    while waiting:
        needs = [(call, need) for call in waiting if (need := _first_missing(device, call))]
        with ThreadPoolExecutor() as pool:
            builds = {
                key: pool.submit(functools.partial(device.kernel, *key[:2], **dict(key[2:])))
                for key in dict.fromkeys(need for _, need in needs)
            }
        waiting = [call for call, need in needs if not builds[need].exception()]


def _first_missing(device: Device, call: Callable[[], Any]) -> tuple[Any, ...] | None:
    def refuse(key: tuple[Any, ...]) -> None:
        raise _Missing(key)

    device.before_compile = refuse
    try:
        with contextlib.suppress(Exception):
            call()
    except _Missing as missing:
        return tuple(missing.args[0])
    finally:
        device.before_compile = None
    return None
