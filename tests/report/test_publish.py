"""The reference reports in reports/, and the tool that makes them."""

import base64
import json
import lzma
import re
import runpy
import shutil
from xml.etree import ElementTree

import nbformat
import pytest
from click.testing import CliRunner

from kernellab.results.drawing import inline_image
from tests.promises.released import ROOT
from tests.promises.test_run_folders import contents
from tests.report.runs import RELEASED, REPORTS, published_runs

TOOL = runpy.run_path(str(ROOT / "tools" / "publish.py"))
FIGURE = "fusion/figures/1-the-claims-about-time.svg"


def publish(*args):
    return CliRunner().invoke(TOOL["main"], list(map(str, args)))


def fresh_run(run, printed="saved in /home/me/run/fusion\n"):
    """As `kernellab run fusion --out /home/me/run` leaves it."""
    fusion = shutil.copytree(RELEASED / "fusion", run / "fusion")
    for packed in fusion.glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    image = {"text/html": inline_image((run / FIGURE).read_bytes(), "The claims")}
    outputs = [
        nbformat.v4.new_output("stream", name="stderr", text="/opt/torch/a.py:1: UserWarning"),
        nbformat.v4.new_output("stream", text="measuring casts\n"),
        nbformat.v4.new_output("stream", text=f"measuring call time\n{printed}"),
        nbformat.v4.new_output("display_data", image),
    ]
    cell = nbformat.v4.new_code_cell('out = "/home/me/run/fusion"', outputs=outputs)
    papermill = {"input_path": "/tmp/x/in.ipynb", "parameters": {"out": "/home/me/run/fusion"}}
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"papermill": papermill})
    nbformat.write(notebook, fusion / "notebook.ipynb")
    return run


def test_the_reports_are_up_to_date_small_and_show_no_path(tmp_path):
    for run in published_runs():
        shutil.copytree(run, tmp_path / run.name)
        assert list(TOOL["paths_in"](run)) == []
        assert (run / "summary.md").stat().st_size < 10_000
        text = (run / "summary.md").read_text("utf-8") + (run / "index.html").read_text("utf-8")
        assert not re.search(r"\b(floor|goal|met|missed)\b", re.sub(r'src="[^"]*"', "", text))
    TOOL["write_pages"](tmp_path)
    pages = [*tmp_path.glob("*.html"), *tmp_path.glob("*/index.html"), *tmp_path.glob("*/*.md")]
    stale = [p for p in pages if p.read_bytes() != (REPORTS / p.relative_to(tmp_path)).read_bytes()]
    assert pages and stale == [], "run `python tools/publish.py`"
    assert TOOL["published_bytes"](REPORTS) < 12_000_000


def test_one_report_has_notebooks_and_the_others_tables(tmp_path):
    run, into = fresh_run(tmp_path / "run"), tmp_path / "reports"
    done = [publish("h100", run, "--into", into)]
    assert "cannot be part of cpu" in publish("cpu", run, "--into", into).output
    record = run / "fusion/experiment.json"
    record.write_bytes(record.read_bytes().replace(b'"kind": "GPU"', b'"kind": "CPU"'))
    done.append(publish("cpu", run, "--into", into))
    assert [each.exit_code for each in done] == [0, 0] and "UserWarning" in done[0].output
    assert sorted(path.name for path in into.iterdir()) == ["claims-by-device.html", "cpu", "h100"]
    assert not [*into.glob("cpu/**/*.svg"), *into.glob("cpu/**/*.ipynb")]
    for name in ("h100", "cpu"):
        kept, samples = into / name / "fusion", (run / "fusion/samples.csv").read_bytes()
        assert (kept / "results.csv").read_bytes() == (run / "fusion/results.csv").read_bytes()
        assert lzma.decompress((kept / "samples.csv.xz").read_bytes()) == samples
        assert "by medians alone" not in (into / name / "summary.md").read_text("utf-8")
        assert f'href="{name}/index.html"' in (into / "claims-by-device.html").read_text("utf-8")
    (cell,) = nbformat.read(into / "h100/fusion/notebook.ipynb", 4).cells
    printed, shown = cell.outputs
    assert printed.text == "saved in reports/h100/fusion\n"
    image = re.search(r'base64,([^"]+)', shown.data["text/html"])[1]
    assert base64.b64decode(image) == (into / "h100" / FIGURE).read_bytes()


@pytest.mark.parametrize(
    ("printed", "error", "message"),
    [
        ("cache: /home/me/.cache/kernellab", "", "a path of the machine is in fusion"),
        ("read C:\\Users\\me\\cases.csv", "", "a path of the machine is in fusion"),
        ("", "it was interrupted", "has a fault: the experiment failed"),
    ],
)
def test_a_run_that_is_refused_replaces_nothing(tmp_path, printed, error, message):
    into = tmp_path / "reports"
    assert publish("h100", fresh_run(tmp_path / "good"), "--into", into).exit_code == 0
    before, run = contents(into), fresh_run(tmp_path / "bad", printed)
    (run / "fusion/execution.json").write_text(json.dumps({"format": 1, "error": error}))
    done = publish("h100", run, "--into", into)
    assert done.exit_code == 1 and message in done.output
    assert contents(into) == before


def test_a_smaller_figure_keeps_its_text_and_its_shapes():
    def drawn(svg):
        root = ElementTree.fromstring(svg)
        parts = (each for each in root.iter() if each.tag.endswith(("}text", "}path", "}use")))
        return [(each.tag, "".join(each.itertext()).strip()) for each in parts]

    svg = (RELEASED / FIGURE).read_bytes()
    small = TOOL["smaller"](svg)
    assert drawn(small) == drawn(svg) and len(small) < 0.6 * len(svg)
    assert set(re.findall(rb'"(?:url\()?#(\w+)', small)) <= set(re.findall(rb' id="(\w+)', small))
