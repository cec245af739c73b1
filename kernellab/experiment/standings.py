"""Our operator beside the best of its peers, case by case."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from kernellab.results.comparison import Comparison
from kernellab.results.estimates import CALL, DEVICE, Speedup, ratio_text
from kernellab.results.tables import digits

_COPY_SPEED = "copy speed"


def standings(
    results: Mapping[str, Comparison],
    ours: str,
    bests: Mapping[str, tuple[str, Speedup] | None],
    targets: Mapping[str, Any],
) -> pd.DataFrame:
    """A ratio is the best peer's time over ours.

    A target has a device, a floor and a goal, and may name the one peer that they are set against.
    """
    lines = []
    for case, result in results.items():
        line = {"case": case, f"{ours}, µs": result.row(ours).status}
        lines.append(line)
        if result.row(ours).status != "ok":
            continue
        row = result.frame.set_index("variant").loc[ours].dropna().to_dict()
        line[f"{ours}, µs"] = digits(row["median_us"])
        if "gflops" in row:
            line |= {"by": row.get("kernels", ""), "GFLOPS": digits(row["gflops"])}
        elif "gb_per_s" in row:
            line["GB/s"] = digits(row["gb_per_s"])
        if "share" in row:
            line["of ceiling"] = f"{row['share']:.1%}"
        if (best := bests[case]) is None:
            continue
        peer, speedup = best
        if speedup.metric != row["metric"]:
            line["our call, µs"] = digits(row["call_us"])
        line["best peer"] = f"{peer}, {digits(result.median(peer, speedup.metric) or 0)} µs"
        line["ratio"] = ratio_text(speedup.ratio, speedup.low, speedup.high)
        if speedup.metric == CALL:
            line["ratio"] += ", by call"
        if (target := targets.get(case)) and target.floor:
            named = getattr(target, "target_peer", "")
            metric = CALL if speedup.metric == CALL else None  # It may have no device time.
            if rival := best_peer(result, ours, [named], metric) if named else best:
                line |= _marks(target, named, rival[1].ratio, row.get("share", 0))
    table = pd.DataFrame(lines).fillna("")
    # The ratio comes second, where a narrow screen still shows it.
    return table[sorted(table, key=lambda column: column not in ("case", "ratio"))]


def details(results: Mapping[str, Comparison]) -> pd.DataFrame:
    """Every variant that ran: its three times, and how many values are not the reference's."""
    lines = [
        {"case": case, "variant": name}
        | {"device µs": digits(us) if (us := result.median(name, DEVICE)) else ""}
        | {"call µs": digits(result.median(name, CALL) or 0)}
        | {"first call ms": digits(row.facts["first_call_us"] / 1e3)}
        | {"values that differ": f"{row.facts['inexact']:,}" if "inexact" in row.facts else ""}
        for case, result in results.items()
        for name, row in result.rows.items()
        if row.status == "ok"
    ]
    return pd.DataFrame(lines)


def best_peer(
    result: Comparison, ours: str, peers: Collection[str] = (), metric: str | None = None
) -> tuple[str, Speedup] | None:
    """The peer that we beat by least, and our speed-up over it."""
    timed = [name for name, row in result.rows.items() if row.status == "ok"]
    rivals = [name for name in timed if name != ours and ours in timed and name in (peers or timed)]
    speedups = [(name, result.speedup(ours, over=name, metric=metric)) for name in rivals]
    return min(speedups, key=lambda each: each[1].ratio, default=None)


def _marks(target: Any, peer: str, ratio: float, share: float) -> dict[str, str]:
    def mark(aim: str) -> str:
        is_met = min(ratio, share) >= 1 if aim == _COPY_SPEED else ratio >= float(aim)
        text = f"{aim}: {'met' if is_met else 'missed'}"
        return f"{text} ({ratio:.2f} over {peer})" if peer else text

    marks = {f"floor ({target.target_device})": mark(target.floor)}
    return marks | ({"goal": mark(target.goal)} if target.goal else {})
