"""The command line, as a user runs it."""

import json
import os
import re
import sys
import time

import nbformat
import pandas as pd
import psutil
import pytest

from kernellab.suite.notebooks import built_in
from tests.suite.commands import MEASURE, NO_DEVICE, cli, errors, notebook, python

SAVE = "import json, pathlib, sys; pathlib.Path(out, 'seen.json').write_text(json.dumps({}))"


def test_sequences_a_stale_kernelspec_and_an_awkward_relative_folder(tmp_path):
    (spec := tmp_path / "jupyter/kernels/python3").mkdir(parents=True)
    stale = {
        "argv": ["/no/such/python", "{connection_file}"],
        "display_name": "",
        "language": "python",
    }
    (spec / "kernel.json").write_text(json.dumps(stale))
    jupyter_path = os.pathsep.join([str(tmp_path / "jupyter"), os.environ.get("JUPYTER_PATH", "")])
    (caller := tmp_path / "elsewhere").mkdir()
    (caller / "p.yaml").write_text("label: 007\nshape: [1]\n")
    defaults = "sizes = [1]\nshape: tuple = (1, 1)\nlabel = ''"
    save = SAVE.format("[sizes, shape, label, sys.executable]")
    name = notebook(tmp_path / "mine.ipynb", save, parameters=defaults)

    options = ["-p", "sizes", "[8,16]", "-p", "shape", "32,128", "-f", "p.yaml"]
    done = cli(
        "run",
        f"../{name}",
        *options,
        "--out",
        "mes {é} runs",
        cwd=caller,
        JUPYTER_PATH=jupyter_path,
    )
    assert done.returncode == 0, done.stderr
    run = caller / "mes {é} runs"
    seen = json.loads((run / "mine/seen.json").read_text())
    assert seen == [[8, 16], [32, 128], "007", sys.executable]
    assert json.loads((run / "run.json").read_text())["parameters"]["mine"]["shape"] == [32, 128]
    assert str(run / "index.html") in done.stdout
    assert 'href="mine/notebook.html"' in (run / "index.html").read_text()
    assert not re.search(r'<script|(src|href)="http', (run / "mine/notebook.html").read_text())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mine.ipynb", "-p", "repeets", "3"], "no parameter 'repeets'. Did you mean 'repeats'?"),
        (["mine.ipynb", "-p", "repeats", "x"], "expected a whole number"),
        (["mine.ipynb", "-f", "absent.yaml"], "absent.yaml cannot be read"),
        (["mine.ipynb", "--out", "."], "is not empty"),
        (["mine.ipynb", "conkat"], "Did you mean 'concat'?"),
        (["absent.ipynb"], "there is no file absent.ipynb"),
        (["concat", "--device", "gpu"], "is not a device id"),
        (["concat", "-p", "size", "huge"], "size must be quick or full"),
        (["concat", "-p", "only", "wide,od"], "no case 'od'"),
        (["--size", "huge"], "Invalid value for '--size'"),
    ],
)
def test_bad_usage_exits_with_2_before_any_cell_runs(tmp_path, arguments, words):
    notebook(tmp_path / "mine.ipynb", "open('ran', 'w')", parameters="repeats = 1")
    done = cli("run", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.ipynb"]


def test_notebooks_that_die_hang_or_raise_do_not_take_the_others_along(tmp_path):
    hang = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(300)"
    progress = "print('came', 'this', 'far')"
    names = [
        notebook(tmp_path / "dies.ipynb", progress, "import os; os._exit(0)"),
        notebook(tmp_path / "good.ipynb", MEASURE.format("x + x")),
        notebook(tmp_path / "raises.ipynb", "1 / 0"),
    ]
    done = cli("run", *names, "--out", "run", cwd=tmp_path)
    assert done.returncode == 1
    assert errors(tmp_path / "run") == {
        "dies": "a cell ended the notebook's process",
        "good": "",
        "raises": "cell 3 raised ZeroDivisionError: division by zero",
    }
    results = pd.read_csv(tmp_path / "run/results.csv")
    assert results[["experiment", "status"]].values.tolist() == [["good", "ok"]]
    assert "ZeroDivisionError" in (tmp_path / "run/raises/notebook.html").read_text()
    assert "came this far" in (tmp_path / "run/dies/notebook.html").read_text()

    names = [
        notebook(tmp_path / "hangs.ipynb", progress, hang),
        notebook(tmp_path / "next.ipynb", SAVE.format(1)),
    ]
    start = time.monotonic()
    done = cli("run", *names, "--out", "second", "--timeout", "3", cwd=tmp_path)
    assert done.returncode == 1 and "did not end within 3 s" in done.stdout
    assert time.monotonic() - start < 100
    assert (tmp_path / "second/next/seen.json").exists()
    for name in ("notebook.ipynb", "notebook.html"):
        assert "came this far" in (tmp_path / "second/hangs" / name).read_text()
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_wrong_result_exits_with_1(tmp_path):
    done = cli("run", notebook(tmp_path / "wrong.ipynb", MEASURE.format("3 * x")), cwd=tmp_path)
    assert done.returncode == 1 and "case, f: wrong" in done.stdout
    assert len(list(tmp_path.glob("reports/*/index.html"))) == 1


def test_list(tmp_path):
    listed = cli("list", cwd=tmp_path).stdout
    assert "concat" in listed and "size='quick'" in listed


@pytest.mark.parametrize("experiment", built_in(), ids=lambda each: each.name)
def test_every_experiment_at_the_quick_size(tmp_path, experiment):
    done = cli("run", experiment.name, "--size", "quick", "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    results, claims = (
        pd.read_csv(tmp_path / "run" / name) for name in ("results.csv", "claims.csv")
    )
    assert set(results.status) <= {"ok", "unavailable"}
    assert not results.duplicated(["case", "variant"]).any()
    assert set(results.status[results.variant.str.startswith(("kl.", "ours", "copy"))]) == {"ok"}
    assert claims.ratio.notna().any() and claims.verdict.notna().all()
    assert "verdict" in done.stdout
    assert not any(cell.get("outputs") for cell in nbformat.read(experiment.path, 4).cells)


def test_plain_papermill_and_a_report_with_no_device(tmp_path):
    (concat,) = (each for each in built_in() if each.name == "concat")
    done = python("-m", "papermill", concat.path, "done.ipynb", "-p", "only", "odd", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (run,) = tmp_path.glob("reports/*")
    assert cli("report", run, cwd=tmp_path, **NO_DEVICE).returncode == 0
    assert {"odd", "split odd"} <= set(pd.read_csv(run / "results.csv").case)


def test_a_notebook_that_exits_early_has_failed(tmp_path):
    cells = ("import sys; sys.exit()", "open('ran', 'w')")
    name = notebook(tmp_path / "exits.ipynb", *cells, parameters="tiles = {(8, 8): 1}")
    done = cli("run", name, cwd=tmp_path)
    assert done.returncode == 1 and "a cell called sys.exit()" in done.stdout
