"""summary.md: a run's answer, ready to paste into a pull request."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from kernellab.report.diff import Diff
from kernellab.report.findings import Finding, Trial
from kernellab.report.overview import Overview
from kernellab.report.peers import MOST_LOSSES_NAMED
from kernellab.report.sections import Section
from kernellab.results.causes import SETBACKS
from kernellab.results.claims import VERDICTS
from kernellab.results.estimates import DEVICE

_MOST_BYTES = 60_000  # GitHub takes 65,536 characters, and the author has something to say too.
_READ_AT_ONE_GO_BYTES = 10_000
_POINTER = "\nEvery comparison and measurement is in [index.html](index.html).\n"
_MARKUP = re.compile(r"([\\`*_\[\]<>|&~$#@!])")


class _Detail(NamedTuple):
    """How much an answer says."""

    has_figures: bool = True
    """Of each comparison in which a claim does not hold."""
    losses_named: int = MOST_LOSSES_NAMED
    explains: tuple[str, ...] = SETBACKS
    lists_all: bool = True
    """Otherwise the claims that simply hold are only counted, and call time is left out."""


_BRIEFER = (
    _Detail(),
    _Detail(False, 2),
    _Detail(False, 1, (VERDICTS["slower"],)),
    _Detail(False, 1, (VERDICTS["slower"],), lists_all=False),
    _Detail(False, 1, (), lists_all=False),
)


def render_summary(sections: list[Section]) -> str:
    """The answer, then the evidence if a pull request has room for it."""
    run = Overview(sections)
    has_answer = bool(run.claims or run.standings)
    evidence = [block for each in run.sections for block in _evidence(each, has_answer)]
    if has_answer and len(run.sections) > 1:
        evidence = _folded("The evidence", evidence)
    whole = _joined([*_answer(run, _Detail()), *evidence])
    if len(whole.encode()) <= _MOST_BYTES:
        return whole
    kept = whole
    for detail in _BRIEFER[: None if len(run.sections) > 1 else 1] if has_answer else ():
        kept = _joined(_answer(run, detail))
        if len((kept + _POINTER).encode()) < _READ_AT_ONE_GO_BYTES:
            break
    if len(kept.encode()) > _MOST_BYTES:
        kept = kept.encode()[:_MOST_BYTES].rpartition(b"\n")[0].decode() + "\n\n(Cut short.)\n"
    return kept + _POINTER


def _answer(run: Overview, detail: _Detail) -> list[str]:
    return [*_heading(run), *_claims(run, detail), *_causes(run, detail), *_peers(run, detail)]


def _heading(run: Overview) -> Iterator[str]:
    yield f"# kernellab: {_text(run.name)}"
    yield _text("; ".join(filter(None, [run.device, run.setting])) + f". {run.purpose}")
    yield from (f"**Caution:** {_text(caution)}." for caution in run.cautions)
    yield from (f"**Fault:** {_text(fault)}" for fault in run.faults)


def _claims(run: Overview, detail: _Detail) -> Iterator[str]:
    for title, findings in (("Claims", run.claims), ("kernellab's own claims", run.further_claims)):
        listed = [f for f in findings if detail.lists_all or f.verdict != "holds" or f.notes]
        if findings:
            yield f"## {title}"
        if listed:
            table = _without_repeats(pd.DataFrame([_claim_line(run, each) for each in listed]))
            yield _table(table.loc[:, (table != "").any()])
        if counts := Counter(each.experiment for each in findings if each not in listed):
            counted = ", ".join(f"{count} of {name}" for name, count in counts.items())
            yield _text(f"Not listed, as they hold: {counted}.")
        for place, names in run.moved(findings).items():
            yield _text(f"Claims of {', '.join(names)} were run {place}.")


def _causes(run: Overview, detail: _Detail) -> Iterator[str]:
    blocks = []
    for finding in run.explained:
        groups = (g for g in finding.setbacks_by_cause if g[0].row["verdict"] in detail.explains)
        if lines := [f"- {_text(_setback(detail, *alike))}" for alike in groups]:
            own = " (kernellab's own claim)" * finding.is_ours
            blocks += [f"**{_text(finding.experiment)}: {_text(finding.claim)}**{own}"]
            blocks += ["\n".join(lines)]
    yield from ["## Where a claim does not hold, and why", *blocks] if blocks else []


def _setback(detail: _Detail, trial: Trial, *alike: Trial) -> str:
    form = "{verdict} in {case}" + " ({compared}; {metric} {values})" * detail.has_figures
    cases = dict.fromkeys(each.row["case"] for each in alike)
    others = "; ".join(case for case in cases if case != trial.row["case"])
    return f"{form.format_map(trial.shown)}. {trial.cause}" + f" Likewise in {others}." * bool(
        others
    )


def _without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """A value in the first column stands for the rows below it too."""
    first = table.iloc[:, 0]
    return table.assign(**{str(first.name): first.mask(first == first.shift(), "")})


def _claim_line(run: Overview, finding: Finding) -> dict[str, str]:
    published = (
        f"{trial.row['published']:.2f}× → {trial.row['ratio']:.2f}×"
        + f" {trial.gain}" * (trial.row["metric"] != DEVICE)
        + f" ({trial.published_on})" * bool(trial.published_on)
        for each, trial in run.published
        if each is finding
    )
    return {
        "experiment": finding.experiment,
        "claim": finding.claim,
        "verdict": finding.verdict + (f" ({finding.tally})" if finding.tally else ""),
        "here": finding.span,
        "published → here": ", ".join(published),
        "notes": finding.notes,
    }


def _peers(run: Overview, detail: _Detail) -> Iterator[str]:
    lines = [
        {
            "kernel": f"{each.experiment}: {each.title}",
            "by": view.metric,
            "median": view.median,
            "cases": "; ".join(filter(None, [view.tally, view.handed_over])),
            "losses": view.worst_losses(detail.losses_named),
        }
        for each in run.standings
        for view in (each.views if detail.lists_all else [each])
    ]
    if lines:
        yield "## Against the best peer"
        yield "A ratio is the best peer's time over ours. Call time includes the host's work."
        yield _table(_without_repeats(pd.DataFrame(lines)))


def _evidence(section: Section, fold_cases: bool) -> Iterator[str]:
    yield from (f"## {_text(section.stored.name)}", _text(section.setting))
    if len(section.claims):
        yield _table(section.claims)
    for caption, table in section.tables.items():
        yield from (_text(caption), _table(table))
    cases = [
        block
        for case, table in section.cases.items()
        for block in (f"### {_text(case)}", _text(section.operands(case)), _table(table))
    ]
    yield from _folded("Every measurement", cases) if cases and fold_cases else cases


def _folded(title: str, blocks: list[str]) -> list[str]:
    return [f"<details><summary>{title}</summary>", *blocks, "</details>"]


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_diff(found: Diff) -> str:
    blocks = [_table(found.rows)] if len(found.rows) else []
    blocks.append("\n".join(f"- {_text(note)}" for note in found.notes))
    blocks += [f"**Regression:** {_text(each)}" for each in found.regressions]
    blocks.append(_text(found.summary))
    return "\n\n".join(filter(None, blocks))


def _text(value: object) -> str:
    return _MARKUP.sub(r"\\\1", " ".join(str(value).split()))


def _table(table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(_text, cells)) + " |"

    rule = "|" + "---|" * len(table.columns)
    return "\n".join([line(table.columns), rule, *map(line, table.to_numpy())])
