"""Write the tables of README.md and docs/results.md from the reference reports.

    python tools/doc_tables.py

A page asks for a table with `<!-- table: KIND; ARGUMENT; ... -->`, and all that lies between
that line and the next `<!-- end -->` is replaced. Each KIND is a function below. It reads
reports/h100, unless it names others, as in `hardware of h200, cpu`.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import click
import pandas as pd

from kernellab.report.findings import Finding, Trial, findings_of
from kernellab.report.peers import all_standings, without_targets
from kernellab.results.data import read_data
from kernellab.results.estimates import DEVICE
from kernellab.results.folder import Stored, StoredRow, read_run

ROOT = Path(__file__).resolve().parents[1]
REPORT = ROOT / "reports" / "h100"
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
BLOCK = re.compile(r"^(<!-- table: ([^\n]*) -->\n).*?^(?=<!-- end -->)", re.DOTALL | re.MULTILINE)
OPERANDS = {  # From the columns of data/<experiment>_cases.csv.
    "concat": "{dtype} `{inputs}`",
    "conv": "`{input}`, filters `{filters}`",
    "elementwise": "`{function}` of {dtype} `{inputs}`",
    "fusion": "`{function}` of {dtype} `{inputs}`",
    "gemm": "{dtype} {batch}({m}, {n}, {k}) {layout}",
    "precision": "{dtype} ({m}, {n}, {k})",
    "softmax": "`{function}` of {dtype} `{inputs}`",
}

Run = Mapping[str, Stored]


def hardware(run: Run) -> pd.DataFrame:
    record = run["calibration"].record
    device, versions = record["device"], record["versions"]
    commits = dict.fromkeys(each.record["commit"] or "unknown" for each in run.values())
    line = {
        "device": device["name"],
        "size": record["parameters"]["size"],
        "driver": record["driver"],
        "runtime": device["runtime"],
        "CuPy": next((versions[name] for name in versions if name.startswith("cupy")), ""),
        "PyTorch": versions["torch"],
        "kernellab": versions["kernellab"],
        "commits": ", ".join(commit[:7] for commit in commits),
    }
    return pd.DataFrame([line])


def verdicts(run: Run) -> pd.DataFrame:
    """A line for each published claim."""
    lines = [
        {
            "experiment": each.experiment,
            "claim": _unnumbered(each.claim),
            "verdict": each.verdict + (f" ({each.tally})" if each.tally else ""),
            "here": each.span,
            "published → here": _against_published(each),
        }
        for stored in run.values()
        for each in findings_of(stored)
        if not each.is_ours
    ]
    return _without_repeats(pd.DataFrame(lines), "experiment")


def peers(run: Run) -> pd.DataFrame:
    """A line for each of our kernels' tables against their best peers, by each kind of time."""
    return _without_repeats(_standings(run), "experiment")


def peers_by_device_time(run: Run) -> pd.DataFrame:
    table = _standings(run)
    return _without_repeats(table[table["by"] == DEVICE].drop(columns="by"), "experiment")


def _standings(run: Run) -> pd.DataFrame:
    lines = [
        {
            "experiment": name,
            "ours": each.title,
            "by": view.metric,
            "median": view.median,
            "cases": "; ".join(filter(None, [view.tally, view.handed_over])),
            "worst": view.races[0].text(view.metric) if len(view.races) > 1 else "",
        }
        for name, stored in run.items()
        for each in all_standings(stored, _tables(stored), findings_of(stored))
        for view in each.views
    ]
    return pd.DataFrame(lines)


def claims(run: Run, experiment: str) -> pd.DataFrame:
    """A line for each comparison behind an experiment's claims."""
    lines = [
        {
            "claim": _unnumbered(each.claim) + " (our claim)" * each.is_ours,
            "case": trial.row["case"],
            "compared": trial.shown["compared"],
            "measured": _measured(trial.shown),
            "published": _ratio(trial.row["published"]),
            "here": _ratio(trial.row["ratio"]),
            "verdict": trial.row["verdict"],
        }
        for each in findings_of(run[experiment])
        for trial in each.trials
    ]
    table = _without_repeats(pd.DataFrame(lines), "claim")
    return table.loc[:, (table != "").any()]


def stored_table(run: Run, experiment: str, caption: str) -> pd.DataFrame:
    """The one table of a notebook whose caption starts so."""
    found = [table for name, table in _tables(run[experiment]).items() if name.startswith(caption)]
    if len(found) != 1:
        raise ValueError(f"{len(found)} captions in {experiment} start with {caption!r}, not one")
    return without_targets(found[0])


