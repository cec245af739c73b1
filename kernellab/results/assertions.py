"""A comparison as a test."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kernellab.results.estimates import ratio_text

if TYPE_CHECKING:
    from kernellab.results.comparison import Comparison

Sampler = Callable[[Sequence[str], float, float], "Comparison"]
"""Times these variants anew, with this band and this budget."""
samplers: "weakref.WeakKeyDictionary[Comparison, Sampler]" = weakref.WeakKeyDictionary()
"""Of the latest comparison alone, since a sampler keeps the arguments alive."""
_BUDGETS_S = (1.0, 4.0, 16.0)


def require_ok(result: "Comparison", names: Sequence[str] = ()) -> None:
    """A variant that is named may not be unavailable either."""
    __tracebackhide__ = True
    rows = [*map(result.row, names or result.rows)]
    may_be_missing = not names and any(row.status == "ok" for row in rows)
    allowed = ("ok", "unavailable") if may_be_missing else ("ok",)
    if bad := [f"{r.variant} is {r.status}: {r.reason}" for r in rows if r.status not in allowed]:
        raise AssertionError("\n".join(bad))


def require_not_slower(result: "Comparison", variant: str, than: str, by: float) -> None:
    __tracebackhide__ = True
    if not 0 <= by < math.inf:
        raise ValueError(f"by must be a fraction, zero or more, not {by!r}")
    original, sampler, least = result, samplers.get(result), 1 / (1 + by)
    try:
        for look, budget in enumerate([0.0, *(_BUDGETS_S if sampler else ())]):
            if sampler and look:  # With no band, it samples until the budget is spent.
                result = sampler([variant, than], 0.0, budget)
            require_ok(result, [variant, than])
            # Each look is another chance of a false alarm, so the interval is wider.
            found = result.speedup(variant, than, among=len(_BUDGETS_S) + 1)
            if result.doubts(variant):
                raise AssertionError(f"the time of {variant} cannot be trusted: {found.doubt}")
            if found.low >= least:
                return
            times = ratio_text(*(1 / max(r, 1e-12) for r in (found.ratio, found.high, found.low)))
            words = f"{variant} takes {times} the {found.metric} of {than}; the limit is {1 + by:g}"
            if found.high < least:
                raise AssertionError(f"{words}, so it is slower")
    finally:
        if sampler:
            samplers[original] = sampler
    advice = "Use a quieter device, or a larger by=" if sampler else "Pass a larger budget="
    raise AssertionError(f"{words}, so it cannot be told whether it is slower. {advice}.")
