"""`kl.tuning`, and how an operator finds what an earlier search chose."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from kernellab.devices.base import Device

_is_tuning = contextvars.ContextVar("is_tuning", default=False)


@contextlib.contextmanager
def tuning() -> Iterator[None]:
    """Meanwhile, operators in this thread search for their fastest kernel, and remember it."""
    token = _is_tuning.set(True)
    try:
        yield
    finally:
        _is_tuning.reset(token)


def is_tuning() -> bool:
    return _is_tuning.get()


def key_of(device: Device, *parts: Any) -> list[str]:
    info = device.info
    return [info.name, info.runtime, info.driver, str(info.compute_units), *map(repr, parts)]
