import dataclasses
import json
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from kernellab._files import SIZES, bundled
from kernellab.experiment import Experiment, handle
from kernellab.experiment.standings import best_peer, standings
from kernellab.report.render import render
from kernellab.report.sections import section_of
from kernellab.results import folder
from kernellab.results.claims import NOT_MEASURABLE
from kernellab.results.comparison import Row
from kernellab.results.data import read_data
from tests.comparisons import comparison


def test_every_row_of_data_has_a_source():
    rows = [row for path in bundled("data").glob("*.csv") for row in read_data(path.stem)]
    assert rows and all(row["source"] for row in rows)


def test_cases_by_size_and_name():
    quick, full = (Experiment("concat", size=size) for size in SIZES)
    assert list(quick.cases("peers")) == list(full.cases("peers"))
    assert full.cases("claims")["published"].inputs == "(1, 90, 518400) + 4 * (1, 32, 518400)"
    assert list(quick.cases("peers", "odd, wide")) == ["odd", "wide"]
    with pytest.raises(ValueError, match="no case 'od'; the cases are published"):
        quick.cases("peers", ["od"])


def test_measuring_again_leaves_no_stale_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(handle, "compare", lambda times, **options: comparison(times))
    monkeypatch.chdir(tmp_path)
    lab = Experiment("mine")
    finding = lab.claim("b wins", lab.compare("case", {"a": 200, "b": 100}), "b", over="a")
    assert "holds" in repr(finding)
    lab.compare("case", {"a": 100, "b": 200})
    lab.finish()
    (saved,) = tmp_path.glob("reports/*/mine")
    assert pd.read_csv(saved / "claims.csv").verdict.tolist() == ["reversed"]
    assert len(pd.read_csv(saved / "results.csv")) == 2


def test_a_case_on_another_device_is_credited_to_it(tmp_path, monkeypatch):
    lab = Experiment("mine", out=tmp_path / "mine")

    def measured_on(name, **options):
        result = comparison({"a": 200, "b": 100})
        result.conditions = dataclasses.replace(result.conditions, device=name)
        return result

    monkeypatch.setattr(handle, "compare", measured_on)
    own = f"{lab.device.name} ({lab.device.info.runtime})"
    lab.compare("here", own)
    lab.claim("b wins", lab.compare("there", "Another (OpenCL)"), "b", over="a")
    lab.finish()
    (stored,) = folder.read_run(tmp_path)
    assert stored.record["cases_elsewhere"] == {"there": "Another (OpenCL)"}
    section = section_of(stored)
    assert "1 case and 1 of 1 verdicts on Another (OpenCL)" in section.setting
    (figure,) = section.figures.values()
    assert b"Another (OpenCL). Bars" in figure


@pytest.mark.parametrize(
    ("best_us", "verdict", "faster"), [(90, "holds", 1), (100, "no effect", 0)]
)
def test_a_sweep_is_judged_by_its_best_setting(tmp_path, monkeypatch, best_us, verdict, faster):
    times, refused = {"s 0": 100, "s 1": 120, "s 2": best_us}, Row("s 3", "unavailable", "refused")
    monkeypatch.setattr(handle, "compare", lambda **options: comparison(times, rows=[refused]))
    lab = Experiment("mine", out=tmp_path)
    lab.sweep("worth sweeping", [lab.compare("case")], "s 0", "settings")
    lab.finish()
    (claim,) = pd.read_csv(tmp_path / "claims.csv").itertuples()
    assert (claim.variant, claim.verdict) == ("s 2", verdict)
    assert "corrected for 2 comparisons" in claim.reason
    (table,) = json.loads((tmp_path / "experiment.json").read_text())["tables"]
    assert table["rows"] == [["case", "1", str(faster), "1", str(1 - faster), "0"]]


