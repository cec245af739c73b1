import dataclasses
import math
from xml.etree import ElementTree

import pandas as pd
import pytest

from kernellab.results.claims import COLUMNS, NOT_MEASURABLE, judge_claim, readable_claims
from kernellab.results.comparison import LAUNCH_CEILING, Comparison, Row, Sample
from kernellab.results.plots import as_svg
from kernellab.results.tables import readable
from tests.comparisons import comparison

HOSTILE = "<script>$x^{$ & |"
RESULT = comparison(
    {"before": 200, "after": 100, "twin": 100.2, HOSTILE: 300},
    rows=[Row("bad", "wrong", "it wrote <b>"), Row("absent", "unavailable", "needs CUDA")],
    facts={
        "before": {"registers": 40, "local_bytes": 96},
        "after": {"registers": 19, "local_bytes": 0},
        "twin": {"registers": 19, "local_bytes": 0},
    },
)


def test_the_frame():
    rows = RESULT.frame.set_index("variant")
    after = rows.loc["after"]
    assert after.low_us < after.median_us < after.high_us
    measured = [after.median_us, after.call_us, after.gb_per_s, after.share]
    assert measured == pytest.approx([100, 200, 10, 0.5], rel=0.002)
    assert (after.ceiling, after.rounds) == ("copy", 40)
    assert math.isnan(rows.median_us["bad"])
    assert rows.reason["absent"] == "needs CUDA"


@pytest.mark.parametrize(("launch_us", "heading"), [(5, "of copy"), (80, "of empty launch")])
def test_a_share_is_headed_by_the_ceiling_that_binds(launch_us, heading):
    timed = comparison({"a": 100, LAUNCH_CEILING: launch_us})
    rows = [Row("absent", "unavailable", "needs CUDA"), timed.row("a")]
    result = Comparison(rows, [*timed.samples.itertuples(index=False)], [], timed.conditions)
    as_stored = result.frame.fillna({"ceiling": ""})
    assert readable(as_stored)[heading].tolist() == ["", f"{max(launch_us, 50)}%"]


def test_speedups():
    assert float(RESULT.speedup("after", over="before")) == pytest.approx(2, rel=0.002)
    by_call = RESULT.speedup("after", over="before", metric="call time")
    assert by_call.ratio == pytest.approx(1.5, rel=0.002)
    with pytest.raises(ValueError, match="'bad' has no time, as it is wrong"):
        RESULT.speedup("bad", over="before")
    with pytest.raises(KeyError, match="no variant is named 'aftr'"):
        RESULT.speedup("aftr", over="before")


def test_a_notebook_gets_a_table_and_a_figure_with_names_as_text():
    markup = RESULT._repr_html_()
    assert "<table" in markup and '<img src="data:image/svg' in markup
    assert "<script>" not in markup and "&lt;script&gt;" in markup and "<b>" not in markup
    assert HOSTILE in repr(RESULT)
    figure = RESULT.plot()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()][-1] == HOSTILE
    assert b"<script>" not in as_svg(figure)


@pytest.mark.parametrize(
    ("variant", "over", "metric", "verdict", "ratio"),
    [
        ("after", "before", "device time", "holds", 2),
        ("before", "after", "device time", "reversed", 0.5),
        ("after", "twin", "device time", "no effect", 1.002),
        ("after", "before", "call time", "holds", 1.5),
        ("after", "before", "registers", "holds", 40 / 19),
        ("after", "before", "local memory", "holds", math.inf),
        ("before", "after", "local memory", "reversed", 0),
        ("after", "twin", "local memory", "no effect", 1),
        ("after", HOSTILE, "registers", NOT_MEASURABLE, None),
        ("absent", "before", "device time", NOT_MEASURABLE, None),
    ],
)
def test_verdicts(variant, over, metric, verdict, ratio):
    claim = judge_claim(RESULT, variant, over, metric)
    assert claim["verdict"] == verdict
    assert claim.get("ratio") == (ratio and pytest.approx(ratio, rel=0.002))
    assert bool(claim["reason"]) == (verdict == NOT_MEASURABLE)


def test_noise_gives_no_verdict():
    noisy = comparison({"a": 100, "b": 101}, noise=0.1, rounds=8)
    assert judge_claim(noisy, "a", "b", "device time")["verdict"] == "inconclusive"


def test_a_claims_values_come_from_the_rounds_of_its_ratio():
    samples = [Sample("slow", "call time", n, 100.0) for n in range(8)]
    samples += [Sample("fast", "call time", n, 10.0 if n < 8 else 20.0) for n in range(40)]
    result = Comparison([Row("slow", "ok"), Row("fast", "ok")], samples, [], RESULT.conditions)
    claim = judge_claim(result, "fast", "slow", "call time")
    assert (claim["ratio"], claim["over_value"], claim["value"]) == (10, 100, 10)


def test_a_verdict_is_shown_with_its_caveats():
    result = comparison({"a": 100, "b": 1}, facts={"a": {"max_error": None}})
    result.conditions = dataclasses.replace(result.conditions, cache="warm")
    claim = judge_claim(result, "b", "a", "device time")
    values = readable_claims(pd.DataFrame([claim], columns=COLUMNS))["values"].item()
    assert all(words in values for words in ("b: measuring fault", "a: unchecked", "warm cache"))
    assert readable(result.frame).remarks[0] == "warm cache: unchecked"
    assert judge_claim(result, "b", "a", "error")["reason"] == "there is no reference"
    assert "only kernellab's own" in judge_claim(result, "b", "a", "registers")["reason"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_any_name_stays_text_in_a_figure():
    svg = as_svg(comparison({"<b>$x$ & 速\x1b": 100, "plain": 200}).plot())
    assert "<b>$x$ & 速 " in ElementTree.fromstring(svg).itertext()
