"""What changed between two runs, row by row."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from kernellab.report.drift import setting_of
from kernellab.report.row_change import Change, change_of
from kernellab.results import folder
from kernellab.results.claims import VERDICTS
from kernellab.results.estimates import CALL, ratio_text
from kernellab.results.folder import Stored, StoredRow
from kernellab.results.tables import digits

_BAD = ("wrong", "failed")
_NAMES_IN_SUMMARY = 3
_WITHIN_DRIFT = "as such a row may with no change; to judge it all the same, give --threshold"

Experiments = dict[str, Stored]
Key = tuple[str, str, str]
"""Experiment, case and variant."""


class Diff(NamedTuple):
    rows: pd.DataFrame
    notes: list[str]
    """What else differs: rows that came, went or changed status; the device; versions; tuning."""
    regressions: list[str]
    summary: str = ""
    """The last line: the verdicts, and what could not be compared."""


def read_threshold(text: str | None) -> float | None:
    """10%, or a fraction such as 0.1. A bare 10 could be either."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or not (match[2] or float(match[1]) < 1):
        raise ValueError(f"the threshold must be like 10% or 0.1, not {text!r}")
    return float(match[1]) / (100 if match[2] else 1)


def diff(
    old_run: Path, new_run: Path, threshold: float | None = None, strict: bool = False
) -> Diff:
    """Either folder may be a run's, or one experiment's."""
    return diff_experiments(*_paired(old_run, new_run), threshold, strict)


def diff_experiments(
    olds: Experiments, news: Experiments, threshold: float | None = None, strict: bool = False
) -> Diff:
    old_rows, new_rows = _rows(olds), _rows(news)
    if old_rows and new_rows and old_rows.keys().isdisjoint(new_rows):
        raise ValueError("the two runs have no experiment, case and variant in common")
    both = sorted(
        name for name in olds.keys() & news.keys() if olds[name].record and news[name].record
    )
    settings = {name: setting_of(olds[name], news[name]) for name in both}
    lines = []
    notes = [note for name in both for note in _circumstances(name, olds[name], news[name])]
    regressions = [f"{name} failed: {each.error}" for name, each in news.items() if each.error]
    still_bad, reshaped = [], {}
    for key, new in new_rows.items():
        old, name = old_rows.get(key), ", ".join(key)
        if new["status"] in _BAD and (not old or old["status"] not in _BAD):
            regressions.append(f"{name} is now {new['status']}: {new['reason']}")
        elif not old:
            notes.append(f"{name} is new")
        elif old["status"] == new["status"] == "ok" and (operands := _other_operands(old, new)):
            reshaped[name] = f"{name} is not compared, as its operands differ: {operands}"
        elif old["status"] == new["status"] == "ok":
            change = change_of(old, new, settings[key[0]], threshold)
            lines.append(_line(key, change))
            longer = 1 / change.speedup.ratio
            if change.verdict == "slower":
                regressions.append(f"{name} takes {longer:.2f} times as long")
            elif change.is_drift:
                notes.append(f"{name} moved by {longer - 1:+.0%}, {_WITHIN_DRIFT}")
        elif new["status"] != "unavailable":
            notes.append(f"{name} was {old['status']} and is {new['status']}")
            still_bad += [name] * (new["status"] in _BAD)

    gone = _gone(olds, news, old_rows, new_rows)
    unavailable = _now_unavailable(old_rows, new_rows)
    losses = [f"{name} is gone" for name in gone] + [*unavailable.values(), *reshaped.values()]
    (regressions if strict else notes).extend(losses)
    remarks = {
        "gone": gone,
        "now unavailable": list(unavailable),
        "not compared, as the operands differ": list(reshaped),
        "still wrong or failed": still_bad,
    }
    if busy := [name for name, setting in settings.items() if setting.busy_cases]:
        remarks["measured on a busy CPU, which can hide a change"] = busy
    summary = _summary([line["verdict"] for line in lines], len(regressions), remarks)
    return Diff(pd.DataFrame(lines), list(dict.fromkeys(notes)), regressions, summary)


def _paired(old: Path, new: Path) -> tuple[Experiments, Experiments]:
    """Beside one experiment's folder, the rest of a run is of no interest."""
    olds, news = (
        [folder.read_experiment(path)] if folder.is_experiment(path) else folder.read_run(path)
        for path in (old, new)
    )
    if not (folder.is_experiment(old) or folder.is_experiment(new)):
        return {each.name: each for each in olds}, {each.name: each for each in news}
    # `out=` names such a folder freely, so the name that the notebook gave counts too.
    pairs = [(before, after) for before in olds for after in news]
    matches = [(a, b) for a, b in pairs if a.name == b.name and len(pairs) > 1]
    matches += [(a, b) for a, b in pairs if _names(a) & _names(b)]
    if not matches:
        raise ValueError(f"{old} and {new} have no experiment in common")
    before, after = matches[0]
    name = after.name if before.name == after.name else after.record.get("name", after.name)
    return {name: before}, {name: after}


