"""Results as people read them."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd


def digits(value: float) -> str:
    """Four significant digits or the whole part, and never an exponent."""
    if not value or not math.isfinite(value):
        return f"{value:g}".replace("inf", "∞")
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def _whole(value: float) -> str:
    return f"{value:,.0f}"


_SHOWN: dict[str, tuple[str, Callable[[Any], str]]] = {
    "call_us": ("call µs", digits),
    "first_call_us": ("first call ms", lambda us: digits(us / 1e3)),
    "gb_per_s": ("GB/s", digits),
    "gflops": ("GFLOPS", digits),
    "share": ("of ceiling", "{:.0%}".format),
    "launches": ("launches", _whole),
    "registers": ("registers", _whole),
    "local_bytes": ("local B", _whole),
    "shared_bytes": ("shared B", _whole),
    "occupancy": ("occupancy", "{:.0%}".format),
}


def readable(frame: pd.DataFrame) -> pd.DataFrame:
    """One comparison's rows as text, without the columns that are empty."""
    shown = _SHOWN | {
        c: (c.removeprefix("count: "), _whole) for c in frame.columns if c.startswith("count: ")
    }
    if ceilings := [*frame["ceiling"][frame["share"].notna()]]:
        shown["share"] = (f"of {ceilings[0]}", shown["share"][1])
    lines = []
    for record in frame.to_dict("records"):
        known = {key: value for key, value in record.items() if not pd.isna(value)}
        if "all_launches" in known:
            known["launches"] = known["all_launches"]
        line = {"variant": known.get("variant", ""), "median µs": "", "95% interval": ""}
        if known["status"] == "ok":
            line["median µs"] = digits(known["median_us"])
            line["95% interval"] = f"{digits(known['low_us'])} to {digits(known['high_us'])}"
            remarks = [known["metric"] == "call time" and "call time", known.get("note")]
            remarks.insert(0, known.get("cache") == "warm" and "warm cache")
        else:
            remarks = [known["status"], known.get("reason")]
        for column, (heading, show) in shown.items():
            line[heading] = show(known[column]) if column in known else ""
        line["max error"] = f"{known['max_error']:.2g}" if known.get("max_error") else ""
        lines.append(line | {"remarks": ": ".join(filter(None, remarks))})
    table = pd.DataFrame(lines)
    return table.loc[:, (table != "").any()]
