"""On a GPU that the cost models were not fitted on, operators are tuned before they are timed."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from kernellab.devices.info import Info
from kernellab.kernels.dispatch.operator import forget
from kernellab.measure.tuning import Outcome
from kernellab.measure.variant import VariantsToTune
from kernellab.results.comparison import Comparison
from kernellab.results.recorder import Recorder

VARIABLE = "KERNELLAB_TUNE"
CAPTION = "Tuned on this device before they were timed"
_OURS = "kl."


def is_wanted(info: Info) -> bool:
    """The models were fitted on CPUs, and on Hopper under CUDA."""
    setting = os.environ.get(VARIABLE, "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"{VARIABLE} must be 0 or 1, not {setting!r}")
    return setting == "1" if setting else not (info.is_cpu or "wgmma" in info.instructions)


class Tuning:
    """An experiment's. It says what was tuned, in the output and in a table of the report."""

    def __init__(self, info: Info, recorder: Recorder) -> None:
        self._is_wanted, self._recorder = is_wanted(info), recorder
        self._outcomes: dict[str, dict[str, list[Outcome]]] = {}

    def compared(
        self, compare: Callable[..., Comparison], case: str, /, *args: Any, **options: Any
    ) -> Comparison:
        """If a variant is named for an operator, all are tuned, so none is at a disadvantage."""
        variants: Any = args[0] if args else options.get("variants")
        names = variants if self._is_wanted and isinstance(variants, Mapping) else ()
        if not any(str(name).startswith(_OURS) for name in names):
            self._outcomes.pop(case, None)
            return compare(*args, **options)
        forget()  # A prepared call would not say again what it was tuned to.
        if not args:
            del options["variants"]
        result = compare(marked := VariantsToTune(variants), *args[1:], **options)
        self._outcomes[case] = marked.outcomes
        for variant, outcomes in marked.outcomes.items():
            print(f"tuned {variant}: {'; '.join(map(_said, outcomes))}", flush=True)
        return result

    def record(self) -> None:
        """Of the cases that the experiment still has."""
        lines = [
            {"case": case, "variant": variant, "choice of": each.operator}
            | {"default": each.default, "winner": each.winner, "gain": _gain(each)}
            for case, by_variant in self._outcomes.items()
            if case in self._recorder.cases
            for variant, outcomes in by_variant.items()
            for each in outcomes
        ]
        self._recorder.tables.pop(CAPTION, None)
        self._recorder.is_tuned = bool(lines)
        if lines:
            self._recorder.tables[CAPTION] = pd.DataFrame(lines)
            changed = sum(line["winner"] != line["default"] for line in lines)
            print(
                f"kernellab's operators were tuned on this device, which changed {changed} of "
                f"{len(lines)} choices. With {VARIABLE}=0 the notebooks do not tune."
            )


def _gain(outcome: Outcome) -> str:
    return f"{outcome.gain:.2f}×" if outcome.gain and outcome.winner != outcome.default else ""


def _said(outcome: Outcome) -> str:
    if outcome.winner == outcome.default:
        return f"{outcome.operator} keeps its default"
    gain = f", {_gain(outcome)} as fast as its default" * bool(_gain(outcome))
    return f"{outcome.operator} takes {outcome.winner}{gain}"
