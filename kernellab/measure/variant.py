"""One of the ways to do the work that `compare` compares."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from numpy.typing import DTypeLike

from kernellab.measure.closeness import Tolerance
from kernellab.measure.tuning import Outcome


@dataclass(frozen=True)
class Variant:
    """A callable that wants its arrays in another form. Converting them is not timed."""

    call: Callable[..., Any]
    _: KW_ONLY
    host: bool = False
    """Give it NumPy copies of the arrays. It is then timed on the host's clock."""
    convert: Callable[[Any], Any] | None = None
    """Applied to each array and to `out`. It must share memory, as `torch.from_dlpack` does."""


@dataclass(frozen=True, eq=False)
class Case:
    """What variants are given, and what they are checked against."""

    args: tuple[Any, ...]
    reference: Callable[..., Any] | Variant | None
    tolerance: Tolerance
    out_dtype: DTypeLike | None
    kwargs: dict[str, Any] = field(default_factory=dict)
    in_place: tuple[int, ...] = ()
    reset: Callable[[], Any] | None = None
    fresh: Callable[[], Any] | None = None


@dataclass(frozen=True, kw_only=True)
class VariantWithCase(Variant):
    """Lets variants with different operands, such as one for each type, share the same rounds."""

    case: Case


class MissingVariant(Variant):
    """Its call takes no arguments, and only says why it cannot run."""


class VariantsToTune(dict[str, Any]):
    """`compare` calls each of these inside `kl.tuning()`, after its first call and check."""

    def __init__(self, variants: Mapping[str, Any]) -> None:
        super().__init__(variants)
        self.outcomes: dict[str, list[Outcome]] = {}
        """Of those that called an operator with a choice to make."""


def takes_out(call: Callable[..., Any], positional: int) -> bool:
    """Whether `out=` can be passed after this many positional arguments."""
    if str(getattr(call, "__module__", "")).partition(".")[0] == "jax":
        return False  # jax.numpy's functions have NumPy's `out`, only to refuse it.
    try:
        signature = inspect.signature(call)
        signature.bind_partial(*[None] * positional, out=None)
    except (TypeError, ValueError):
        return False
    return "out" in signature.parameters
