"""Collects an experiment's results and writes its folder, for notebooks, scripts and pytest."""

import datetime
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from kernellab._files import write_whole
from kernellab.results import folder, provenance
from kernellab.results.comparison import BUSY_CORES, Comparison

if TYPE_CHECKING:
    from kernellab.devices.base import Device

RUNNERS_FOLDER = "KERNELLAB_RUNNERS_FOLDER"
"""The environment variable in which `kernellab run` tells a script where to save."""

Judge = functools.partial[dict[str, Any]]
"""Takes a comparison, and gives columns of claims.csv."""


class DeviceFacts(NamedTuple):
    """What is recorded of a device. The process that writes the folder need not open one."""

    id: str
    label: str
    """As a comparison's conditions name it."""
    description: dict[str, Any]

    @classmethod
    def of(cls, device: "Device") -> "DeviceFacts":
        return cls(device.id, f"{device.name} ({device.info.runtime})", device.describe())


class Measurement(NamedTuple):
    """What is saved of a comparison. It holds no arrays, and can go to another process."""

    device: str
    frame: pd.DataFrame
    samples: pd.DataFrame
    clocks: pd.DataFrame

    @classmethod
    def of(cls, result: Comparison) -> "Measurement":
        return cls(result.conditions.device, result.frame, result.samples, result.clocks)

    def as_plain(self) -> list[Any]:
        """For `json.dumps`."""
        return [self.device, *(table.to_dict("list") for table in self[1:])]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> "Measurement":
        return cls(plain[0], *map(pd.DataFrame, plain[1:]))


class _Claim(NamedTuple):
    columns: dict[str, Any]
    variants: set[str]
    judge: Judge


class Recorder:
    """Fill `cases`, `figures` and `tables`, add claims, then `save`. It measures and shows nothing.

    Comparisons are read only when they are saved, so samples taken since are not lost.
    """

    def __init__(
        self,
        name: str,
        device: DeviceFacts,
        *,
        source: str = "",
        size: str = "default",
        seed: int = 0,
    ) -> None:
        self.name, self.device = name, device
        self.source, self.size, self.seed = source, size, seed
        self.cases: dict[str, Comparison | Measurement] = {}
        self.figures: dict[str, bytes] = {}
        """SVG, by caption."""
        self.tables: dict[str, pd.DataFrame] = {}
        self.other_processes = 0
        """The most that were seen on the device, besides the one that measured."""
        self.is_tuned = False
        """Whether the experiment tuned kernellab's operators before it timed them."""
        self.partial: list[str] = []
        """Why this is not the whole experiment, if it is not."""
        self.judges: dict[tuple[str, ...], _Claim] = {}
        """The claims, by the key that `add_claim` gives."""
        self._started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")

    def case_of(self, result: Comparison) -> str:
        for case, recorded in self.cases.items():
            if recorded is result:
                return case
        raise ValueError("that result did not come from this experiment's compare()")

    def add_claim(
        self, text: str, result: Comparison, variants: tuple[str, ...], judge: Judge, **more: Any
    ) -> tuple[str, ...]:
        """`more` are further columns of claims.csv."""
        case = self.case_of(result)
        judge(result)  # A wrong name is an error now, and not when saving.
        columns = {"case": case, "claim": text, "source": self.source} | more
        key = text, case, *variants, judge.keywords.get("metric", "")
        self.judges[key] = _Claim(columns, set(variants), judge)
        return key

    def claims(self, only: str | None = None) -> pd.DataFrame:
        """Judged afresh, so that a case that was measured again leaves no stale verdict."""
        rows = [
            claim.columns | claim.judge(result)
            for (text, case, *_), claim in self.judges.items()
            if only in (None, text)
            if isinstance(result := self.cases.get(case), Comparison)
            if claim.variants <= result.rows.keys()
        ]
        return pd.DataFrame(rows, columns=folder.CLAIM_COLUMNS).assign(experiment=self.name)

    def save(self, out: Path, source_files: Mapping[str, str] | None = None) -> None:
        """Write the experiment's folder. `source_files` has the digests that `--resume` checks."""
        measured = {
            case: each if isinstance(each, Measurement) else Measurement.of(each)
            for case, each in self.cases.items()
        }
        results = _stacked(measured, "frame").assign(experiment=self.name)
        results = results.reindex(columns=list(dict.fromkeys([*folder.RESULT_COLUMNS, *results])))
        (out / folder.EXPERIMENT_FILE).unlink(missing_ok=True)
        for name, table in (("results", results), ("claims", self.claims())):
            table = table.assign(reason=table["reason"].map(provenance.anonymous))
            folder.write_csv(out / f"{name}.csv", table)
        folder.write_csv(out / "samples.csv", _stacked(measured, "samples"))
        folder.write_csv(out / "clocks.csv", clocks := _stacked(measured, "clocks"))
        figures = []
        for number, (caption, svg) in enumerate(self.figures.items(), start=1):
            figures.append({"file": f"figures/{number}-{slug(caption)}.svg", "caption": caption})
            write_whole(out / figures[-1]["file"], svg)
        record = {
            "name": self.name,
            "source": self.source,
            "started": self._started,
            "partial": self.partial,
            **self._software,
            "source_files": dict(source_files or {}),
            "device": self.device.description,
            "cases_elsewhere": {
                case: each.device
                for case, each in measured.items()
                if each.device != self.device.label
            },
            "driver": self.device.description["driver"],
            "clocks": _clock_ranges(clocks),
            "other_processes": self.other_processes,
            "shared_cases": [
                case
                for case, each in measured.items()
                if each.clocks["other_cores"].max() >= BUSY_CORES
            ],
            "tuned": self.is_tuned,
            "parameters": {"device": self.device.id, "size": self.size, "seed": self.seed},
            "seed": self.seed,
            "figures": figures,
            "tables": [_as_text(caption, table) for caption, table in self.tables.items()],
        }
        folder.write_json(out / folder.EXPERIMENT_FILE, record)

    @functools.cached_property
    def _software(self) -> dict[str, Any]:
        return {"versions": provenance.versions(), "commit": provenance.commit()}


def slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower())[:4])[:48] or "unnamed"


def _stacked(measured: Mapping[str, Measurement], part: str) -> pd.DataFrame:
    tables: dict[str, pd.DataFrame] = {case: getattr(each, part) for case, each in measured.items()}
    if not tables:
        return pd.DataFrame(columns=["case"])
    return pd.concat(tables, names=["case", None]).reset_index(level=0).reset_index(drop=True)


def _as_text(caption: str, table: pd.DataFrame) -> dict[str, Any]:
    rows = table.astype(str).where(table.notna(), "").to_numpy().tolist()
    return {"caption": caption, "columns": [*map(str, table)], "rows": rows}


def _clock_ranges(clocks: pd.DataFrame) -> dict[str, Any] | None:
    if "core_mhz" not in clocks or clocks["core_mhz"].isna().all():
        return None
    ranges = {
        name: [int(clocks[name].min()), int(clocks[name].max())]
        for name in ("core_mhz", "memory_mhz")
    }
    return ranges | {"throttle": sorted(set(clocks["throttle"].dropna()) - {""})}
