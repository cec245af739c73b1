"""`Experiment`: what a notebook or script measures and shows through. A `Recorder` saves it."""

import html
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from kernellab._files import SIZES, bundled
from kernellab.devices import discovery
from kernellab.devices.sensors import processes_on
from kernellab.devices.source import users_files
from kernellab.experiment.case_file import read_cases
from kernellab.experiment.display import Shown, excerpt, shown_table
from kernellab.experiment.schemas import OWN, SCHEMAS, why_too_large
from kernellab.experiment.standings import best_peer, details, standings
from kernellab.kernels.peer_libraries import unavailable
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.compare import compare
from kernellab.results import folder, plots, provenance
from kernellab.results.claims import (
    VERDICTS,
    judge_accuracy,
    judge_claim,
    judge_exactness,
    readable_claims,
)
from kernellab.results.comparison import Comparison
from kernellab.results.data import bundled_cases, chosen, read_data
from kernellab.results.estimates import DEVICE
from kernellab.results.ratio_plots import plot_claims, plot_standings
from kernellab.results.recorder import RUNNERS_FOLDER, DeviceFacts, Recorder, slug

_BUDGET_SECONDS = 0.25


class Experiment:
    """Running a cell again replaces what it recorded. Nothing is written until `finish`."""

    excerpt = staticmethod(excerpt)

    def __init__(
        self,
        name: str,
        *,
        source: str = "",
        device: str | None = None,
        size: str = "quick",
        out: str | Path | None = None,
        seed: int = 0,
        case_file: str | Path | None = None,
    ) -> None:
        if size not in SIZES:
            raise ValueError(f"size must be 'quick' or 'full', not {size!r}")
        self.device = discovery.device(device)
        self._name, self._size, self._seed = name, size, seed
        self._out = Path(str(out)).expanduser().resolve() if out else None
        if self._out and (self._out / folder.EXPERIMENT_FILE).exists():
            raise FileExistsError(f"{self._out} holds results, and none are overwritten")
        self._schema = SCHEMAS.get(name, OWN)
        self._given = read_cases(Path(case_file).expanduser(), self._schema) if case_file else None
        facts = DeviceFacts.of(self.device)
        self._recorder = Recorder(name, facts, source=source, size=size, seed=seed)

    def __repr__(self) -> str:
        return f"{self._name}, {self._size} size, on {self._recorder.device.label}"

    def cases(self, use: str, only: Sequence[str] | str = ()) -> dict[str, SimpleNamespace]:
        """This size's rows of data/<name>_cases.csv, by name. The columns are text attributes.

        A case file replaces those whose use is "peers".
        """
        if use != "peers":
            return chosen(bundled_cases(self._name, self._size, use), only)
        return self._fitting(
            chosen(self._given or bundled_cases(self._name, self._size, use), only)
        )

    def shapes(self, defaults: Sequence[int | Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """By name: the case file's shapes if there is one, else these, but for any too large."""
        listed = [[each] if isinstance(each, int) else list(each) for each in defaults]
        cases = self._given or {
            "×".join(map(str, shape)): SimpleNamespace(shape=str(tuple(shape)), dtype="float32")
            for shape in listed
        }
        return {
            name: shapes_of(case.shape, self._seed)[0]
            for name, case in self._fitting(cases).items()
        }

    def _fitting(self, cases: dict[str, SimpleNamespace]) -> dict[str, SimpleNamespace]:
        """The others are recorded as unavailable."""
        fitting = {}
        for name, case in cases.items():
            if reason := why_too_large(self._schema, case, self.device.info):
                print(f"{name} is {reason}", flush=True)
                variants = {"any": unavailable(reason)}
                self._recorder.cases[name] = compare(variants, reference=None, device=self.device)
            else:
                fitting[name] = case
        return fitting

    def compare(self, case: str, *args: Any, **options: Any) -> Comparison:
        """`kl.compare` on this device, recorded under the case's name."""
        print(f"measuring {case}", flush=True)
        defaults: dict[str, Any] = {
            "device": self.device,
            "seed": self._seed,
            "budget": _BUDGET_SECONDS,
        }
        result = self._recorder.cases[case] = compare(*args, **defaults | options)
        others = processes_on(self.device.info.pci_address) - 1
        self._recorder.other_processes = max(self._recorder.other_processes, others)
        return result

    def published(self, *prefix: str) -> dict[str, float]:
        """The figures of data/<name>_published.csv whose names start with these words."""
        start = " ".join([*prefix, ""])
        rows = (
            row for row in read_data(f"{self._name}_published") if row["figure"].startswith(start)
        )
        return {row["figure"].removeprefix(start): float(row["value"]) for row in rows}

    def claim(
        self,
        text: str,
        result: Comparison,
        variant: str,
        *,
        over: str,
        metric: str = DEVICE,
        published: tuple[str, str] | None = None,
        source: str | None = None,
        among: int = 1,
    ) -> Shown:
        """Judge the claim that `variant` needs less of the metric than `over`.

        `published` names the figures for `over` and `variant` in data/<name>_published.csv.
        `among` is how many variants this one was picked from. Gives the finding
        for every pair and case under this text so far.
        """
        columns: dict[str, Any] = {} if source is None else {"source": source}
        if published:
            figures = {row["figure"]: row for row in read_data(f"{self._name}_published")}
            before, after = (figures[figure] for figure in published)
            note = f"{before['value']} → {after['value']} {after['unit']}, {after['device']}"
            columns["published"] = float(before["value"]) / float(after["value"])
            columns["published_note"] = note
        judge = partial(judge_claim, variant=variant, over=over, metric=metric, among=among)
        self._recorder.add_claim(text, result, (variant, over), judge, **columns)
        return self._finding(text)

    def claim_accuracy(
        self, text: str, result: Comparison, errors: Mapping[str, float], *, bound: float
    ) -> Shown:
        """Judge the claim that each of these variants' relative errors is within the bound."""
        for variant, error in errors.items():
            judge = partial(judge_accuracy, variant=variant, error=error, bound=bound)
            self._recorder.add_claim(text, result, (variant,), judge)
        return self._finding(text)

    def claim_exactness(self, text: str, result: Comparison, variant: str) -> Shown:
        """Judge the claim that `variant` gives the reference's very values."""
        judge = partial(judge_exactness, variant=variant)
        self._recorder.add_claim(text, result, (variant,), judge)
        return self._finding(text)

    def _finding(self, text: str) -> Shown:
        return shown_table(readable_claims(self._recorder.claims(text)))

    def figure(self, caption: str, figure: Figure) -> Shown:
        """Put a figure in the report."""
        svg = self._recorder.figures[caption] = plots.as_svg(figure)
        return Shown(caption, f"{plots.inline_image(svg, caption)}<p>{html.escape(caption)}</p>")

    def plot(self, caption: str, results: Sequence[Comparison], metric: str | None = None) -> Shown:
        """Put the standard figure of these comparisons in the report."""
        panels = {self._recorder.case_of(each): each for each in results if len(each.samples)}
        if not panels:
            why = "Not measurable on this device." if results else "No such case was run."
            return Shown(text := f"{caption} {why}", html.escape(text))
        return self.figure(caption, plots.plot_times(panels, metric))

    def sweep(
        self,
        text: str,
        results: Sequence[Comparison],
        default: str,
        setting: str,
        source: str | None = None,
    ) -> Shown:
        """Judge the claim that some setting beats the default, and show them all."""
        lines = []
        for result in results:
            found = result.speedups(over=default)
            others = [name for name in result.rows if name != default]
            best = max(found, key=lambda name: found[name].low, default=others[0])
            self.claim(text, result, best, over=default, source=source, among=max(len(found), 1))
            verdicts = [each.verdict for each in found.values()]
            case = self._recorder.case_of(result)
            lines.append(
                {"case": case, "refused or unavailable": len(others) - len(found)}
                | {verdict: verdicts.count(verdict) for verdict in VERDICTS}
            )
        shown = self.table(f"{setting}: how many differ from {default}", pd.DataFrame(lines))
        if timed := {self._recorder.case_of(r): r for r in results if r.speedups(over=default)}:
            shown += self.figure(
                f"{setting}: each over {default}.", plots.plot_sweep(timed, default, setting)
            )
        return shown + self._finding(text)

    def table(self, caption: str, table: pd.DataFrame) -> Shown:
        """Put a table in the report and the summary."""
        self._recorder.tables[caption] = table
        return shown_table(table)

    def standings(
        self,
        caption: str,
        results: Mapping[str, Comparison],
        ours: str,
        targets: Mapping[str, Any] | None = None,
        peers: Collection[str] = (),
        metric: str | None = None,
        *,
        plot: bool = False,
    ) -> Shown:
        """Report how `ours` fares against the best of its peers, by default all the others."""
        bests = {case: best_peer(result, ours, peers, metric) for case, result in results.items()}
        shown = self.table(caption, standings(results, ours, bests, targets or {}))
        if plot and (speedups := {case: best[1] for case, best in bests.items() if best}):
            devices = _devices_of(results[case] for case in speedups)
            shown += self.figure(f"{caption}.", plot_standings(speedups, devices))
        return shown

    def details(self, caption: str, results: Mapping[str, Comparison]) -> Shown:
        """Report each variant's device, call and first-call time, and its inexact values."""
        return self.table(caption, details(results))

    def finish(self) -> Shown:
        """Save everything, and give the verdicts."""
        recorder = self._recorder
        claims = recorder.claims()
        shown = shown_table(readable_claims(claims))
        if (claims["unit"] == "µs").any():
            caption = "The claims about time: how many times faster the claimed winner is."
            recorder.figures = {caption: b""} | recorder.figures
            timed = map(recorder.cases.get, claims.loc[claims["unit"] == "µs", "case"])
            devices = _devices_of(each for each in timed if isinstance(each, Comparison))
            shown += self.figure(caption, plot_claims(claims, devices))
        self._out = self._out or _default_folder(self._name)
        recorder.save(self._out, provenance.source_files(users_files()))
        print(f"saved in {self._out}")
        return shown


def _devices_of(results: Iterable[Comparison]) -> str:
    return " and ".join(dict.fromkeys(result.conditions.device for result in results))


def _default_folder(name: str) -> Path:
    if not (runners := os.environ.get(RUNNERS_FOLDER)):
        return folder.new_run_folder(_reports_folder()) / slug(name)
    if Path(runners, folder.EXPERIMENT_FILE).exists():
        raise FileExistsError(f"a script saves one experiment, so {name} needs a script of its own")
    return Path(runners)


def _reports_folder() -> Path:
    # Jupyter starts a notebook in its own folder; reports/ is beside that one.
    here = Path.cwd().resolve()
    return (here.parent if here == bundled("notebooks") else here) / "reports"
