"""A run folder that a release wrote opens whole, and can be compared with a new one."""

import html
import shutil

import pandas as pd
import pytest

from tests.promises.released import INPUTS, RELEASES, read_json
from tests.promises.run_folders import AWKWARD_RUN, rows_of
from tests.suite.commands import NO_DEVICE, cli

TIMES = ("median_us", "low_us", "high_us", "yardsticks", "yardsticks_low", "yardsticks_high")


def runs(pattern):
    return [run for release in RELEASES for run in sorted(release.glob(f"runs/{pattern}"))]


def named(run):
    return f"{run.parents[1].name}-{run.name}"


def holds(now, before):
    """Whether `now` has all of `before`. Mappings, at any depth, may have gained keys."""
    if isinstance(before, dict):
        return isinstance(now, dict) and all(k in now and holds(now[k], before[k]) for k in before)
    if isinstance(before, list):
        return isinstance(now, list) and len(now) == len(before) and all(map(holds, now, before))
    return now == before


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("stored", runs("*"), ids=named)
def test_report_gives_everything_back(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    for merged in run.glob("*.*"):
        merged.unlink()
    before = read_json(stored / "run.json")
    done = cli("report", run, cwd=tmp_path, **NO_DEVICE)
    has_faults = any(each["status"] != "ok" for each in before["experiments"].values())
    assert done.returncode == has_faults, done.stderr

    assert holds(read_json(run / "run.json"), before)
    for table in ("results.csv", "claims.csv"):
        assert holds(rows_of(run / table), rows_of(stored / table)), table

    page = html.unescape((run / "index.html").read_text("utf-8"))
    texts = [row[key] for row in rows_of(stored / "claims.csv") for key in ("claim", "verdict")]
    texts += [row[key] for row in rows_of(stored / "results.csv") for key in ("variant", "reason")]
    for name in before["experiments"]:
        assert contents(run / name).items() >= contents(stored / name).items()
        record = read_json(stored / name / "experiment.json")
        texts += [each["caption"] for each in record["figures"] + record["tables"]]
        cells = (cell for table in record["tables"] for row in table["rows"] for cell in row)
        texts += [cell for cell in cells if isinstance(cell, str)]
    assert [text for text in texts if text.removeprefix("'") not in page] == []
    assert page.count("<figure") >= len(list(stored.glob("*/figures/*.svg")))


@pytest.mark.parametrize("stored", runs("own"), ids=named)
@pytest.mark.parametrize(("factor", "status"), [(1, 0), (4, 1)])
def test_diff_reads_its_times(stored, factor, status, tmp_path):
    later = shutil.copytree(stored, tmp_path / "later")
    rows = pd.read_csv(later / "mine/results.csv")
    rows.loc[rows.variant == "after", list(TIMES)] *= factor
    rows.to_csv(later / "mine/results.csv", index=False)
    done = cli("diff", stored, later, cwd=tmp_path, **NO_DEVICE)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("Regression: mine, 4096, after" in done.stdout) == bool(status)


@pytest.mark.parametrize("stored", runs("awkward"), ids=named)
def test_the_same_command_today_gives_rows_that_pair_with_its_own(stored, tmp_path):
    home = shutil.copytree(INPUTS / "awkward", tmp_path / "home")
    done = cli("run", *AWKWARD_RUN, "--out", "today", cwd=home)
    assert done.returncode == 1, done.stdout + done.stderr  # One variant is wrong on purpose.

    def shape_of(run):
        keys = ("experiment", "case", "variant", "status")
        given = read_json(run / "awkward/execution.json")["parameters"]
        return [[row[key] for key in keys] for row in rows_of(run / "results.csv")], repr(given)

    assert shape_of(home / "today") == shape_of(stored)
    for table in ("results.csv", "claims.csv", "awkward/samples.csv", "awkward/clocks.csv"):
        assert rows_of(home / "today" / table)[0].keys() >= rows_of(stored / table)[0].keys()
    done = cli("diff", stored, "today", "--markdown", cwd=home)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr  # The machine may be slower.
    assert any(line.startswith("|") and "=scaled" in line for line in done.stdout.splitlines())


@pytest.mark.parametrize("stored", runs("awkward"), ids=named)
def test_resume_refuses_it_and_harms_nothing(stored, tmp_path):
    home = shutil.copytree(INPUTS / "awkward", tmp_path / "home")
    run = shutil.copytree(stored, home / "run")
    done = cli("run", *AWKWARD_RUN, "--out", run, "--resume", cwd=home)
    assert done.returncode == 2 and "awkward cannot be resumed" in done.stderr, done.stderr
    assert contents(run).items() >= contents(stored).items()