def test_accuracy_is_judged_against_its_bound(tmp_path, monkeypatch):
    errors = {"exact": 0.0, "edge": 0.01, "far": 0.011, "nan": math.nan, "absent": math.nan}
    times, absent = dict.fromkeys(list(errors)[:-1], 100), Row("absent", "unavailable", "no GPU")
    monkeypatch.setattr(handle, "compare", lambda **options: comparison(times, rows=[absent]))
    lab = Experiment("mine", out=tmp_path)
    finding = lab.claim_accuracy("close", lab.compare("case"), errors, bound=0.01)
    assert "1.1e-02 (bound 0.01)" in repr(finding)
    lab.finish()
    claims = pd.read_csv(tmp_path / "claims.csv")
    assert claims.verdict.tolist() == ["holds", "holds", "reversed", "reversed", NOT_MEASURABLE]
    assert claims.value[:3].tolist() == [0, 0.01, 0.011]


def test_exactness_is_judged_by_the_values_that_differ(tmp_path):
    variants = {"same": np.copy, "close": lambda x: np.nextafter(x, 2), "far": np.negative}
    variants["raises"] = lambda x: 1 / 0
    lab = Experiment("mine", out=tmp_path)
    result = lab.compare("case", variants, (np.ones(3),), reference=np.copy, budget=0)
    for name in variants:
        lab.claim_exactness("exact", result, name)
    unchecked = lab.compare("unchecked", {"same": np.copy}, (np.ones(3),), reference=None, budget=0)
    lab.claim_exactness("exact", unchecked, "same")
    lab.finish()
    claims = pd.read_csv(tmp_path / "claims.csv")
    assert claims.verdict.tolist() == ["holds", "reversed", "reversed", *[NOT_MEASURABLE] * 2]
    assert claims.value[:2].tolist() == [0, 3]


def test_a_variant_refused_for_another_fault_says_nothing_of_exactness(tmp_path):
    def spoils_its_input(x):
        answer = x.copy()
        x += 1
        return answer

    lab = Experiment("mine", out=tmp_path)
    variants = {"spoils": spoils_its_input}
    result = lab.compare("case", variants, (np.ones(3),), reference=np.copy, budget=0)
    lab.claim_exactness("exact", result, "spoils")
    lab.finish()
    (claim,) = pd.read_csv(tmp_path / "claims.csv").itertuples()
    assert claim.verdict == NOT_MEASURABLE
    assert "changed its input" in claim.reason


def test_a_plot_of_no_cases_does_not_blame_the_device(tmp_path):
    shown = Experiment("mine", out=tmp_path).plot("Times.", {}.values())
    assert repr(shown) == "Times. No such case was run."


def test_an_unbounded_interval_is_drawn_saved_and_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(handle, "compare", lambda **_: comparison({"a": 10, "b": 90}, rounds=3))
    lab = Experiment("mine", out=tmp_path / "mine")
    result = lab.compare("few rounds")
    lab.claim("a is faster", result, "a", over="b", metric="call time")
    lab.plot("Times", [result], metric="call time")
    lab.standings("Standings", {"few rounds": result}, "a", metric="call time", plot=True)
    lab.finish()
    (section,) = render(tmp_path)
    (claim,) = section.stored.claims.itertuples()
    assert (claim.low, claim.high, claim.verdict) == (0, math.inf, "inconclusive")
    assert len(section.stored.record["figures"]) == 3
    assert "(0.000 to inf)" in (tmp_path / "summary.md").read_text()


def standing(result, targets):
    table = standings({"case": result}, "ours", {"case": best_peer(result, "ours")}, targets)
    (line,) = table.to_dict("records")
    return line


def test_a_peer_that_wins_is_shown_winning_and_no_target_is_marked():
    result = comparison({"ours": 100, "slow": 500, "fast": 90})
    target = SimpleNamespace(target_device="H100", floor="0.85", goal="copy speed")
    line = standing(result, {"case": target})
    assert line["best peer"].startswith("fast, ")
    assert line["ratio"].startswith("0.900×")
    assert line == standing(result, {})


def test_standings_without_a_byte_count():
    result = comparison({"ours": 100, "peer": 200}, noise=0)
    result.conditions = dataclasses.replace(result.conditions, nbytes=None)
    line = standing(result, {})
    assert "GB/s" not in line and line["best peer"] == "peer, 200.0 µs"
