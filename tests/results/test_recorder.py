import json
import subprocess
import sys
from functools import partial

import pandas as pd

from kernellab.report.render import render
from kernellab.results.claims import judge_claim
from kernellab.results.comparison import Comparison, Row
from kernellab.results.recorder import DeviceFacts, Measurement, Recorder
from tests.comparisons import comparison

FACTS = DeviceFacts("cuda:0", "a device", {"name": "a device", "runtime": "CUDA", "driver": "1"})


def test_a_report_is_made_from_what_was_saved_and_nothing_is_printed(tmp_path, capsys):
    recorder = Recorder("mine", FACTS, seed=3)
    result = recorder.cases["case"] = comparison({"a": 200, "b": 100}, noise=0)
    judge = partial(judge_claim, variant="b", over="a", metric="device time")
    recorder.add_claim("b wins", result, ("b", "a"), judge)
    recorder.tables["Counts"] = pd.DataFrame({"n": [1, None]})
    recorder.save(tmp_path / "mine")
    (section,) = render(tmp_path)
    assert section.stored.results.median_us.tolist() == [200, 100]
    assert section.stored.claims.verdict.tolist() == ["holds"]
    assert section.tables["Counts"].n.tolist() == ["1.0", ""]
    assert section.setting.startswith("a device (CUDA, driver 1)") and "seed 3" in section.setting
    assert capsys.readouterr() == ("", "")


def test_a_measurement_sent_as_json_is_saved_as_its_comparison_is(tmp_path):
    wrong = Row("=c", "wrong", "é, and\na second line")
    timed = comparison({"a": 200, "007": 100}, rows=[wrong], rounds=3)
    results = {"timed": timed, "untimed": Comparison([wrong], [], [], timed.conditions)}
    here, there = Recorder("mine", FACTS), Recorder("mine", FACTS)
    for case, result in results.items():
        here.cases[case] = result
        sent = json.dumps(Measurement.of(result).as_plain())
        there.cases[case] = Measurement.from_plain(json.loads(sent))
    here.save(tmp_path / "here")
    there.save(tmp_path / "there")
    for name in ("results.csv", "samples.csv", "clocks.csv"):
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()


def test_it_imports_nothing_that_draws_or_displays():
    code = "import sys, kernellab.results.recorder; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pandas" in loaded and not {"matplotlib", "IPython", "rich"} & set(loaded)
