"""Real runs for the report's tests."""

import shutil

from tests.promises.released import ROOT

REPORTS = ROOT / "reports"
RELEASED = ROOT / "tests/promises/releases/0.1.0/h100"
"""Its values never change, unlike those in reports/."""


def published_runs():
    return [run for name in ("h100", "h200", "cpu") if (run := REPORTS / name).exists()]


def with_more_experiments(run, copies):
    for experiment in RELEASED.glob("*/"):
        for number in range(copies):
            large = shutil.ignore_patterns("samples.*")
            shutil.copytree(experiment, run / f"{experiment.name}{number or ''}", ignore=large)
    return run
