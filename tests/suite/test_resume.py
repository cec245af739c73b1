"""`--resume` keeps a result only if it is whole, and nothing that made it has changed."""

import pandas as pd
import pytest

from tests.suite.commands import cli, notebook

CODE = """
import numpy as np, kernellab as kl
from lib.deep import factor
lab = kl.Experiment("mine", out=out)
x = lab.device.asarray(np.ones(8, "f"))
kernel = kl.Kernel("../" + "elsewhere/k." + "cl")
lab.compare("case", {"k": kernel}, (x,), reference=lambda x: factor * x, budget=0)
unused = open("other/deep/own.cu").read()
lab.finish()
"""
FILES = {
    "elsewhere/k.cl": '#include "dialect.h"\n#include "gain.txt"\n'
    "KERNEL void k(GLOBAL float* x, GLOBAL float* y, u64 n) "
    "{ if (GLOBAL_ID < n) y[GLOBAL_ID] = GAIN * x[GLOBAL_ID]; }",
    "elsewhere/gain.txt": "#define GAIN 2",
    "home/lib/deep.py": "factor = 2",
    "home/g.hpp": '#include "a/b/c.def"',
    "home/a/b/c.def": "",
    "home/inc/f.h": "",
    "home/other/deep/own.cu": "",
}


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("resume")
    for name, text in FILES.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    notebook(top / "home/mine.ipynb", CODE)
    done = cli("run", "home/mine.ipynb", "--out", "run", cwd=top)
    assert done.returncode == 0, done.stderr
    return top


def resumed(top):
    return cli("run", "home/mine.ipynb", "--out", "run", "--resume", cwd=top)


@pytest.mark.parametrize("name", FILES)
def test_an_edit_is_refused(top, name):
    (file := top / name).write_text(FILES[name] + "\n\n")
    done = resumed(top)
    file.write_text(FILES[name])
    assert done.returncode == 2 and file.name in done.stderr and "changed" in done.stderr


def test_an_experiment_that_lost_a_file_runs_again(top):
    samples, results = top / "run/mine/samples.csv", top / "run/mine/results.csv"
    damages = {
        "none": lambda: None,
        "no record": (top / "run/mine/experiment.json").unlink,
        "no results": results.unlink,
        "cut": lambda: results.write_bytes(results.read_bytes()[:-40]),
    }
    for name, damage in damages.items():
        before = samples.stat().st_mtime_ns
        damage()
        assert resumed(top).returncode == 0
        assert (samples.stat().st_mtime_ns == before) == (name == "none")
        assert pd.read_csv(top / "run/results.csv").status.tolist() == ["ok"]
