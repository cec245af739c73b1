"""`kernellab run` on .py files."""

import codecs
import json

import jupytext
import nbformat
import pandas as pd
import pytest

from kernellab._files import bundled
from kernellab.suite.notebooks import UsageError, content_of, read_notebook
from tests.suite.commands import cli, errors

PERCENT = """\
# %% [markdown]
# # Doubling

# %% tags=["parameters"]
sizes = [3]
label = "µ"

# %%
import numpy as np
import kernellab as kl

lab = kl.Experiment("doubling")
for n in sizes:
    variants = {"add": lambda x: x + x}
    lab.compare(f"{label} {n}", variants, (np.ones(n),), reference=lambda x: 2 * x, budget=0)
lab.finish()
"""
PLAIN = """\
#!/usr/bin/env python
'''As `python plain.py` would run it.'''
from __future__ import annotations
import argparse, os, sys
from pathlib import Path
import numpy as np
import kernellab as kl
from beside import FACTOR

def main():
    argparse.ArgumentParser().parse_args()
    lab = kl.Experiment(Path(__file__).name)
    case, variants = os.environ["KERNELLAB_DEVICE"], {"f": lambda x: FACTOR * x}
    lab.compare(case, variants, (np.ones(3),), reference=lambda x: 2 * x, budget=0)
    lab.finish()

# rm beside.py
if __name__ == "__main__":
    sys.exit(main())
"""


def code_of(tmp_path, text):
    (path := tmp_path / "script.py").write_bytes(text.encode())
    return [cell["source"] for cell in content_of(path)["cells"] if cell["cell_type"] == "code"]


