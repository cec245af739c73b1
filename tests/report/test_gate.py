"""`diff` as a gate: what fails it, what does not, and which folders it and `report` take."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest
from click.testing import CliRunner

from kernellab.cli import app
from kernellab.experiment import Experiment, handle
from kernellab.results import folder
from tests.comparisons import comparison
from tests.report.runs import RELEASED
from tests.suite.commands import python

ROOT = Path(__file__).parents[2]
HOST = {"metric": "call time", "launches": None, "note": "runs on the host"}
PEER = {"launches": None}
CUDNN = PEER | {"variant": "cuDNN"}


def row(us, low=None, high=None, *, yardstick=40, noise=1.0, **more):
    """`noise` widens only the interval in yardsticks."""
    low, high = low or us * 0.995, high or us * 1.005
    return {
        **{"case": "case", "variant": "a", "status": "ok", "metric": "device time", "launches": 1},
        **{"median_us": us, "low_us": low, "high_us": high, "call_us": us + 30},
        "yardsticks": us / yardstick,
        "yardsticks_low": low / yardstick / noise,
        "yardsticks_high": high / yardstick * noise,
    } | more


def untimed(status, **more):
    return {"case": "case", "variant": "a", "status": status, "reason": "no cuDNN"} | more


@pytest.fixture
def store(tmp_path):
    def stored(run, *rows, kind="GPU", name="mine", **record):
        out = tmp_path / run / name
        folder.write_csv(out / "results.csv", pd.DataFrame(rows, columns=folder.RESULT_COLUMNS))
        folder.write_csv(out / "claims.csv", pd.DataFrame(columns=folder.CLAIM_COLUMNS))
        device = {"name": f"one {kind}", "kind": kind}
        folder.write_json(out / "experiment.json", {"name": name, "device": device} | record)
        return out.parent

    return stored


def invoke(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def verdict_of_a(old, new, *options):
    done = invoke("diff", old, new, "--markdown", *options)
    verdict = re.search(r"\| case \| (?:a|cuDNN) \|.* (\w+) \|", done.output)[1]
    assert done.exit_code == (verdict == "slower")
    return verdict


def last_line(done):
    return done.output.splitlines()[-1]


@pytest.mark.parametrize("kind", ["GPU", "CPU"])
@pytest.mark.parametrize("more", [{}, PEER, HOST])
@pytest.mark.parametrize(("noise", "yardstick"), [(1.6, 40), (5, 44), (float("inf"), 35)])
def test_a_noisy_yardstick_does_not_hide_a_doubling(store, kind, more, noise, yardstick):
    old = store("old", row(94, 91, 102, noise=noise, **more), kind=kind)
    new = store("new", row(189, 181, 205, noise=noise, yardstick=yardstick, **more), kind=kind)
    assert (verdict_of_a(old, new), verdict_of_a(new, old)) == ("slower", "faster")


@pytest.mark.parametrize(
    ("before", "unchanged", "changed", "more"),
    [
        pytest.param(4.90, 5.38, 6.0, {}, id="a brief kernel"),
        pytest.param(22.88, 24.99, 27.0, {"launches": 7}, id="seven brief kernels"),
        pytest.param(22.88, 32.16, 45.0, CUDNN, id="cuDNN"),
        pytest.param(133.7, 234.2, 267.0, CUDNN, id="cuDNN with another algorithm"),
        pytest.param(3109, 3330, 3700, PEER, id="a thousand launches by CuPy"),
        pytest.param(7586, 15756, 25000, HOST, id="NumPy"),
    ],
)
def test_an_h100s_drift_is_no_change_but_more_is(store, before, unchanged, changed, more):
    """The first two times are from runs of one kernel."""
    old, drifted, new = (
        store(str(us), row(us, **more), row(50, variant="ours"))
        for us in (before, unchanged, changed)
    )
    assert verdict_of_a(old, drifted) == verdict_of_a(drifted, old) == "inconclusive"
    assert f" moved by {unchanged / before - 1:+.0%}" in invoke("diff", old, drifted).output
    assert verdict_of_a(old, drifted, "--threshold", "5%") == "slower"
    assert (verdict_of_a(old, new), verdict_of_a(new, old)) == ("slower", "faster")


@pytest.mark.parametrize(
    ("us", "more"), [(120, PEER), (200, HOST | {"note": "cannot be gated"})], ids=["gated", "not"]
)
def test_a_triton_kernel_beside_ours_gets_no_autotuners_allowance(store, us, more):
    old, new = (store(str(t), row(t, **more), row(50, variant="ours")) for t in (100, us))
    assert verdict_of_a(old, new) == "slower"


@pytest.mark.parametrize(("throttle", "verdict"), [([], "slower"), (["power"], "inconclusive")])
def test_a_throttled_gpu_drifts_further(store, throttle, verdict):
    new = store("new", row(1520), clocks={"throttle": throttle})
    assert verdict_of_a(store("old", row(1410)), new) == verdict


@pytest.mark.parametrize(
    ("us", "more", "yardsticks", "verdict"),
    [
        (150, {}, (40, 40), "slower"),
        (150, {}, (40, 75), "inconclusive"),
        (200, {}, (40, 75), "slower"),
        (170, HOST, (40, 40), "inconclusive"),
        (200, HOST, (40, 75), "slower"),
        (6000, HOST, (75, 40), "inconclusive"),
    ],
)
def test_a_busy_cpu_needs_more_to_fail_and_is_said(store, us, more, yardsticks, verdict):
    def run(name, us, here, elsewhere):
        ours = row(50 * here / 40, variant="ours", yardstick=here)
        other = row(50 * elsewhere / 40, case="other", yardstick=elsewhere)
        return store(name, row(us, yardstick=here, **more), ours, other, kind="CPU")

    old, new = run("old", 100, 40, 40), run("new", us, *yardsticks)
    assert verdict_of_a(old, new) == verdict
    assert ("busy CPU" in last_line(invoke("diff", old, new))) == (75 in yardsticks)


def test_a_row_that_fell_back_to_call_time_keeps_its_uncertainty(store):
    old = store("old", row(100, call_us=130))
    noisy = store("noisy", row(190, 120, 260, call_us=190, metric="call time"))
    steady = store("steady", row(190, call_us=190, metric="call time"))
    assert (verdict_of_a(old, noisy), verdict_of_a(old, steady)) == ("inconclusive", "slower")


def test_too_few_rounds_are_inconclusive(store):
    unbounded = row(300, high=float("inf")) | {"low_us": 0, "yardsticks_low": 0}
    assert verdict_of_a(store("old", row(100)), store("new", unbounded)) == "inconclusive"


@pytest.mark.parametrize("style", [[], ["--markdown"]])
@pytest.mark.parametrize(
    ("rows", "has_other", "words"),
    [
        ([row(9, variant="b")], True, "1 gone: mine, case, a."),
        ([], True, "2 gone: mine, case, a; mine, case, b."),
        ([row(5), row(9, variant="b")], False, "1 gone: the experiment other."),
        ([untimed("unavailable"), row(9, variant="b")], True, "1 now unavailable: mine, case, a."),
    ],
)
def test_what_is_lost_is_in_the_last_line_and_fails_strict(store, rows, has_other, words, style):
    old, new = store("old", row(5), row(9, variant="b")), store("new", *rows)
    for run in ["old", "new"][: 1 + has_other]:
        store(run, row(1), row(2, variant="b"), name="other")
    for strict in ([], ["--strict"]):
        done = invoke("diff", old, new, *style, *strict)
        assert done.exit_code == len(strict) and last_line(done).endswith(words)


def test_a_notebook_that_saved_nothing_is_gone(store, tmp_path):
    folder.write_json(tmp_path / "new/mine/execution.json", {"error": ""})
    done = invoke("diff", store("old", row(5)), tmp_path / "new", "--strict")
    assert done.exit_code == 1 and last_line(done).endswith("gone: the experiment mine.")


def test_strict_passes_what_was_gained_or_was_never_there(store):
    kept = [row(5), untimed("unavailable", variant="b")]
    old = store("old", *kept, untimed("unavailable", case="large", variant="any"))
    new = store("new", *kept, row(7, variant="c"), row(900, case="large"))
    done = invoke("diff", old, new, "--strict")
    assert (done.exit_code, last_line(done)) == (0, "No regression. 1 row compared: 1 same.")


def test_a_row_that_stays_wrong_is_in_the_last_line(store):
    old, new = (store(run, untimed("wrong")) for run in ("old", "new"))
    assert last_line(invoke("diff", old, new)).endswith("1 still wrong or failed: mine, case, a.")


def test_a_file_cut_anywhere_in_a_row_is_refused(store):
    run = store("run", row(5), untimed("failed", variant="µ", reason='a "b",\nc'), row(7, case="z"))
    path = run / "mine/results.csv"
    whole, opened = path.read_bytes(), []
    for length in range(whole.index(b"\n") + 2, len(whole)):
        path.write_bytes(whole[:length])
        try:
            opened.append(len(folder.read_run(run)[0].results))
        except folder.FolderError as error:
            assert str(path) in str(error)
    # Only at a row's end, or just before its last cell, is every figure of that row there.
    assert opened == [1, 1, 2, 2, 3]


def replaced(old, new):
    def damage(path):
        assert old in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old, new, 1))

    return damage


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("results.csv", lambda path: path.write_bytes(path.read_bytes()[:-150])),
        ("results.csv", lambda path: path.write_bytes(path.read_bytes() + bytes(512))),
        ("results.csv", lambda path: path.write_bytes(path.read_bytes() * 2)),
        ("results.csv", Path.unlink),
        ("results.csv", replaced(b",ok,", b",o,")),
        ("results.csv", replaced(b",ok,", b",ok,,")),
        ("results.csv", replaced(b",ok,", b",ok,-")),
        ("results.csv", replaced(b",ok,", b",ok,9")),
        ("results.csv", replaced(b",ok,", b",ok,\xff")),
        ("results.csv", replaced(b"device time", b"")),
        ("results.csv", replaced(b"gflops", b"share")),
        ("claims.csv", lambda path: path.write_bytes(path.read_bytes()[:-30])),
        ("experiment.json", Path.unlink),
        ("experiment.json", replaced(b'"device": {', b'"device": 3, "was": {')),
        ("experiment.json", replaced(b'"device": {', b'"was": {')),
        ("execution.json", replaced(b'"parameters": {', b'"parameters": [], "was": {')),
    ],
)
def test_damage_is_bad_usage_and_names_the_file(tmp_path, file, damage):
    path = shutil.copytree(RELEASED / "fusion", tmp_path / "fusion") / file
    damage(path)
    for args in (
        ("diff", RELEASED, tmp_path),
        ("diff", tmp_path, RELEASED),
        ("report", tmp_path),
    ):
        done = invoke(*args)
        assert done.exit_code == 2 and str(path) in done.output


@pytest.mark.parametrize(
    "rows",
    [
        [row(5, median_us=None)],
        [row(5, median_us=0, low_us=0)],
        [row(5, high_us=None)],
        [row(5, yardsticks_low=None)],
        [row(5, call_us=0)],
        [row(5), row(50)],
    ],
)
def test_rows_that_no_run_leaves_are_refused(store, rows):
    done = invoke("diff", store("old", row(5)), new := store("new", *rows))
    assert done.exit_code == 2 and f"{new / 'mine/results.csv'} is damaged" in done.output


@pytest.fixture
def finished(tmp_path, monkeypatch, capsys):
    """Gives the folder that `lab.finish()` printed."""
    monkeypatch.chdir(tmp_path)

    def finish(us, out=None, name="My Kernel"):
        monkeypatch.setattr(handle, "compare", lambda *args, **options: comparison({"a": us}))
        lab = Experiment(name, out=out)
        lab.compare("case")
        lab.finish()
        return Path(capsys.readouterr().out.splitlines()[-1].removeprefix("saved in "))

    return finish


@pytest.mark.parametrize("outs", [(None, None), ("before", "after"), ("run/other", None)])
def test_diff_takes_the_folder_that_finish_printed(finished, outs):
    old, new = finished(100, outs[0]), finished(200, outs[1])
    assert verdict_of_a(old, new) == "slower"
    assert verdict_of_a(old.parent, new) == ("same" if old.parent == new.parent else "slower")
    done = invoke("diff", old, finished(100, "third", name="another"))
    assert done.exit_code == 2 and "no experiment in common" in done.output


def test_beside_one_experiment_the_rest_of_a_run_is_not_gone(monkeypatch):
    monkeypatch.chdir(RELEASED / "fusion")
    done = invoke("diff", "..", ".", "--strict")
    assert done.exit_code == 0 and "gone" not in done.output and "fusion, casts" in done.output


def linked_from(page):
    links = re.findall(r'<a href="(?!#|https:)([^"]+)"', page.read_text())
    return [(page.parent / unquote(link)).resolve(strict=True) for link in links]


def test_report_takes_that_folder_and_changes_nothing_else(finished, tmp_path):
    out = finished(100, "before")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    done = invoke("report", out)
    assert done.exit_code == 0 and last_line(done) == f"Report: {out / 'index.html'}"
    assert all(path.read_bytes() == content for path, content in files.items())
    assert set(tmp_path.rglob("*.*")) - set(files) == {out / "index.html", out / "summary.md"}
    assert out / "results.csv" in linked_from(out / "index.html")


@pytest.mark.parametrize("is_run", [True, False])
def test_report_writes_one_runs_page_where_it_is_told(finished, tmp_path, is_run):
    out, page = finished(100, "a run/mine"), tmp_path / "pages/one.html"
    done = invoke("report", out.parent if is_run else out, "--out", "pages/one.html")
    assert done.exit_code == 0 and last_line(done) == f"Report: {page}"
    assert "Do the claims hold here?" in page.read_text()
    assert out / "results.csv" in linked_from(page)
    assert invoke("report", out, "--out", "pages").exit_code == 2


def test_the_folder_of_a_run_on_several_devices(finished, tmp_path):
    runs = [finished(100, f"all/{device}/mine").parent for device in ("cuda-0", "opencl-0")]
    assert invoke("report", "all", "--out", "both.html").exit_code == 0
    assert "Which claims hold where?" in (tmp_path / "both.html").read_text()
    assert all((run / "index.html").exists() for run in runs)
    done = invoke("diff", "all", "all")
    assert done.exit_code == 2 and "such as all/cuda-0" in done.output


def test_the_rates_are_counted_over_ordered_pairs(store, tmp_path):
    runs = [
        store(name, row(us), row(50, variant="NumPy", **HOST))
        for name, us in (("1", 100), ("2", 100), ("3", 250))
    ]
    lines = python(ROOT / "tools/diff_rates.py", *runs, cwd=tmp_path).stdout.splitlines()
    assert lines[:5] == [
        "Unchanged pairs that fail: 2 of 6 (33.3%)",
        "Unchanged rows called slower: 2 of 12 (16.7%)",
        "Doubled rows called slower: 4 of 12 (33.3%)",
        "  of those that launch through kernellab: 4 of 6 (66.7%)",
        "  of the others: 0 of 6 (0.0%)",
    ]
