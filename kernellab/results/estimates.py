"""Medians, ratios, their intervals, and what those say."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

DEVICE, CALL = "device time", "call time"
GPU_BAND, HOST_BAND = 0.01, 0.05
_RESAMPLES = 2000
_FEWEST_ROUNDS = 6  # Even the whole range of five values misses the median one time in 16.


@dataclass(frozen=True)
class Speedup:
    """The other variant's time over this one's, with its 95% interval."""

    ratio: float
    low: float
    high: float
    band: float
    metric: str
    doubt: str = ""
    """What the two variants' notes say against it."""
    is_believable: bool = True

    @property
    def verdict(self) -> str:
        """One of faster, slower, same and inconclusive."""
        upper = 1 + self.band
        if not self.is_believable:
            return "inconclusive"
        if self.low > upper:
            return "faster"
        if self.high < 1 / upper:
            return "slower"
        return "same" if self.low >= 1 / upper and self.high <= upper else "inconclusive"

    def __float__(self) -> float:
        return self.ratio

    def __str__(self) -> str:
        text = f"{ratio_text(self.ratio, self.low, self.high)} by {self.metric}: {self.verdict}"
        return f"{text} (but {self.doubt})" if self.doubt else text

    __repr__ = __str__


def ratio_text(ratio: float, low: float, high: float) -> str:
    return f"{ratio:.3f}× ({low:.3f} to {high:.3f})"


def band_for(metric: str, band: float) -> float:
    """Call time is spent on a CPU, and is as noisy as one."""
    return max(band, HOST_BAND) if metric == CALL else band


def median_interval(
    values: Sequence[float], seed: int, tick: float = 0.0
) -> tuple[float, float, float]:
    return _bootstrap((values,), _median, seed, tick)


def speedup(
    variant: Sequence[float],
    over: Sequence[float],
    *,
    band: float,
    metric: str,
    seed: int,
    among: int = 1,
    tick: float = 0.0,
) -> Speedup:
    """From each side's time in the same rounds. Rounds are resampled whole, so drift cancels."""

    def ratio(ours: Any, theirs: Any, axis: int = -1) -> Any:
        return _median(theirs, axis) / _median(ours, axis)

    estimate = _bootstrap((variant, over), ratio, seed, tick, among)
    return Speedup(*estimate, band_for(metric, band), metric)


def _median(values: Any, axis: int = -1) -> Any:
    """For many short rows, sorting is several times quicker than `np.median`."""
    ordered, count = np.sort(values, axis), values.shape[axis]
    return (ordered.take((count - 1) // 2, axis) + ordered.take(count // 2, axis)) / 2


def _bootstrap(
    data: tuple[Sequence[float], ...],
    statistic: Callable[..., Any],
    seed: int,
    tick: float,
    among: int = 1,
) -> tuple[float, float, float]:
    from scipy import stats

    arrays = [np.asarray(values, float) for values in data]
    centre = float(statistic(*arrays))
    if len(arrays[0]) < _FEWEST_ROUNDS:
        return centre, 0.0, math.inf
    interval = stats.bootstrap(
        arrays,
        statistic,
        paired=True,
        vectorized=True,
        # Bonferroni's correction. Thinner tails need more resamples to be seen at all.
        confidence_level=1 - 0.05 / among,
        n_resamples=max(_RESAMPLES, 400 * among),
        method="percentile",
        rng=np.random.default_rng(seed),
    ).confidence_interval
    # A steady kernel reads the same tick of the timer every time, which is not the same as exact.
    blur = 1 + math.hypot(*(tick / 2 / float(np.median(values)) for values in arrays))
    return centre, min(float(interval.low), centre / blur), max(float(interval.high), centre * blur)


def tick_of(readings: Iterable[float]) -> float:
    """The timer's step, as the least difference between its readings."""
    steps = np.diff(np.unique(np.round(list(readings), 3)))
    return float(steps.min()) if len(steps) else 0.0


def median_half_width(values: Sequence[float]) -> float:
    """Half a 95% interval of the median, relative to it. It comes from ranks, so it is cheap."""
    ordered, count = sorted(values), len(values)
    if count < 2:
        return math.inf
    rank = max(0, math.floor((count - 1.96 * math.sqrt(count)) / 2))
    return (ordered[-1 - rank] - ordered[rank]) / 2 / ordered[count // 2]
