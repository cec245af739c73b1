"""On a GPU that has no cost model, an experiment tunes the operators first, and says so."""

import dataclasses
import html
import json

import numpy as np
import pytest

import kernellab as kl
from kernellab.experiment import Experiment, tuned
from kernellab.kernels.dispatch import tunable
from kernellab.kernels.dispatch.operator import forget
from kernellab.measure import kernel_search
from kernellab.report.render import render
from kernellab.report.sections import TUNED


@pytest.mark.parametrize(
    ("is_cpu", "instructions", "setting", "expected"),
    [
        (True, (), "", False),
        (False, ("mma.sync", "wgmma"), "", False),
        (False, ("mma.sync",), "", True),
        (False, (), "", True),
        (False, (), "0", False),
        (True, (), "1", True),
    ],
)
def test_which_devices_are_tuned(monkeypatch, is_cpu, instructions, setting, expected):
    monkeypatch.setenv(tuned.VARIABLE, setting)
    facts = {"is_cpu": is_cpu, "instructions": frozenset(instructions)}
    assert tuned.is_wanted(dataclasses.replace(kl.device().info, **facts)) is expected


def test_a_setting_that_means_nothing_is_refused(monkeypatch):
    monkeypatch.setenv(tuned.VARIABLE, "yes")
    with pytest.raises(ValueError, match="KERNELLAB_TUNE must be 0 or 1, not 'yes'"):
        Experiment("mine")


@pytest.fixture
def race(device, empty_cache, monkeypatch, tmp_path):
    """Gives the result, the experiment's record and the report's texts. The second one wins."""
    monkeypatch.setattr(tunable, "_winners", {})

    def fastest(_device, record, candidates, *_):
        record.trials = dict.fromkeys(candidates)
        return [*candidates][1]

    monkeypatch.setattr(kernel_search, "fastest", fastest)

    def race(name, setting):
        monkeypatch.setenv(tuned.VARIABLE, setting)
        lab = Experiment("mine", device=device.id, out=tmp_path / "run/mine")
        x = device.asarray(np.arange(64 * 64, dtype="f").reshape(64, 64))
        peer = kl.Variant(lambda x: x.T.copy(), host=True)
        variants = {name: lambda x: kl.concat([x.T, x[:, ::-1]])[:64], "peer": peer}
        result = lab.compare("case", variants, (x,), reference=np.transpose, budget=0, cache="warm")
        lab.finish()
        render(tmp_path / "run")
        record = json.loads((tmp_path / "run/mine/experiment.json").read_text())
        texts = [(tmp_path / "run" / f).read_text("utf-8") for f in ("index.html", "summary.md")]
        return result, record, [html.unescape(text).replace("\\", "") for text in texts]

    yield race
    forget()


def test_the_winner_is_what_is_timed_and_all_say_so(race, capsys):
    result, record, texts = race("kl.concat", "1")
    assert result.row("kl.concat").status == "ok" and record["tuned"]
    (table,) = record["tables"]
    ((case, variant, operator, _, winner, _),) = table["rows"]
    assert (case, variant, operator) == ("case", "kl.concat", "concat")
    assert winner == "kernel=gather" and "transpose" not in result.frame.kernels[0]
    said = capsys.readouterr().out
    assert (
        "tuned kl.concat: concat takes kernel=gather" in said
        and "were tuned on this device" in said
    )
    assert all(TUNED in text and tuned.CAPTION in text for text in texts)


@pytest.mark.parametrize(("name", "setting"), [("a rung", "1"), ("kl.concat", "0")])
def test_nothing_else_is_tuned(race, capsys, name, setting):
    _, record, texts = race(name, setting)
    assert not (record["tuned"] or record["tables"] or tunable._winners)
    assert not any("on this device first" in text for text in texts)
    assert "were tuned" not in capsys.readouterr().out
