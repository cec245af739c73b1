"""How kernels fare against their best peers, from the tables that `lab.standings` stored."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from kernellab.results.estimates import CALL, DEVICE, GPU_BAND, HOST_BAND, Speedup, band_for

_RATIO = re.compile(r"([\d.]+)× \(([\d.]+) to ([\d.]+|inf)\)(, by call)?")
_OUTCOMES = {"faster": "faster", "slower": "slower", "same": "level", "inconclusive": "unclear"}


class Race(NamedTuple):
    case: str
    peer: str
    speedup: Speedup

    @property
    def outcome(self) -> str:
        return _OUTCOMES[self.speedup.verdict]

    def __str__(self) -> str:
        by_call = ", by call time" * (self.speedup.metric == CALL)
        return f"{self.case} ({self.speedup.ratio:.2f}× against {self.peer}{by_call})"


@dataclass(frozen=True)
class Standing:
    experiment: str
    caption: str
    races: list[Race]
    """From the worst to the best."""
    uncompared: int

    @property
    def title(self) -> str:
        return re.sub(r": [^:]* over ours$", "", self.caption)

    def having(self, outcome: str) -> list[Race]:
        return [race for race in self.races if race.outcome == outcome]

    @property
    def tally(self) -> str:
        counts = {outcome: len(self.having(outcome)) for outcome in _OUTCOMES.values()}
        counts["not compared"] = self.uncompared
        always = ("faster", "slower")
        return ", ".join(f"{n} {word}" for word, n in counts.items() if n or word in always)


def standings_of(
    experiment: str, tables: Mapping[str, pd.DataFrame], is_cpu: bool
) -> list[Standing]:
    standings = []
    for caption, table in tables.items():
        if _is_standings(table) and (races := _races(table, HOST_BAND if is_cpu else GPU_BAND)):
            standings.append(Standing(experiment, caption, races, len(table) - len(races)))
    return standings


def without_targets(table: pd.DataFrame) -> pd.DataFrame:
    """Stored standings may mark cases against floors and goals, which tell a reader nothing."""
    floors = [name for name in table if re.fullmatch(r"floor \(.*\)", str(name))]
    if not (floors and _is_standings(table)):
        return table
    return table.drop(columns=[*floors, "goal"], errors="ignore")


def _is_standings(table: pd.DataFrame) -> bool:
    return table.columns.is_unique and {"case", "ratio", "best peer"} <= set(table.columns)


def _races(table: pd.DataFrame, band: float) -> list[Race]:
    races = []
    for case, ratio, peer in table[["case", "ratio", "best peer"]].astype(str).to_numpy():
        if found := _RATIO.match(ratio):
            metric = CALL if found[4] else DEVICE
            centre, low, high = map(float, found.groups()[:3])
            speedup = Speedup(centre, low, high, band_for(metric, band), metric)
            races.append(Race(case, peer.rpartition(", ")[0] or peer, speedup))
    return sorted(races, key=lambda race: race.speedup.ratio)
