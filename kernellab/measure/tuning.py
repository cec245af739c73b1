"""`kl.tuning`: the block in which operators search for their fastest kernels."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernellab.devices.base import Device


class Outcome(NamedTuple):
    """Of one choice that a call makes."""

    operator: str
    winner: str
    default: str
    gain: float | None
    """The default's time over the winner's, if they were timed side by side."""
    seconds: float
    """What the search took. Zero if it was stored."""


@dataclass
class Block:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By the record's name."""
    is_open: bool = True


_block: contextvars.ContextVar[Block | None] = contextvars.ContextVar("block", default=None)
_is_tuning = contextvars.ContextVar("is_tuning", default=False)
is_tuning = _is_tuning.get  # Every call of an operator asks, so it is no Python function.
current_block = _block.get


@contextlib.contextmanager
def tuning() -> Iterator[None]:
    """Meanwhile, operators in this thread search for their fastest kernel, and remember it."""
    with new_block():
        yield


@contextlib.contextmanager
def new_block() -> Iterator[Block]:
    block = Block()
    try:
        with inside(block):
            yield block
    finally:
        block.is_open = False


@contextlib.contextmanager
def inside(block: Block | None) -> Iterator[None]:
    tokens = _block.set(block), _is_tuning.set(block is not None)
    try:
        yield
    finally:
        _block.reset(tokens[0])
        _is_tuning.reset(tokens[1])


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """While the present block is open, it runs inside that, on whichever thread calls it."""
    block = current_block()

    def call(*args: Any) -> Any:
        with inside(block if block and block.is_open else current_block()):
            return function(*args)

    return call


def key_of(device: Device, *parts: Any) -> list[str]:
    info = device.info
    return [info.name, info.runtime, info.driver, str(info.compute_units), *map(repr, parts)]
