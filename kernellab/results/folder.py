"""The run folder: what each experiment stores, and the top-level files merged from those."""

import contextlib
import datetime
import itertools
import json
import lzma
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from kernellab._files import write_whole
from kernellab.results import claims, comparison
from kernellab.results.csv_records import records_of
from kernellab.results.estimates import CALL, DEVICE

FORMAT = 1
EXPERIMENT_FILE = "experiment.json"
"""Written last by a notebook that reaches its end."""
EXECUTION_FILE = "execution.json"
"""Written by the runner, however the notebook ends."""
RECORDED = (EXPERIMENT_FILE, "results.csv", "claims.csv", "samples.csv", "clocks.csv", "figures")
"""What a recorder saves."""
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
        "arrays",
        "operands",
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
_OPTIONAL = ("all_launches", "arrays", "inexact", "operands", *comparison.YARDSTICK_COLUMNS)
"""Not every run of format 1 has these columns."""
_EVIDENCE_NUMBERS = (
    "arithmetic_instructions",
    "roundings",
    "rms_error",
    "replayed_error",
    "storage_error",
    "calls_in_a_row",
)
"""Columns that an experiment may add, which the report reads."""
_MAPPINGS = ("device", "parameters", "versions", "clocks")
"""The keys of the JSON files that hold a mapping."""
# A spreadsheet would run text that starts with one of these, so a quote is put before it.
_NEEDS_QUOTE = ("=", "+", "-", "@", "\t", "\r", "'")

StoredRow = dict[Any, Any]
"""A row of results.csv."""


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
    def partial(self) -> list[str]:
        """Why what was saved is not the whole experiment, if it is not."""
        return [str(reason) for reason in self.record.get("partial", [])]

    @property
    def faults(self) -> list[str]:
        """Everything that makes the run exit with 1."""
        bad = self.results[self.results["status"].isin(["wrong", "failed"])]
        rows = [f"{r.case}, {r.variant}: {r.status}: {r.reason}" for r in bad.itertuples()]
        failure = [f"the experiment failed: {self.error}"] if self.error else []
        return [*failure, *(f"partial: {reason}" for reason in self.partial), *rows]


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


def stored_file(experiment: Path, name: str) -> Path | None:
    """None if it was left out. The large tables may have been compressed with xz."""
    return next(filter(Path.exists, (experiment / name, experiment / f"{name}.xz")), None)


def read_csv(path: Path, required: list[str]) -> pd.DataFrame:
    """Its index holds the rows' line numbers."""
    try:
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        header, rows = records_of(content.decode("utf-8-sig"))
        header = [name or f"Unnamed: {place}" for place, name in enumerate(header)]
        frame = pd.DataFrame(list(rows.values()), list(rows), header, dtype=str)
        frame = frame.assign(**{c: "" for c in required if c in _OPTIONAL and c not in frame})
        if missing := [column for column in required if column not in frame]:
            raise ValueError(f"it has no column {missing[0]!r}")
        for column in frame.columns:
            is_known = column in (*RESULT_COLUMNS, *CLAIM_COLUMNS, *_EVIDENCE_NUMBERS)
            is_known = is_known or column.startswith("count: ")
            if column in _TEXT_COLUMNS or not is_known:  # A later release's may hold anything.
                frame[column] = frame[column].str.removeprefix("'")
            else:
                frame[column] = frame[column].replace("", "nan").astype(float)
    except (OSError, ValueError, lzma.LZMAError) as error:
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


def _experiments_in(run: Path) -> list[Path]:
    markers = (EXPERIMENT_FILE, EXECUTION_FILE)
    return sorted({path.parent for marker in markers for path in run.glob(f"*/{marker}")})


def is_experiment(folder: Path) -> bool:
    """Whether this is one experiment's folder, such as `lab.finish()` prints, and not a run's."""
    is_marked = (folder / EXPERIMENT_FILE).exists() or (folder / EXECUTION_FILE).exists()
    return is_marked and not _experiments_in(folder)


def runs_in(folder: Path) -> list[Path]:
    """A run on several devices holds a run folder for each. Any other folder gives none."""
    if _experiments_in(folder):
        return []
    return sorted(path for path in folder.glob("*/") if _experiments_in(path))


def read_run(run: Path) -> list[Stored]:
    if not run.is_dir():
        raise FolderError(f"{run} is not a folder")
    if folders := _experiments_in(run):
        return [read_experiment(folder) for folder in folders]
    hint = "it holds no experiment"
    if is_experiment(run):
        hint = "it is one experiment's, so name the folder above it"
    elif runs := runs_in(run):
        hint = f"it holds runs, so name one of them, such as {runs[0]}"
    raise FolderError(f"{run} is not a run folder: {hint}")


def read_experiment(folder: Path) -> Stored:
    folder = folder.resolve() if folder.name in ("", "..") else folder
    record, execution = (_read_record(folder / name) for name in (EXPERIMENT_FILE, EXECUTION_FILE))
    tables = {"results.csv": RESULT_COLUMNS, "claims.csv": CLAIM_COLUMNS}
    if not record:
        if not execution.get("error") and all((folder / name).exists() for name in tables):
            raise FolderError(f"{folder / EXPERIMENT_FILE} is missing, though the notebook ended")
        return Stored(folder, {}, execution, *(pd.DataFrame(columns=c) for c in tables.values()))
    if "name" not in record.get("device", {}):
        raise FolderError(f"{folder / EXPERIMENT_FILE} is damaged: it names no device")
    results, judged = (read_csv(folder / name, columns) for name, columns in tables.items())
    for line, row in results.to_dict("index").items():
        if damage := _damage_in(row):
            raise FolderError(f"{folder / 'results.csv'} is damaged: line {line} {damage}")
    frames = (f.assign(experiment=folder.name).reset_index(drop=True) for f in (results, judged))
    return Stored(folder, record, execution, *frames)


def _read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    given = record | {"clocks": record.get("clocks") or {}}  # A CPU has none.
    if odd := [key for key in _MAPPINGS if not isinstance(given.get(key, {}), dict)]:
        raise FolderError(f"{path} is damaged: {odd[0]!r} is not a mapping")
    if not isinstance(record.get("partial", []), list):
        raise FolderError(f"{path} is damaged: 'partial' is not a list")
    return record


def _damage_in(row: StoredRow) -> str:
    """What no measurement could have left in a row of results.csv."""
    if row["status"] not in get_args(comparison.Status):
        return f"has the status {row['status']!r}"
    if row["status"] != "ok":
        return ""
    if row["metric"] not in (DEVICE, CALL):
        return f"has the metric {row['metric']!r}"
    for columns in (comparison.TIME_COLUMNS, comparison.YARDSTICK_COLUMNS):
        median, low, high = (row[column] for column in columns)
        if columns[0] in _OPTIONAL and math.isnan(median):
            continue
        if not (0 < median < math.inf and 0 <= low <= median <= high):
            return f"has {columns[0]} {median:g}, with an interval of {low:g} to {high:g}"
    if row["call_us"] <= 0 or math.isinf(row["call_us"]):
        return f"has call_us {row['call_us']:g}"
    return ""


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
