"""What the page shows at once and what it folds, so that its answer fits one screen."""

import itertools
from collections import Counter
from typing import NamedTuple

from kernellab.report.findings import Finding, Trial

_MOST_LINES = 34
_MOST_PUBLISHED = 9
Published = list[tuple[Finding, Trial]]


class Group(NamedTuple):
    """One experiment's claims. Those that are folded share a line."""

    experiment: str
    shown: list[Finding]
    folded: list[Finding]

    @property
    def lines(self) -> int:
        return sum(1 + bool(each.notes) for each in self.shown) + bool(self.folded)

    @property
    def folded_tally(self) -> str:
        return tally_of(self.folded)


def tally_of(findings: list[Finding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    return ", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common())


def grouped(findings: list[Finding]) -> list[Group]:
    """Claims that hold are folded first, and a claim with a doubt never is."""
    by_experiment = itertools.groupby(findings, lambda finding: finding.experiment)
    groups = [Group(name, list(claims), []) for name, claims in by_experiment]
    for is_any_folded in (False, True)[: len(groups)]:
        for at in sorted(range(len(groups)), key=lambda at: -groups[at].lines):
            if sum(group.lines for group in groups) <= _MOST_LINES:
                return groups
            claims = [each for each in findings if each.experiment == groups[at].experiment]
            folded = [c for c in claims if not c.notes and (is_any_folded or c.verdict == "holds")]
            if len(folded) > 1:
                shown = [each for each in claims if each not in folded]
                groups[at] = groups[at]._replace(shown=shown, folded=folded)
    return groups


def published_at_once(published: Published) -> tuple[Published, Published]:
    """Those to draw at once, and the rest. Every experiment comes before any's second claim."""

    def rank(at: int) -> tuple[int, int]:
        finding, earlier = published[at][0], [each for each, _ in published[:at]]
        return earlier.count(finding), sum(e.experiment == finding.experiment for e in earlier)

    first = sorted(range(len(published)), key=rank)[:_MOST_PUBLISHED]
    return (
        [each for at, each in enumerate(published) if at in first],
        [each for at, each in enumerate(published) if at not in first],
    )
