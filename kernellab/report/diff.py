"""What changed between two runs, row by row."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from kernellab.results.estimates import CALL, Speedup, ratio_text
from kernellab.results.folder import Stored, read_run
from kernellab.results.tables import digits

GPU_THRESHOLD, CPU_THRESHOLD = 0.05, 0.25
_BAD = ("wrong", "failed")
_PLAIN = ("median_us", "low_us", "high_us")
_PACED = ("yardsticks", "yardsticks_low", "yardsticks_high")

Key = tuple[str, str, str]
"""Experiment, case and variant."""


class Diff(NamedTuple):
    rows: pd.DataFrame
    notes: list[str]
    """What else differs: rows that came, went or changed status; the device; versions."""
    regressions: list[str]


def read_threshold(text: str | None) -> float | None:
    """10%, or a fraction such as 0.1. A bare 10 could be either."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or not (match[2] or float(match[1]) < 1):
        raise ValueError(f"the threshold must be like 10% or 0.1, not {text!r}")
    return float(match[1]) / (100 if match[2] else 1)


def diff(old_run: Path, new_run: Path, threshold: float | None = None) -> Diff:
    olds, news = ({each.name: each for each in read_run(run)} for run in (old_run, new_run))
    old_rows, new_rows = _rows(olds), _rows(news)
    if old_rows and new_rows and old_rows.keys().isdisjoint(new_rows):
        raise ValueError("the two runs have no experiment, case and variant in common")
    lines, notes = [], []
    regressions = [f"{name} failed: {each.error}" for name, each in news.items() if each.error]
    for name in sorted(olds.keys() & news.keys()):
        notes += _circumstances(olds[name], news[name])
    for key in {**old_rows, **new_rows}:
        old, new, name = old_rows.get(key), new_rows.get(key), ", ".join(key)
        if new and new["status"] in _BAD and (not old or old["status"] not in _BAD):
            regressions.append(f"{name} is now {new['status']}: {new['reason']}")
        elif not old or not new:
            notes.append(f"{name} is {'new' if new else 'gone'}")
        elif old["status"] != "ok" or new["status"] != "ok":
            if (old["status"], new["status"]) != ("unavailable",) * 2:
                notes.append(f"{name} was {old['status']} and is {new['status']}")
        else:
            devices = [side[key[0]].record["device"] for side in (olds, news)]
            line, found = _compared(old, new, devices, threshold)
            lines.append(dict(zip(("experiment", "case", "variant"), key, strict=True)) | line)
            if found.verdict == "slower":
                regressions.append(f"{name} takes {1 / found.ratio:.2f} times as long")
    return Diff(pd.DataFrame(lines), list(dict.fromkeys(notes)), regressions)


def _rows(experiments: dict[str, Stored]) -> dict[Key, dict[Any, Any]]:
    records = (row for each in experiments.values() for row in each.results.to_dict("records"))
    return {(row["experiment"], row["case"], row["variant"]): row for row in records}


def _compared(
    old: dict[Any, Any], new: dict[Any, Any], devices: list[Any], threshold: float | None
) -> tuple[dict[str, str], Speedup]:
    metric = new["metric"] if old["metric"] == new["metric"] else CALL
    is_cpu = "CPU" in (device.get("kind") for device in devices)
    if threshold is None:
        threshold = CPU_THRESHOLD if is_cpu or metric == CALL else GPU_THRESHOLD
    # The yardstick drifts as the device does. It is no guide to another, or to a GPU's host.
    is_paced = devices[0]["name"] == devices[1]["name"] and (is_cpu or metric != CALL)
    columns = _PLAIN if old["metric"] == new["metric"] else ("call_us",) * 3
    found = plain = Speedup(*_ratio(old, new, columns), threshold, metric)
    drift = ""
    if columns == _PLAIN and is_paced and all(s.get("yardsticks", 0) > 0 for s in (old, new)):
        found = Speedup(*_ratio(old, new, _PACED), threshold, metric)
        drift = f"{found.ratio / plain.ratio - 1:+z.0%}" if plain.ratio else ""
        # A kernel need not drift as a copy does, so a change must show in plain times too.
        if found.verdict in ("faster", "slower") and found.verdict != plain.verdict:
            ends = min(found.low, plain.low), max(found.high, plain.high)
            found = Speedup(plain.ratio, *ends, threshold, metric)
    interval = ratio_text(found.ratio, found.low, found.high)
    return {
        "old µs": digits(old[columns[0]]),
        "new µs": digits(new[columns[0]]),
        "yardstick": drift,
        "speed-up (95% interval)": interval + ", by call" * (metric == CALL),
        "verdict": found.verdict,
    }, found


def _ratio(
    old: dict[Any, Any], new: dict[Any, Any], columns: tuple[str, ...]
) -> tuple[float, float, float]:
    """With its interval. The two runs' errors are independent, so they add in quadrature."""
    before, after = ([_logarithm(side[column]) for column in columns] for side in (old, new))
    centre = before[0] - after[0]
    below = math.hypot(before[0] - before[1], after[2] - after[0])
    above = math.hypot(before[2] - before[0], after[0] - after[1])
    return math.exp(centre), math.exp(centre - below), math.exp(centre + above)


def _logarithm(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _circumstances(old: Stored, new: Stored) -> list[str]:
    def facts(stored: Stored) -> dict[str, Any]:
        record = stored.record
        device = record.get("device", {})
        parameters = record.get("parameters", {}) | stored.execution.get("parameters", {})
        return {
            **{"device": device.get("name"), "runtime": device.get("runtime")},
            **{"driver": device.get("driver"), "kernellab's commit": record.get("commit")},
            **record.get("versions", {}),
            **{f"{stored.name}'s {name}": value for name, value in parameters.items()},
        }

    if not (old.record and new.record):
        return []
    before, after = facts(old), facts(new)
    return [
        f"{name}: {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
