"""How far a row of unchanged code may move between two runs, beyond the noise inside each.

The figures come from repeated runs on an H100 and on shared CPU cores; see docs/results.md.
"""

import math
from dataclasses import dataclass

import pandas as pd

from kernellab.results.comparison import ON_HOST
from kernellab.results.estimates import CALL
from kernellab.results.folder import Stored, StoredRow

GPU_THRESHOLD, CPU_THRESHOLD = 0.05, 0.25
_LAUNCH_DRIFT_US, _LAUNCH_DRIFT_SHARE = 2.0, 0.10
_THROTTLED_DRIFT = 0.05
# These choose their kernels by timing them, afresh in each run.
_AUTOTUNER_DRIFTS = {"cudnn": 0.80, "torch.compile": 0.30}
_PEER_CALL_DRIFT = 0.80
_HOST_PEER_DRIFT = 2.0  # Beside a GPU, nothing measures the speed of the host's memory.
_BUSY_CPU_DRIFT = 0.60
_BUSY_YARDSTICK = 1.25  # Times its shortest time in the two runs.


@dataclass(frozen=True)
class Setting:
    """What the two runs of an experiment tell about where they were made."""

    is_cpu: bool
    is_one_device: bool
    is_throttled: bool
    busy_cases: frozenset[str]
    """Those in which other work slowed a CPU's yardstick, in either run."""
    cases_with_launches: frozenset[str]
    """Those that launch through kernellab. There, a row that does not is a peer."""

    def threshold(self, metric: str) -> float:
        """Changes below this count as none."""
        return CPU_THRESHOLD if self.is_cpu or metric == CALL else GPU_THRESHOLD

    def drift(self, row: StoredRow, metric: str, us: float, has_launches: bool) -> float:
        """The share by which a row must move before the code is blamed, or credited."""
        is_peer = not has_launches and row["case"] in self.cases_with_launches
        if is_peer and metric == CALL:
            if not self.is_cpu:
                return _HOST_PEER_DRIFT if ON_HOST in row["note"] else _PEER_CALL_DRIFT
            # A library's threads wait for each other when one loses its core.
            return math.inf if row["case"] in self.busy_cases else _PEER_CALL_DRIFT
        if self.is_cpu or metric == CALL:
            return _BUSY_CPU_DRIFT if self.busy_cases else CPU_THRESHOLD
        for name, drift in _AUTOTUNER_DRIFTS.items():
            if not has_launches and name in row["variant"].lower():
                return drift
        # A peer may be a thousand brief launches, however long it takes.
        launch_drift = min(math.inf if is_peer else _LAUNCH_DRIFT_US / us, _LAUNCH_DRIFT_SHARE)
        return GPU_THRESHOLD + launch_drift + _THROTTLED_DRIFT * self.is_throttled


def setting_of(old: Stored, new: Stored) -> Setting:
    devices = [side.record["device"] for side in (old, new)]
    is_cpu = any(device.get("kind") == "CPU" for device in devices)
    is_one_device = devices[0]["name"] == devices[1]["name"]
    rows = pd.concat([old.results, new.results], keys=["old", "new"], names=["run", None])
    return Setting(
        is_cpu,
        is_one_device,
        any(
            side.record.get("clocks") and side.record["clocks"].get("throttle")
            for side in (old, new)
        ),
        _busy_cases(rows) if is_cpu and is_one_device else frozenset(),
        frozenset(rows.loc[rows["launches"] > 0, "case"]),
    )


def _busy_cases(rows: pd.DataFrame) -> frozenset[str]:
    rows = rows.assign(yardstick_us=rows["median_us"] / rows["yardsticks"])
    times = rows.groupby(["run", "case"])["yardstick_us"].median()
    return frozenset(times[times > _BUSY_YARDSTICK * times.min()].index.get_level_values("case"))
