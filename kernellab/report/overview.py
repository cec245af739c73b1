"""A run's answer, with which the page and the summary open."""

import math

from kernellab.report.findings import Finding, Trial, device_of
from kernellab.report.first_screen import tally_of
from kernellab.report.sections import TUNED, Section


class Overview:
    def __init__(self, sections: list[Section]) -> None:
        # An experiment that only checks kernellab itself, as calibration does, comes last.
        self.sections = sorted(sections, key=_is_about_kernellab)
        self.name = sections[0].run
        findings = [finding for section in self.sections for finding in section.findings]
        self.claims = [each for each in findings if not each.is_ours] or findings
        """The published ones, if there are any."""
        self.further_claims = [each for each in findings if each not in self.claims]
        self.explained = [each for each in self.claims + self.further_claims if each.setbacks]
        self.standings = [each for section in self.sections for each in section.standings]
        self.faults = [
            f"{section.stored.name}: {fault}"
            for section in self.sections
            for fault in section.stored.faults
        ]
        self._finished = [section.stored for section in self.sections if section.stored.record]
        self.device = ", ".join(dict.fromkeys(map(device_of, self._finished)))
        sizes = (str(stored.record["parameters"]["size"]) for stored in self._finished)
        self.size = " and ".join(dict.fromkeys(sizes))

    @property
    def purpose(self) -> str:
        """What the report is, for a reader who has not heard of kernellab."""
        parts = []
        if any(finding.source for finding in self.claims):
            parts.append("tested other people's published claims about GPU kernels")
        elif self.claims:
            parts.append("tested the claims below")
        if self.standings:
            parts.append("raced its own kernels against other libraries")
        return f"On this device, kernellab {', and '.join(parts or ['took these measurements'])}."

    @property
    def setting(self) -> str:
        if not self._finished:
            return "no experiment finished"
        date = min(stored.record["started"][:10] for stored in self._finished)
        is_tuned = any(stored.record.get("tuned") for stored in self._finished)
        return "; ".join([f"{self.size} size", *[TUNED] * is_tuned, date])

    @property
    def cautions(self) -> list[str]:
        return [f"{s.stored.name}: {'; '.join(s.cautions)}" for s in self.sections if s.cautions]

    @property
    def tally(self) -> str:
        return tally_of(self.claims)

    @property
    def published(self) -> list[tuple[Finding, Trial]]:
        """The comparisons that have both a published ratio and one measured here."""
        return [
            (finding, trial)
            for finding in self.claims + self.further_claims
            for trial in finding.trials
            if trial.row["ratio"] >= 0 and 0 < trial.row["published"] < math.inf
        ]

    def moved(self, findings: list[Finding]) -> dict[str, list[str]]:
        """By each of `elsewhere`'s places: the experiments of these findings that ran there."""
        places: dict[str, list[str]] = {}
        for place, name in dict.fromkeys((self.elsewhere(f), f.experiment) for f in findings):
            places.setdefault(place, []).append(name)
        return {place: names for place, names in places.items() if place}

    def elsewhere(self, finding: Finding) -> str:
        """Where a claim was measured, unless that is the run's one device."""
        return "" if finding.devices == [self.device] else f"on {', '.join(finding.devices)}"


def _is_about_kernellab(section: Section) -> bool:
    return bool(section.findings) and all(finding.is_ours for finding in section.findings)
