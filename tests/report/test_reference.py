"""The first release's H100 report is in format 1, which every later release must read whole."""

import json
import shutil

import pandas as pd
import pytest

from tests.report.runs import RELEASED
from tests.suite.commands import NO_DEVICE, cli


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "copy")
    return tmp_path / "copy"


def test_report_gives_back_every_row_and_figure(copy):
    for path in copy.glob("*.*"):
        path.unlink()
    done = cli("report", copy, cwd=copy, **NO_DEVICE)
    assert done.returncode == 0, done.stderr
    for name in ("results.csv", "claims.csv"):
        stored = pd.read_csv(RELEASED / name)
        pd.testing.assert_frame_equal(pd.read_csv(copy / name)[stored.columns], stored)
    stored, again = (json.loads((run / "run.json").read_text()) for run in (RELEASED, copy))
    assert stored["format"] == 1 and stored.items() <= again.items()
    figures = len(list(RELEASED.glob("*/figures/*.svg")))
    assert (copy / "index.html").read_text().count("<figure>") == figures > 0


def test_diff_finds_only_what_changed(copy):
    assert cli("diff", RELEASED, copy, cwd=copy, **NO_DEVICE).returncode == 0
    rows = pd.read_csv(copy / "concat/results.csv")
    times = [name for name in rows if name.endswith("_us") or name.startswith("yardsticks")]
    rows.loc[(rows.case == "odd") & (rows.variant == "kl.concat"), times] *= 1.2
    rows.to_csv(copy / "concat/results.csv", index=False)
    done = cli("diff", RELEASED, copy, cwd=copy, **NO_DEVICE)
    assert done.returncode == 1
    assert [line for line in done.stdout.splitlines() if line.startswith("Regression")] == [
        "Regression: concat, odd, kl.concat takes 1.20 times as long"
    ]


@pytest.mark.parametrize("width", [80, 160])
def test_a_long_reason_leaves_room_for_claims_and_verdicts(copy, width):
    claims = pd.read_csv(copy / "concat/claims.csv", dtype={"reason": object})
    claims.loc[claims.metric == "local memory", "reason"] = "the device was shared; " * 8 + "END"
    claims.to_csv(copy / "concat/claims.csv", index=False)
    shown = cli("report", copy, cwd=copy, **NO_DEVICE, COLUMNS=str(width)).stdout
    assert "…" not in shown and "END" in shown
    assert "1. Wide moves are faster" in shown


def test_diff_cuts_no_name_short_on_a_narrow_terminal(copy):
    done = cli("diff", RELEASED, copy, cwd=copy, COLUMNS="80", **NO_DEVICE)
    assert "…" not in done.stdout and "kl.matmul" in done.stdout