def races(run: Run, experiment: str, caption: str) -> pd.DataFrame:
    """A stored table of ours against the best peer, with each case's operands."""
    table = stored_table(run, experiment, caption).drop(columns=["GB/s", "GFLOPS"], errors="ignore")
    operands = operands_of(experiment)
    table.insert(1, "operands", [operands[name] for name in table["case"]])
    return table


def losses(run: Run, experiment: str, caption: str) -> pd.DataFrame:
    """Those of the races whose ratio is below 0.99, the worst first."""
    table = races(run, experiment, caption)
    ratios = table["ratio"].str.partition("×")[0].astype(float)
    return table.loc[ratios[ratios < 0.99].sort_values(kind="stable").index]


def operands_of(experiment: str) -> dict[str, str]:
    """By the name of each case at full size."""
    operands = {}
    for case in (row for row in read_data(f"{experiment}_cases") if row["size"] == "full"):
        batch = f"{case['batches']} of " if case.get("batches", "1") != "1" else ""
        operands[case["case"]] = OPERANDS[experiment].format(**case, batch=batch)
    return operands


def call_times(run: Run, experiment: str, *variants: str) -> pd.DataFrame:
    results = run[experiment].results
    rows = results[results["variant"].isin(variants)]
    table = rows.pivot(index="variant", columns="case", values="call_us")
    table = table.reindex(index=variants, columns=rows["case"].unique())
    table = table.dropna(axis="columns").map("{:,.0f}".format)
    return table.reset_index(names="call time, µs")


_OF_A_RUN = hardware, verdicts, peers, peers_by_device_time
_OF_AN_EXPERIMENT = claims, stored_table, races, losses, call_times
KINDS: dict[str, Callable[..., pd.DataFrame]] = {
    kind.__name__: kind for kind in (*_OF_A_RUN, *_OF_AN_EXPERIMENT)
}


def _tables(stored: Stored) -> dict[str, pd.DataFrame]:
    return {
        table["caption"]: pd.DataFrame(table["rows"], columns=table["columns"])
        for table in stored.record["tables"]
    }


def _against_published(finding: Finding) -> str:
    def pair(trial: Trial) -> str:
        gain = f" {trial.gain}" * (trial.row["metric"] != DEVICE)
        return f"{_ratio(trial.row['published'])} → {_ratio(trial.row['ratio'])}{gain}"

    return ", ".join(pair(trial) for trial in finding.trials if trial.row["published"] > 0)


def _measured(shown: StoredRow) -> str:
    values = shown["values"].partition(" (interval corrected")[0]
    is_named = values.split()[-1] in shown["metric"].split()  # As in "28 → 25 registers".
    return str(values) if is_named else f"{shown['metric']} {values}"


def _ratio(value: float) -> str:
    return f"{value:.2f}×" if math.isfinite(value) else ""


def _unnumbered(claim: str) -> str:
    return re.sub(r"^\d\w?\. ", "", claim).replace("__grid_constant__", "`__grid_constant__`")


def _without_repeats(table: pd.DataFrame, column: str) -> pd.DataFrame:
    return table.assign(**{column: table[column].mask(table[column].duplicated(), "")})


def _markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def with_tables(page: str, report: Path = REPORT) -> str:
    """`report` stands for reports/h100."""

    @functools.cache
    def run_of(name: str) -> Run:
        path = report if name == REPORT.name else REPORT.with_name(name)
        return {stored.name: stored for stored in read_run(path)}

    def table(kind: str, name: str, arguments: list[str]) -> pd.DataFrame:
        if arguments and arguments[0] not in run_of(name):
            raise ValueError(f"the report {name} has no experiment {arguments[0]!r}")
        return KINDS[kind](run_of(name), *arguments)

    def block(found: re.Match[str]) -> str:
        asked, *arguments = found[2].split("; ")
        kind, _, names = asked.partition(" of ")
        tables = [table(kind, name, arguments) for name in (names or REPORT.name).split(", ")]
        return f"{found[1]}\n{_markdown(pd.concat(tables))}\n"

    return BLOCK.sub(block, page)


@click.command(help=__doc__)
def main() -> None:
    try:
        texts = {page: with_tables(page.read_text("utf-8")) for page in PAGES}
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    for page, text in texts.items():
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
