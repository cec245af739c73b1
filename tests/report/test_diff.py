import json
import re
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from kernellab.cli import app
from kernellab.experiment import Experiment, handle
from kernellab.results.comparison import YARDSTICK, Row
from tests.comparisons import comparison
from tests.devices.cards import info_of

NAME = "<b>|*new*"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    def store(run, times, yardstick=40, rows=(), **device):
        result = comparison(times | {YARDSTICK: yardstick}, rows=rows)
        del result.rows[YARDSTICK]
        monkeypatch.setattr(handle, "compare", lambda *args, **options: result)
        lab = Experiment("mine", out=tmp_path / run / "mine")
        lab.compare("case")
        if len(times) > 1:
            lab.claim(NAME, result, "b", over="a")
        lab.finish()
        path = tmp_path / run / "mine/experiment.json"
        record = json.loads(path.read_text())
        record["device"] |= {"kind": "GPU", "name": "one GPU"} | device
        path.write_text(json.dumps(record))
        return str(tmp_path / run)

    return store


def invoke(*args):
    return CliRunner().invoke(app, args, catch_exceptions=False)


@pytest.mark.parametrize(
    ("us", "yardstick", "kind", "options", "verdict"),
    [
        (103, 40, "GPU", [], "same"),
        (110, 40, "GPU", [], "slower"),
        (110, 40, "GPU", ["--threshold", "15%"], "same"),
        (110, 40, "CPU", [], "same"),
        (200, 40, "CPU", [], "slower"),
        (200, 80, "CPU", [], "same"),
        (100, 20, "CPU", [], "inconclusive"),
        (100, 80, "CPU", [], "inconclusive"),
        (50, 10, "CPU", [], "inconclusive"),
        (200, 20, "CPU", [], "slower"),
        (50, 40, "GPU", [], "faster"),
    ],
)
def test_a_slowdown_counts_past_the_threshold_and_the_drift(
    stored, us, yardstick, kind, options, verdict
):
    old, new = stored("old", {"a": 100}, kind=kind), stored("new", {"a": us}, yardstick, kind=kind)
    done = invoke("diff", old, new, "--markdown", *options)
    assert done.exit_code == (verdict == "slower") and f"| {verdict} |" in done.output
    drift = re.search(r"\| ([+-]\d+)% \|", done.output.replace("\\", ""))[1]
    assert int(drift) == pytest.approx(100 * (yardstick / 40 - 1), abs=2)


def test_the_terminal_has_each_figure_under_its_heading(stored):
    done = invoke("diff", stored("old", {"a": 100}), stored("new", {"a": 300}, 60))
    heading, _, _, line = done.output.splitlines()[:4]
    cells = [line[heading.index(name) :].split()[0] for name in ("old", "new", "yard", "speed")]
    assert [float(cell.rstrip("%×")) for cell in cells] == pytest.approx([100, 300, 50, 0.5], 0.05)


def test_rows_that_came_went_or_turned_wrong_and_what_else_differs(stored):
    old = stored("old", {"a": 100, "b": 50, "c": 10})
    new = stored(
        "new",
        {"a": 100, "b": 50, NAME: 9},
        80,
        [Row("c", "wrong", "3 are wrong")],
        name="other",
        driver="9",
    )
    done = invoke("diff", old, new)
    assert done.exit_code == 1 and "faster" not in done.output
    for words in (
        f"{NAME} is new",
        "c is now wrong: 3 are wrong",
        "device: one GPU → other",
        "→ 9",
    ):
        assert words in done.output
    backwards = invoke("diff", new, old, "--markdown")
    assert backwards.exit_code == 0 and r"\<b\>\|\*new\* is gone" in backwards.output


@pytest.mark.parametrize("untuned", [{"tuned": False}, {}], ids=["says so", "from before tuning"])
def test_it_is_said_that_only_one_run_was_tuned(stored, untuned):
    old, new = runs = stored("old", {"a": 100}), stored("new", {"a": 100})
    assert "tuned" not in invoke("diff", old, new).output
    for run, facts in zip(runs, (untuned, {"tuned": True}), strict=True):
        path = Path(run, "mine/experiment.json")
        record = json.loads(path.read_text())
        del record["tuned"]
        path.write_text(json.dumps(record | facts))
    assert "mine's operators: not tuned → tuned" in invoke("diff", old, new).output
    assert "operators: tuned → not tuned" in invoke("diff", new, old, "--markdown").output
    assert "tuned" not in invoke("diff", new, new).output


def test_it_is_said_that_one_run_imitated_an_older_gpu(stored, monkeypatch):
    runs = []
    for architecture in ("sm_90a", "sm_75"):
        with monkeypatch.context() as patch:
            patch.setenv("KERNELLAB_CUDA_ARCH", architecture)
            runtime = info_of("sm_90a").runtime
        runs.append(stored(architecture, {"a": 100}, runtime=runtime))
    said = " ".join(invoke("diff", *runs).output.split())
    assert "runtime: CUDA, NVRTC 13.0 → CUDA, NVRTC 13.0, run as sm_75" in said


def test_runs_without_the_optional_columns_still_open(stored, tmp_path):
    old, new = stored("old", {"a": 100}), stored("new", {"a": 150})
    path = tmp_path / "old/mine/results.csv"
    frame = pd.read_csv(path)
    frame.drop(columns=["inexact", *frame.filter(like="yardsticks")]).to_csv(path, index=False)
    assert "1.50 times as long" in invoke("diff", old, new).output


def test_bad_usage(stored, tmp_path):
    old, other = stored("old", {"a": 100}), stored("other", {"z": 1})
    for args, words in (
        ((old, old, "--threshold", "10"), "like 10% or 0.1"),
        ((old, str(tmp_path / "absent")), "is not a folder"),
        ((old, other), "in common"),
    ):
        done = invoke("diff", *args)
        assert done.exit_code == 2 and words in done.output


def test_a_page_of_claims_by_devices(stored, tmp_path):
    runs = stored("one", {"a": 100, "b": 50}), stored("t wo", {"a": 50, "b": 100}, name=NAME)
    page = tmp_path / "both.html"
    assert invoke("report", *runs, "--out", str(page)).exit_code == 0
    text = page.read_text()
    assert text.index(">holds<") < text.index(">reversed<") and 'href="t%20wo/index.html"' in text
    assert NAME not in text and text.count("&lt;b&gt;|*new*") >= 2


@pytest.mark.parametrize(
    ("before", "is_compared"), [("float32 (8,)", False), ("float32 (64,)", True), ("", True)]
)
def test_rows_of_other_operands_are_not_called_slower(stored, before, is_compared):
    runs = stored("old", {"a": 100}), stored("new", {"a": 800})
    for run, operands in zip(runs, (before, "float32 (64,)"), strict=True):
        path = f"{run}/mine/results.csv"
        pd.read_csv(path).assign(operands=operands).to_csv(path, index=False)
    done = invoke("diff", *runs)
    said = " ".join(done.output.split())
    assert done.exit_code == is_compared == ("slower" in said)
    assert ("operands differ: float32 (8,) → float32 (64,)" in said) != is_compared
    assert invoke("diff", *runs, "--strict").exit_code == 1
