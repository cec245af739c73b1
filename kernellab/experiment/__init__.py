"""A notebook's handle: its parameters and cases in; its comparisons, claims and figures saved."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernellab.experiment.handle import Experiment

__all__ = ["Experiment"]


def __getattr__(name: str) -> Any:
    """The runner reads case files through this package, and has no use for matplotlib yet."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kernellab.experiment.handle import Experiment

    return Experiment
