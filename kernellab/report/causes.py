"""Why a claim is reversed or has no effect, as far as the stored rows tell."""

import math
from collections.abc import Iterator

import pandas as pd

from kernellab.results.claims import VERDICTS
from kernellab.results.comparison import ON_HOST
from kernellab.results.estimates import CALL, DEVICE
from kernellab.results.folder import Stored, StoredRow
from kernellab.results.tables import digits

NO_CAUSE = "No cause was found."
_AT_THE_CEILING = (0.9, 1.5)  # Far above a ceiling is a measuring fault, and explains nothing.
_LIMITS = {
    "copy": "a plain copy's speed: memory bandwidth sets the time",
    "empty launch": "an empty kernel's speed: the launch sets the time",
}
_RESOURCES = {
    "launches": ("launches", "{:,.0f}"),
    "registers": ("registers", "{:,.0f}"),
    "local_bytes": ("local memory", "{:,.0f} B"),
    "shared_bytes": ("shared memory", "{:,.0f} B"),
    "occupancy": ("occupancy", "{:.0%}"),
}


class Causes:
    """Only what is known to cost time is called a cause. Other differences are listed as such."""

    def __init__(self, stored: Stored) -> None:
        self._claims = stored.claims.to_dict("records")
        self._rows = {
            (row["case"], row["variant"]): _known(row) for row in stored.results.to_dict("records")
        }

    def of(self, claim: StoredRow) -> str:
        """Empty unless the claim is reversed or has no effect."""
        if claim["verdict"] not in (VERDICTS["slower"], VERDICTS["same"]):
            return ""
        new, old = (self._rows.get((claim["case"], claim[side])) for side in ("variant", "over"))
        if not (new and old):
            return NO_CAUSE
        found = []
        if claim["metric"] in (DEVICE, CALL):
            if claim["verdict"] == VERDICTS["same"]:
                found = [*_common_limit(claim, new, old)]
            else:
                found = [*_costs(claim, new, old)] or [*self._remedy(claim, new)][:1]
        if found:
            return " ".join(found)
        differences = "; ".join(_differences(new, old))
        return f"{NO_CAUSE} What differs: {differences}." if differences else NO_CAUSE

    def _remedy(self, claim: StoredRow, slow: StoredRow) -> Iterator[str]:
        """Another claim, which starts from the same measurement and wins the loss back."""
        for other in self._claims:
            twin = self._rows.get((other["case"], other["over"]), {})
            if (
                other["verdict"] == VERDICTS["faster"]
                and other["case"] != claim["case"]
                and other["claim"] != claim["claim"]
                and other["metric"] == claim["metric"]
                and other["value"] < claim["over_value"]
                and _is_same_work(slow, twin)
            ):
                yield (
                    f"Likely cause: “{other['claim']}” holds. There {other['over']} does the same "
                    f"work in the same time, {digits(other['over_value'])} µs, and "
                    f"{other['variant']} takes {digits(other['value'])} µs."
                )


def _known(row: StoredRow) -> StoredRow:
    known = {key: value for key, value in row.items() if not pd.isna(value) and value != ""}
    return known | ({"launches": known["all_launches"]} if "all_launches" in known else {})


def _is_same_work(one: StoredRow, other: StoredRow) -> bool:
    rate = "gflops" if "gflops" in one else "gb_per_s"
    return (
        all(key in row for key in ("kernels", rate) for row in (one, other))
        and all(one.get(key) == other.get(key) for key in ("kernels", *_RESOURCES))
        and all(math.isclose(one[key], other[key], rel_tol=0.02) for key in ("median_us", rate))
    )


def _common_limit(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    if any(row.get("metric") != claim["metric"] for row in (new, old)):
        if all(row.get("median_us", math.inf) < row.get("call_us", 0) / 2 for row in (new, old)):
            times = " and ".join(digits(row["median_us"]) for row in (old, new))
            yield f"The host sets the time: the device works for only {times} µs."
        return
    least, most = _AT_THE_CEILING
    shares = sorted(row.get("share", 0) for row in (new, old))
    if least <= shares[0] and shares[1] <= most and (name := new.get("ceiling")):
        limit = _LIMITS.get(name, f"the {name}: arithmetic sets the time")
        shown = " to ".join(dict.fromkeys(f"{share:.0%}" for share in shares))
        yield f"Both already run at {shown} of {limit}."


def _costs(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    def rises(key: str) -> bool:
        return key in new and key in old and new[key] > old[key]

    name = new["variant"]
    if ON_HOST in new.get("note", "") and ON_HOST not in old.get("note", ""):
        yield f"{name} {ON_HOST}."
    if rises("launches"):
        yield f"{name} launches more kernels ({_change('launches', new, old)})."
    if claim["metric"] == CALL and new.get("metric") == DEVICE and not rises("median_us"):
        device_us = digits(new["median_us"])
        yield f"The extra time is the host's: in {name} the device works for only {device_us} µs."
        return
    if rises("local_bytes"):
        yield f"{name} has more spills or arrays in {_change('local_bytes', new, old)}."
    if new.get("occupancy", math.inf) < old.get("occupancy", 0):
        keys = ["occupancy", *filter(rises, ("registers", "shared_bytes"))]
        changes = ", ".join(_change(key, new, old) for key in keys)
        yield f"{name} keeps fewer threads resident ({changes})."


def _change(key: str, new: StoredRow, old: StoredRow) -> str:
    name, form = _RESOURCES.get(key, (key.removeprefix("count: "), "{:,.0f}"))
    return f"{name} {form.format(old[key])} → {form.format(new[key])}"


def _differences(new: StoredRow, old: StoredRow) -> Iterator[str]:
    changed = [key for key in new if key in old and new[key] != old[key]]
    yield from (_change(key, new, old) for key in _RESOURCES if key in changed)
    if counts := [_change(key, new, old) for key in changed if key.startswith("count: ")]:
        yield f"PTX instructions ({', '.join(counts)})"