def test_a_percent_script_takes_parameters_and_resumes(tmp_path):
    (script := tmp_path / "mine.py").write_bytes(PERCENT.encode())
    command = ["run", "mine.py", "-p", "sizes", "4,5", "--out", "run"]
    assert "sizes = [4, 5]" in cli(*command, "--dry-run", cwd=tmp_path).stdout
    assert not (tmp_path / "run").exists()
    done = cli(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert pd.read_csv(tmp_path / "run/results.csv").case.tolist() == ["µ 4", "µ 5"]
    assert "Doubling" in (tmp_path / "run/mine/notebook.html").read_text()

    samples = (tmp_path / "run/mine/samples.csv").read_bytes()
    assert cli(*command, "--resume", cwd=tmp_path).returncode == 0
    assert (tmp_path / "run/mine/samples.csv").read_bytes() == samples
    script.write_bytes(PERCENT.replace("x + x", "x * 2").encode())
    done = cli(*command, "--resume", cwd=tmp_path)
    assert done.returncode == 2 and "mine.py" in done.stderr and "changed" in done.stderr


@pytest.mark.parametrize(("factor", "status"), [(2, "ok"), (3, "wrong")])
def test_a_plain_script_saves_into_the_run_from_the_device_asked_for(
    tmp_path, device, factor, status
):
    (home := tmp_path / "it's {here}").mkdir()
    (home / "plain.py").write_text(PLAIN)
    (home / "beside.py").write_text(f"FACTOR = {factor}")
    done = cli("run", home / "plain.py", "--device", device.id, "--out", "run", cwd=tmp_path)
    assert done.returncode == (status == "wrong"), done.stdout + done.stderr
    assert errors(tmp_path / "run") == {"plain": ""}
    rows = pd.read_csv(tmp_path / "run/results.csv")
    assert rows[["case", "status"]].values.tolist() == [[device.id, status]]
    assert json.loads((tmp_path / "run/plain/experiment.json").read_text())["name"] == "plain.py"
    assert (home / "beside.py").exists() and not (home / "reports").exists()


def test_how_scripts_end(tmp_path):
    two = "import kernellab as kl\nfor lab in [*map(kl.Experiment, 'ab')]:\n    lab.finish()"
    endings = {
        "none": ("raise SystemExit(None)", ""),
        "three": ("raise SystemExit(3)", "cell 2 raised SystemExit: 3"),
        "early": ("# %%\nraise SystemExit\n# %%\nx = 1", "a cell called sys.exit()"),
        "two": (
            two,
            "cell 2 raised FileExistsError: "
            "a script saves one experiment, so b needs a script of its own",
        ),
    }
    for name, (text, _) in endings.items():
        (tmp_path / f"{name}.py").write_text(text)
    done = cli("run", *(f"{name}.py" for name in endings), "--out", "run", cwd=tmp_path)
    assert done.returncode == 1
    assert errors(tmp_path / "run") == {name: error for name, (_, error) in endings.items()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "there is no file absent.py"),
        (["plain.py", "-p", "n", "2"], '`# %% tags=["parameters"]`'),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    (tmp_path / "plain.py").write_text("n = 1")
    done = cli("run", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    "content",
    [
        PERCENT.encode(),
        codecs.BOM_UTF8 + PERCENT.replace("\n", "\r\n").encode(),
        PERCENT.replace("\n", "\r").encode(),
        f"# coding: cp437\n{PERCENT}".encode("cp437"),
        PERCENT.replace("# %%", "#%%").replace('["parameters"]', "['parameters'] ").encode(),
    ],
    ids=["plain", "Windows", "CR", "declared encoding", "Spyder"],
)
def test_a_script_is_read_as_python_reads_it(tmp_path, content):
    (path := tmp_path / "mine.py").write_bytes(content)
    script = read_notebook(path)
    assert script.defaults == {"device": "", "sizes": [3], "label": "µ"}
    assert (script.title, script.experiment) == ("Doubling", "doubling")


@pytest.mark.parametrize(
    "cell",
    [
        "# rm the old results\n# copy x\n# !ls\n# why?\nx = 1",
        "x = 'a\fb\u2028c'  # one\u2028x = 2\n# two\x85x = 3",
        "for x in y:\n    f(x)\n    # %% [markdown]\n    g(x)\n# %%\n    h(x)",
        'x = """\n# %%\n# %time\n"""',
    ],
    ids=["comments", "not line ends", "marks in a loop", "marks in a string"],
)
def test_code_and_comments_stay_as_written(tmp_path, cell):
    assert code_of(tmp_path, cell) == [cell]
    assert code_of(tmp_path, f"# %%\n{cell}\n\n# %%\nlast = 1\n") == [cell, "last = 1"]


def test_magics_come_back_as_jupytext_wrote_them(tmp_path):
    cells = ["%load_ext kernellab", "%%kernel\n#define A 1\nKERNEL void k() {}", "t = %time f()"]
    written = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    assert code_of(tmp_path, jupytext.writes(written, "py:percent")) == cells
    assert code_of(tmp_path, "# %time f()") == ["# %time f()"]


@pytest.mark.parametrize("path", sorted(bundled("notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_bundled_notebook_keeps_its_parameters_as_a_script(tmp_path, path):
    jupytext.write(jupytext.read(path), script := tmp_path / "copy.py", fmt="py:percent")
    ours, theirs = read_notebook(script), read_notebook(path)
    assert (ours.defaults, ours.code_cells) == (theirs.defaults, theirs.code_cells)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no code"),
        (b"x = 1\ndef f(:\n", "line 2: "),
        ("x = 'µ'".encode("cp1252"), "save it as UTF-8"),
        ("x = 1".encode("utf-16"), "save it as UTF-8"),
        (b"# %% [markdown]\n# Text\nx = 1\n# %%\ny = 1", "line 3 is in a cell that holds no code"),
        (b'# %% tags=["parameters"]\nn = 1\nprint(n)\n# %%\n', "put `# %%` after the parameters"),
        (b'# %% tags="parameters"\nn = 1\n# %%\nn', "a cell's mark"),
        (b"# ---\n# jupyter:\n#   a: [\n# ---\n# %%\nn = 1", "its header"),
    ],
)
def test_a_script_that_would_not_run_as_written_is_refused(tmp_path, content, message):
    (path := tmp_path / "mine.py").write_bytes(content)
    with pytest.raises(UsageError, match=rf"mine\.py.*{message}"):
        read_notebook(path)