def _names(stored: Stored) -> set[str]:
    return {stored.name, str(stored.record.get("name", stored.name))}


def _rows(experiments: Experiments) -> dict[Key, StoredRow]:
    rows: dict[Key, StoredRow] = {}
    for name, stored in experiments.items():
        for row in stored.results.to_dict("records"):
            if rows.setdefault((name, row["case"], row["variant"]), row) is not row:
                twice = f"it has two rows for {row['case']}, {row['variant']}"
                raise folder.FolderError(f"{stored.path / 'results.csv'} is damaged: {twice}")
    return rows


def _other_operands(old: StoredRow, new: StoredRow) -> str:
    """Empty if they are the same, or if a run did not record them."""
    before, after = old["operands"], new["operands"]
    are_known = all(isinstance(each, str) and each for each in (before, after))
    return f"{before} → {after}" if are_known and before != after else ""


def _gone(
    olds: Experiments,
    news: Experiments,
    old_rows: dict[Key, StoredRow],
    new_rows: dict[Key, StoredRow],
) -> list[str]:
    """An experiment that is gone is named once, and not row by row."""
    whole = [
        name for name in olds if name not in news or (olds[name].record and not news[name].record)
    ]
    rows_of_case, new_cases = Counter(key[:2] for key in old_rows), {key[:2] for key in new_rows}
    gone = [f"the experiment {name}" for name in whole]
    for key, row in old_rows.items():
        # A case that was too large left one row in place of all its variants.
        stood_in = row["status"] == "unavailable" and rows_of_case[key[:2]] == 1
        if key not in new_rows and key[0] not in whole and not (stood_in and key[:2] in new_cases):
            gone.append(", ".join(key))
    return gone


def _now_unavailable(
    old_rows: dict[Key, StoredRow], new_rows: dict[Key, StoredRow]
) -> dict[str, str]:
    """Each such row's name, and a sentence with the reason."""
    return {
        (name := ", ".join(key)): f"{name} was {old['status']} and is unavailable: {new['reason']}"
        for key, old in old_rows.items()
        if (new := new_rows.get(key)) and new["status"] == "unavailable" != old["status"]
    }


def _line(key: Key, change: Change) -> dict[str, str]:
    found = change.speedup
    interval = ratio_text(found.ratio, found.low, found.high)
    return dict(zip(("experiment", "case", "variant"), key, strict=True)) | {
        "old µs": digits(change.old_us),
        "new µs": digits(change.new_us),
        "yardstick": f"{change.yardstick - 1:+z.0%}" if change.yardstick else "",
        "speed-up (95% interval)": interval + ", by call" * (found.metric == CALL),
        "verdict": change.verdict,
    }


def _summary(verdicts: list[str], regressions: int, remarks: dict[str, list[str]]) -> str:
    counts = ", ".join(f"{verdicts.count(each)} {each}" for each in VERDICTS if each in verdicts)
    compared = f"{_counted(len(verdicts), 'row')} compared" + (f": {counts}" if counts else "")
    sentences = [_counted(regressions, "regression") if regressions else "No regression", compared]
    for what, names in remarks.items():
        if names:
            more = len(names) - _NAMES_IN_SUMMARY
            shown = names[:_NAMES_IN_SUMMARY] + [f"and {more} more"] * (more > 0)
            sentences.append(f"{len(names)} {what}: {'; '.join(shown)}")
    return " ".join(". ".join(sentences).split()) + "."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _circumstances(name: str, old: Stored, new: Stored) -> list[str]:
    def facts(stored: Stored) -> dict[str, Any]:
        record = stored.record
        device = record.get("device", {})
        parameters = record.get("parameters", {}) | stored.execution.get("parameters", {})
        return {
            **{"device": device.get("name"), "runtime": device.get("runtime")},
            **{"driver": device.get("driver"), "kernellab's commit": record.get("commit")},
            **record.get("versions", {}),
            f"{name}'s operators": "tuned" if record.get("tuned") else "not tuned",
            **{f"{name}'s {key}": value for key, value in parameters.items()},
        }

    before, after = facts(old), facts(new)
    return [
        f"{fact}: {before.get(fact, 'none')} → {after.get(fact, 'none')}"
        for fact in {**before, **after}
        if before.get(fact) != after.get(fact)
    ]
