"""The run folder: what each experiment stores, and the top-level files merged from those."""

import contextlib
import datetime
import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kernellab._files import write_whole
from kernellab.results import claims, comparison

FORMAT = 1
EXPERIMENT_FILE = "experiment.json"
"""Written last by a notebook that reaches its end."""
EXECUTION_FILE = "execution.json"
"""Written by the runner, however the notebook ends."""
NOTEBOOK_FILE, NOTEBOOK_PAGE = "notebook.ipynb", "notebook.html"
RESULT_COLUMNS = ["experiment", "case", *comparison.COLUMNS]
CLAIM_COLUMNS = ["experiment", *claims.COLUMNS]
_TEXT_COLUMNS = frozenset(
    [
        "experiment",
        "case",
        "variant",
        "status",
        "metric",
        "ceiling",
        "kernels",
        "cache",
        "stop",
        "note",
        "reason",
        "claim",
        "source",
        "over",
        "published_note",
        "verdict",
        "unit",
        "throttle",
    ]
)
_OPTIONAL = ("inexact", "yardsticks", "yardsticks_low", "yardsticks_high")
"""Not every run of format 1 has these columns."""
# A spreadsheet would run text that starts with one of these, so a quote is put before it.
_NEEDS_QUOTE = ("=", "+", "-", "@", "\t", "\r", "'")


class FolderError(ValueError):
    """A folder is not a run that this version can read."""


@dataclass(frozen=True)
class Stored:
    """One experiment's folder."""

    path: Path
    record: dict[str, Any]
    execution: dict[str, Any]
    results: pd.DataFrame
    claims: pd.DataFrame

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def error(self) -> str:
        """Why the notebook did not finish, if it did not."""
        return str(self.execution.get("error", ""))

    @property
    def faults(self) -> list[str]:
        """Everything that makes the run exit with 1."""
        bad = self.results[self.results["status"].isin(["wrong", "failed"])]
        rows = [f"{r.case}, {r.variant}: {r.status}: {r.reason}" for r in bad.itertuples()]
        return [f"the notebook failed: {self.error}", *rows] if self.error else rows


def new_run_folder(parent: Path) -> Path:
    stamp = datetime.datetime.now().strftime("%Y-%m-%d-%H%M%S")
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=2, ensure_ascii=False, default=str)
    write_whole(path, text + "\n")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(_NEEDS_QUOTE) else value

    write_whole(
        path, frame.map(inert).to_csv(index=False, float_format="%.7g", lineterminator="\n")
    )


def read_csv(path: Path, required: list[str]) -> pd.DataFrame:
    try:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
        frame = frame.assign(**{c: "" for c in required if c in _OPTIONAL and c not in frame})
        if missing := [column for column in required if column not in frame]:
            raise ValueError(f"it has no column {missing[0]!r}")
        for column in frame.columns:
            is_known = column in (*RESULT_COLUMNS, *CLAIM_COLUMNS) or column.startswith("count: ")
            if column in _TEXT_COLUMNS or not is_known:  # A later release's may hold anything.
                frame[column] = frame[column].str.removeprefix("'")
            else:
                frame[column] = frame[column].replace("", "nan").astype(float)
    except (OSError, ValueError) as error:
        raise FolderError(f"{path} cannot be read: {error}") from None
    return frame


def read_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FolderError(f"{path} cannot be read: {error!r}") from None
    if version != FORMAT:
        raise FolderError(f"{path} has format {version}; this kernellab reads format {FORMAT}")
    return content


def read_run(run: Path) -> list[Stored]:
    if not run.is_dir():
        raise FolderError(f"{run} is not a folder")
    markers = (EXPERIMENT_FILE, EXECUTION_FILE)
    folders = sorted({path.parent for marker in markers for path in run.glob(f"*/{marker}")})
    if not folders:
        is_experiment = any((run / marker).exists() for marker in markers)
        hint = "it is one experiment's, so name the folder above it" if is_experiment else ""
        raise FolderError(f"{run} is not a run folder: {hint or 'it holds no experiment'}")
    return [_read_experiment(folder) for folder in folders]


def _read_experiment(folder: Path) -> Stored:
    record = read_json(folder / EXPERIMENT_FILE)
    tables = [
        read_csv(folder / name, columns).assign(experiment=folder.name)
        if record
        else pd.DataFrame(columns=columns)
        for name, columns in (("results.csv", RESULT_COLUMNS), ("claims.csv", CLAIM_COLUMNS))
    ]
    return Stored(folder, record, read_json(folder / EXECUTION_FILE), *tables)


def merge(run: Path, experiments: list[Stored]) -> None:
    """Write run.json, results.csv and claims.csv."""
    for name, columns in (("results", RESULT_COLUMNS), ("claims", CLAIM_COLUMNS)):
        parts = [part for each in experiments if len(part := getattr(each, name))]
        merged = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
        write_csv(run / f"{name}.csv", merged)

    first = next((each.record for each in experiments if each.record), {})
    shared = ("started", "versions", "commit", "device", "driver", "seed")
    write_json(
        run / "run.json",
        {key: first.get(key) for key in shared}
        | {
            "clocks": {each.name: each.record.get("clocks") for each in experiments},
            "parameters": {
                each.name: each.record.get("parameters", {}) | each.execution.get("parameters", {})
                for each in experiments
            },
            "experiments": {
                each.name: {
                    "status": "failed" if each.faults else "ok",
                    "error": each.error,
                    "seconds": each.execution.get("seconds"),
                }
                for each in experiments
            },
        },
    )
