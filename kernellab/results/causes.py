"""Why a claim is reversed or has no effect, as far as the rows of results.csv tell."""

import math
from collections.abc import Iterator

import pandas as pd

from kernellab.results.claims import VERDICTS
from kernellab.results.comparison import ON_HOST
from kernellab.results.estimates import CALL, DEVICE
from kernellab.results.folder import StoredRow
from kernellab.results.tables import digits

NO_CAUSE = "No cause was found."
SETBACKS = (VERDICTS["slower"], VERDICTS["same"])
_REPLAY_TOLERANCE = 0.2
_FAR_FEWER, _HARDLY_FASTER = 0.6, 0.95
_AT_THE_CEILING = (0.9, 1.5)  # Far above a ceiling is a measuring fault, and explains nothing.
_FAR_BELOW_THE_CEILING = 0.6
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
    """Only what is known to bear on a claim's metric is called a cause, or listed as differing."""

    def __init__(self, results: pd.DataFrame, claims: pd.DataFrame) -> None:
        self._claims = claims.to_dict("records")
        self._rows = {
            (row["case"], row["variant"]): _known(row) for row in results.to_dict("records")
        }

    def of(self, claim: StoredRow) -> str:
        """Empty unless the claim is reversed or has no effect."""
        if claim["verdict"] not in SETBACKS:
            return ""
        new, old = (self._rows.get((claim["case"], claim[side])) for side in ("variant", "over"))
        if not (new and old):
            return NO_CAUSE
        if claim["metric"] == "error":
            return next(_rounding(new, old), NO_CAUSE)
        if claim["metric"] not in (DEVICE, CALL):
            found = []
        elif claim["verdict"] == VERDICTS["same"]:
            found = [*_same_kernels(claim, new, old), *_common_limit(claim, new, old)]
            found = found or [*self._spare_arithmetic(claim, new, old)][:1]
        else:
            found = [*self._remedy(claim, new)][:1] or [*_costs(claim, new, old)]
            found = found or [*_nothing_to_gain(claim, new, old)]
            found = found or [*_saving_in_vain(claim, new, old)]
        if found:
            return " ".join(found)
        differences = "; ".join(_differences(new, old))
        return f"{NO_CAUSE} What differs: {differences}." if differences else NO_CAUSE

    def _spare_arithmetic(self, claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
        """A third variant at the same setting, which saves far more arithmetic and gains little."""
        key, rows = "arithmetic_instructions", (old, new)
        if claim["metric"] != DEVICE or not all(key in row and "setting" in row for row in rows):
            return
        for (case, name), other in self._rows.items():
            if (
                case == claim["case"]
                and other.get("setting") == new["setting"] == old["setting"]
                and other.get(key, math.inf) <= _FAR_FEWER * new[key] < _FAR_FEWER * old[key]
                and other["median_us"] >= _HARDLY_FASTER * old["median_us"]
            ):
                yield (
                    f"Arithmetic does not set the time: a third kernel, “{name}”, cuts the "
                    f"arithmetic instructions from {old[key]:,.0f} to {other[key]:,.0f}, "
                    f"and still takes {other['median_us'] / old['median_us']:.0%} as long."
                )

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


def _same_kernels(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    kernels = new.get("library_kernels")
    if claim["metric"] == DEVICE and kernels and kernels == old.get("library_kernels"):
        yield f"The library launches the same for both: {kernels}."


def _rounding(new: StoredRow, old: StoredRow) -> Iterator[str]:
    """A cause only if the host, adding in each variant's order, gets the device's errors."""
    rows = (old, new)

    def is_near(key: str) -> bool:
        return all(
            math.isclose(
                row.get(key, math.nan), row.get("rms_error", math.nan), rel_tol=_REPLAY_TOLERANCE
            )
            for row in rows
        )

    def both(key: str) -> str:
        return " and ".join(f"{row[key]:.2g}" for row in rows)

    if is_near("storage_error"):
        yield (
            f"Rounding the result to its type sets both errors: that alone gives an RMS error of "
            f"{new['storage_error']:.2g}, and the device's are {both('rms_error')}."
        )
    elif is_near("replayed_error") and all(
        new.get(key, 0) > old.get(key, math.inf)
        for key in ("roundings", "replayed_error", "rms_error")
    ):
        yield (
            f"{old['variant']} rounds its running sum {old['roundings']:,.0f} times, and "
            f"{new['variant']} {new['roundings']:,.0f}. Replayed on the host, those two orders "
            f"give RMS errors of {both('replayed_error')}; the device's are {both('rms_error')}."
        )


def _common_limit(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    if any(row.get("metric") != claim["metric"] for row in (new, old)):
        if all(row.get("median_us", math.inf) < row.get("call_us", 0) / 2 for row in (new, old)):
            times = " and ".join(digits(row["median_us"]) for row in (old, new))
            yield f"The host sets the time: the device works for only {times} µs."
        return
    if limit := _limit_of_both(new, old):
        shares = sorted(row["share"] for row in (new, old))
        shown = " to ".join(dict.fromkeys(f"{share:.0%}" for share in shares))
        yield f"Both already run at {shown} of {limit}."


def _limit_of_both(new: StoredRow, old: StoredRow) -> str:
    least, most = _AT_THE_CEILING
    name = new.get("ceiling")
    if name and all(least <= row.get("share", 0) <= most for row in (new, old)):
        return _LIMITS.get(name, f"the {name}: arithmetic sets the time")
    return ""


def _nothing_to_gain(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    """At the ceiling a change can only cost. That explains the missing gain, but not the loss."""
    is_comparable = all(row.get("metric") == claim["metric"] for row in (new, old))
    if is_comparable and (limit := _limit_of_both(new, old)):
        yield f"Nothing to gain: “{old['variant']}” already runs at {old['share']:.0%} of {limit}."
        if old.get("ceiling") == "copy":
            yield "At that speed, whatever it reads again comes from a cache."
        yield f"What costs “{new['variant']}” its extra {_loss(claim):.0%} was not found."


def _saving_in_vain(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    """Less arithmetic, and no sooner for it. A share is of the ceiling that is nearest."""
    key = "arithmetic_instructions"
    share = max(row.get("share", math.inf) if "gflops" in row else math.inf for row in (old, new))
    is_fewer = new.get(key, math.inf) < old.get(key, math.nan)
    if claim["metric"] == DEVICE and is_fewer and share < _FAR_BELOW_THE_CEILING:
        yield (
            f"Fewer arithmetic instructions ({old[key]:,.0f} → {new[key]:,.0f}) need not save "
            f"time: the two use at most {share:.0%} of the device's arithmetic rate."
        )
        yield f"What costs the extra {_loss(claim):.0%} was not found."


def _loss(claim: StoredRow) -> float:
    return float(claim["value"] / claim["over_value"] - 1)


def _costs(claim: StoredRow, new: StoredRow, old: StoredRow) -> Iterator[str]:
    def rises(key: str) -> bool:
        return key in new and key in old and new[key] > old[key]

    name = new["variant"]
    if ON_HOST in new.get("note", "") and ON_HOST not in old.get("note", ""):
        yield f"{name} {ON_HOST}."
    if rises("launches"):
        yield f"{name} launches more kernels ({_change('launches', new, old)})."
    if claim["metric"] == CALL and new.get("metric") == DEVICE and not rises("median_us"):
        busy = f"{digits(new['median_us'])} µs of {digits(claim['value'])}"
        yield f"The extra time is the host's: in {name} the device works for only {busy}."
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
