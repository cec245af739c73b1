"""Whether one row has become slower or faster from one run to another."""

import math
from dataclasses import replace
from typing import NamedTuple

from kernellab.report.drift import Setting
from kernellab.results.comparison import TIME_COLUMNS
from kernellab.results.estimates import CALL, Speedup
from kernellab.results.folder import StoredRow

_CHANGES = ("faster", "slower")


class Change(NamedTuple):
    old_us: float
    new_us: float
    yardstick: float | None
    """The yardstick's new time over its old one, where that is a guide."""
    speedup: Speedup
    verdict: str
    is_drift: bool
    """It moved by more than the threshold, but unchanged code may move as far."""


def change_of(old: StoredRow, new: StoredRow, setting: Setting, threshold: float | None) -> Change:
    is_one_metric = old["metric"] == new["metric"]
    metric = new["metric"] if is_one_metric else CALL
    before, after = (_times(side, metric) for side in (old, new))
    if threshold is None:
        threshold = setting.threshold(metric)
        has_launches = old["launches"] > 0 or new["launches"] > 0
        drift = setting.drift(new, metric, min(before[0], after[0]), has_launches)
    else:
        drift = threshold
    found = plain = Speedup(*_ratio(before, after), threshold, metric)

    # The yardstick drifts as the device does. It is no guide to another, or to a GPU's host.
    is_paced = is_one_metric and setting.is_one_device and (setting.is_cpu or metric != CALL)
    yardstick = None
    if is_paced and old["yardsticks"] > 0 and new["yardsticks"] > 0:
        # Only its median is used: its own noise is no reason to doubt the row's times.
        yardstick = old["yardsticks"] / new["yardsticks"] / plain.ratio
        ratio, low, high = (each * yardstick for each in (plain.ratio, plain.low, plain.high))
        found = replace(plain, ratio=ratio, low=low, high=high)

    # A kernel need not drift as a copy does, so a change must show in plain times too.
    if found.verdict in _CHANGES and found.verdict != plain.verdict:
        found = replace(plain, low=min(found.low, plain.low), high=max(found.high, plain.high))
    is_drift = found.verdict in _CHANGES and any(
        replace(each, band=drift).verdict != found.verdict for each in (found, plain)
    )
    verdict = "inconclusive" if is_drift else found.verdict
    return Change(before[0], after[0], yardstick, found, verdict, is_drift)


def _times(row: StoredRow, metric: str) -> list[float]:
    """The median and its interval. A second metric has none stored, and borrows the first's."""
    scale = 1.0 if row["metric"] == metric else row["call_us"] / row["median_us"]
    return [row[column] * scale for column in TIME_COLUMNS]


def _ratio(old: list[float], new: list[float]) -> tuple[float, float, float]:
    """With its interval. The two runs' errors are independent, so they add in quadrature."""
    before, after = ([math.log(us) if us else -math.inf for us in side] for side in (old, new))
    centre = before[0] - after[0]
    below = math.hypot(before[0] - before[1], after[2] - after[0])
    above = math.hypot(before[2] - before[0], after[0] - after[1])
    return math.exp(centre), math.exp(centre - below), math.exp(centre + above)
