"""What the page and the summary both say of an experiment."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kernellab.report.findings import Finding, findings_of
from kernellab.report.peers import Standing, all_standings, without_targets
from kernellab.results.claims import readable_claims
from kernellab.results.folder import FolderError, Stored, read_csv, stored_file
from kernellab.results.tables import readable

TUNED = "kernellab's operators tuned on this device first"
_MOST_CASES_NAMED = 4


@dataclass(frozen=True)
class Section:
    stored: Stored
    setting: str
    claims: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    cases: dict[str, pd.DataFrame]
    figures: dict[str, bytes]
    findings: list[Finding]
    standings: list[Standing]
    cautions: list[str]
    """What a reader should know before trusting any of its figures."""
    run: str
    """The name of the folder that is reported on."""

    def operands(self, case: str) -> str:
        results = self.stored.results
        return "; ".join(
            filter(None, results["operands"][results["case"] == case].dropna().unique())
        )


def section_of(stored: Stored, run: str = "") -> Section:
    try:
        tables = {
            table["caption"]: without_targets(pd.DataFrame(table["rows"], columns=table["columns"]))
            for table in stored.record.get("tables", [])
        }
        findings = findings_of(stored)
        return Section(
            stored,
            _setting(stored.record, stored.claims) if stored.record else "",
            readable_claims(stored.claims, stored.results),
            tables,
            {
                str(case): readable(rows)
                for case, rows in stored.results.groupby("case", sort=False)
            },
            {
                figure["caption"]: _figure(stored, figure["file"])
                for figure in stored.record.get("figures", [])
            },
            findings,
            all_standings(stored, tables, findings),
            _advice(stored) if stored.record else [],
            run or stored.name,
        )
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise FolderError(f"{stored.path} is damaged: {type(error).__name__}: {error}") from None


def _figure(stored: Stored, file: str) -> bytes:
    path = (stored.path / file).resolve()
    if not path.is_relative_to(stored.path.resolve()):
        raise ValueError(f"the figure {file} is outside the folder")
    return path.read_bytes()


def _setting(record: dict[str, Any], claims: pd.DataFrame) -> str:
    device = record["device"]
    parts = [f"{device['name']} ({device['runtime']}, driver {device['driver']})"]
    elsewhere = dict(record.get("cases_elsewhere", {}))
    for name, count in Counter(elsewhere.values()).items():
        claimed = claims["case"].map(elsewhere).eq(name)
        share = f" and {claimed.sum()} of {len(claims)} verdicts" if claimed.any() else ""
        parts.append(f"{count} case{'s' * (count > 1)}{share} on {name}")
    parts += [f"{record['parameters']['size']} size", f"seed {record['seed']}"]
    parts += [TUNED] * bool(record.get("tuned"))
    if clocks := record["clocks"]:
        parts.append(" to ".join(map(str, dict.fromkeys(clocks["core_mhz"]))) + " MHz")
    cautions = (_throttled(record), _shared(record))
    return "; ".join([*parts, *filter(None, cautions), record["started"][:10]])


def _advice(stored: Stored) -> list[str]:
    """Each caution, with what it means for the figures."""
    advice = []
    if throttled := _throttled(stored.record):
        advice.append(
            f"{throttled}{_throttled_cases(stored)}. Trust the ratios more than the times: "
            "rivals took turns under the same limit"
        )
    if shared := _shared(stored.record):
        advice.append(f"{shared}, which may have moved both times and ratios")
    return advice


def _throttled_cases(stored: Stored) -> str:
    if not (path := stored_file(stored.path, "clocks.csv")):
        return ""
    clocks = read_csv(path, ["case", "throttle"])
    cases = clocks["case"][clocks["throttle"].fillna("") != ""].unique()
    names = _named_if_few(cases.tolist())
    return f" in {len(cases)} of {clocks['case'].nunique()} cases{names}" if len(cases) else ""


def _named_if_few(cases: list[str]) -> str:
    return f" ({', '.join(cases)})" if len(cases) <= _MOST_CASES_NAMED else ""


def _throttled(record: dict[str, Any]) -> str:
    reasons = record["clocks"] and record["clocks"]["throttle"]
    return f"throttled by {', '.join(reasons)}" if reasons else ""


def _shared(record: dict[str, Any]) -> str:
    if cases := record.get("shared_cases"):
        count = f"{len(cases)} case{'s' * (len(cases) > 1)}"
        return f"CPU shared with other processes in {count}{_named_if_few(cases)}"
    others = record.get("other_processes")
    return f"shared with {others} other process{'es' * (others > 1)}" if others else ""
