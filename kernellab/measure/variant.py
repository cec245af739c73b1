"""One of the ways to do the work that `compare` compares."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Variant:
    """A callable that wants its arrays in another form. Converting them is not timed."""

    call: Callable[..., Any]
    _: KW_ONLY
    host: bool = False
    """Give it NumPy copies of the arrays. It is then timed on the host's clock."""
    convert: Callable[[Any], Any] | None = None
    """Applied to each array and to `out`. It must share memory, as `torch.from_dlpack` does."""


def takes_out(call: Callable[..., Any], positional: int) -> bool:
    """Whether `out=` can be passed after this many positional arguments."""
    try:
        signature = inspect.signature(call)
        signature.bind_partial(*[None] * positional, out=None)
    except (TypeError, ValueError):
        return False
    return "out" in signature.parameters
