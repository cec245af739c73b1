import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from kernellab.experiment.schemas import SCHEMAS
from kernellab.results.folder import read_run
from tests.report.runs import RELEASED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TABLES = runpy.run_path(str(ROOT / "tools" / "doc_tables.py"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_examples_run(page, empty_cache):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    if page.name == "tuning.md":
        assert names["tuned"].best["parts"] in (8, 1)
    elif page.name == "gradients.md":
        assert (names["dx"].shape, names["dweight"].shape) == ((64, 256), (256,))
    else:
        assert (names["result"].frame.status == "ok").all()


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_anchors_name_a_heading():
    links = [
        (page.parent / (target or page.name), anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    ]
    assert links and [link for link in links if link[1] not in anchors_of(link[0])] == []


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda p: p.name)
def test_the_tables_are_those_of_the_reference_report(page):
    text = page.read_text()
    assert text.count("<!-- table:") == len(TABLES["BLOCK"].findall(text)) > 0
    assert TABLES["with_tables"](text) == text, "run `python tools/doc_tables.py`"
    assert not re.search(r"\b(floor|goal)s?\b", text)


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda p: p.name)
def test_the_tables_follow_the_stored_results(page, tmp_path):
    report = shutil.copytree(TABLES["REPORT"], tmp_path / "run")
    path = report / "concat" / "claims.csv"
    pd.read_csv(path).assign(ratio=77.0, low=76.0, high=78.0).to_csv(path, index=False)
    assert "77.00×" not in page.read_text()
    assert "77.00×" in TABLES["with_tables"](page.read_text(), report)


def test_every_experiments_cases_can_be_shown_with_their_operands():
    operands = {name: TABLES["operands_of"](name) for name in SCHEMAS}
    assert operands["gemm"]["8 of 2048×4096×1024"] == "bfloat16 8 of (2048, 4096, 1024) NN"
    assert operands["gemm"]["int8 NT"] == "int8 (4096, 8192, 1024) NT"
    assert operands["precision"]["e4m3 8192³"] == "float8_e4m3fn (8192, 8192, 8192)"


def test_the_losses_are_every_race_under_the_band_with_the_worst_first():
    run = {stored.name: stored for stored in read_run(RELEASED)}
    lost = TABLES["losses"](run, "conv", "kl.conv2d on real")
    assert [ratio[:5] for ratio in lost["ratio"]] == ["0.689", "0.859", "0.908", "0.959"]


def test_a_table_of_an_experiment_that_was_not_run_is_refused():
    with pytest.raises(ValueError, match="has no experiment 'attention'"):
        TABLES["with_tables"]("<!-- table: claims; attention -->\n<!-- end -->")
