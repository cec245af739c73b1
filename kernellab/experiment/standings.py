"""Our operator beside the best of its peers, case by case."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from kernellab.results.comparison import Comparison
from kernellab.results.estimates import CALL, ratio_text
from kernellab.results.tables import digits

_COPY_SPEED = "copy speed"


def standings(
    results: Mapping[str, Comparison], ours: str, targets: Mapping[str, Any]
) -> pd.DataFrame:
    """A ratio is the best peer's time over ours. A target has a device, a floor and a goal."""
    lines = []
    for case, result in results.items():
        line = {"case": case, f"{ours}, µs": result.row(ours).status}
        lines.append(line)
        if result.row(ours).status != "ok":
            continue
        row = result.frame.set_index("variant").loc[ours].to_dict()
        line[f"{ours}, µs"] = digits(row["median_us"])
        if pd.notna(row["gb_per_s"]):
            line["GB/s"] = digits(row["gb_per_s"])
        if pd.notna(row["share"]):
            line["of ceiling"] = f"{row['share']:.1%}"
        speedups = {
            peer.variant: result.speedup(ours, over=peer.variant)
            for peer in result.rows.values()
            if peer.status == "ok" and peer.variant != ours
        }
        if not speedups:
            continue
        best = min(speedups, key=lambda peer: speedups[peer].ratio)
        speedup = speedups[best]
        if speedup.metric != row["metric"]:
            line["our call, µs"] = digits(row["call_us"])
        line["best peer"] = f"{best}, {digits(result.median(best, speedup.metric) or 0)} µs"
        line["ratio"] = ratio_text(speedup.ratio, speedup.low, speedup.high)
        if speedup.metric == CALL:
            line["ratio"] += ", by call"
        if (target := targets.get(case)) and target.floor:
            line["target for"] = target.target_device
            line["floor"] = _mark(target.floor, speedup.ratio >= float(target.floor))
            if target.goal == _COPY_SPEED:
                line["goal"] = _mark(target.goal, speedup.ratio >= 1 and row["share"] >= 1)
            else:
                line["goal"] = _mark(target.goal, speedup.ratio >= float(target.goal))
    return pd.DataFrame(lines).fillna("")


def _mark(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'missed'}"
