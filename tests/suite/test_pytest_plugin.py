"""`pytest --kernellab-out`, in a child process."""

import itertools
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.suite.commands import cli, errors, python

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["kernellab"]
START = """
import os, time
import numpy as np, pytest

def double(kernellab, *label, f=lambda x: x + x):
    return kernellab.compare(*label, {"f": f}, (np.ones(3),), reference=lambda x: 2 * x, budget=0)
"""
MIXED = """
@pytest.mark.parametrize("n", ["a/b::c", "=1"])
def test_many(kernellab, n):
    double(kernellab)

class TestThese:
    def test_three(self, kernellab):
        double(kernellab), double(kernellab), double(kernellab, "mine")
        with pytest.raises(ValueError, match="labelled 'mine' already"):
            double(kernellab, "mine")
        assert kernellab.Variant is __import__("kernellab").Variant

def test_asked_for_late(request):
    double(request.getfixturevalue("kernellab"))

def test_skipped(kernellab):
    pytest.skip()

@pytest.mark.xfail
def test_expected(kernellab):
    assert False

def test_unrelated():
    assert False
"""
MIXED_CASES = [
    "test_many[a/b::c]",
    "test_many[=1]",
    *(f"TestThese::test_three{label}" for label in ("", " #2", " mine")),
    "test_asked_for_late",
]


def run_pytest(folder, *options, **modules):
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(START + text)
    command = ["-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", *options]
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return python(*command, cwd=folder, **settings)


def rows(run, *columns):
    return pd.read_csv(run / "results.csv")[list(columns)].values.tolist()


def test_the_example_in_the_docs(tmp_path):
    page = (ROOT / "docs/pytest.md").read_text()
    (tmp_path / "test_double.py").write_text(re.search(r"```py\n(.*?)```", page, re.S)[1])
    assert run_pytest(tmp_path).returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["test_double.py"]
    *runs, _, last, diff = re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines()
    for command in (*runs, last):
        done = run_pytest(tmp_path, *command.split()[1:])
        assert done.returncode == 0 and "index.html" in done.stdout, done.stdout
    assert rows(tmp_path / "after", "experiment", "case")[0] == ["test_double", "test_double[1000]"]
    done = cli(*diff.split()[1:], "--threshold", "100000%", cwd=tmp_path)
    assert done.returncode == 0 and "4 rows compared" in done.stdout


@pytest.mark.parametrize("options", [[], ["--kernellab-out=run"]])
def test_other_tests_pay_nothing(tmp_path, options):
    check = "assert not {'numpy', 'pandas', 'pyopencl', 'matplotlib'} & set(sys.modules)"
    (tmp_path / "test_light.py").write_text(f"import sys\ndef test_light():\n    {check}")
    done = run_pytest(tmp_path, *options)
    assert done.returncode == 0, done.stdout
    assert ("nothing was recorded" in done.stdout) == bool(options)


@pytest.mark.parametrize("options", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["alone", "xdist"])
def test_every_comparison_has_a_case_of_its_own_in_the_order_of_the_tests(tmp_path, options):
    other = "def test_many(kernellab): double(kernellab)"
    done = run_pytest(tmp_path, "--kernellab-out", "run", *options, test_a=MIXED, test_b=other)
    assert "1 failed, 5 passed, 1 skipped, 1 xfailed" in done.stdout, done.stdout
    wanted = [["test_a", case] for case in MIXED_CASES] + [["test_b", "test_many"]]
    assert rows(tmp_path / "run", "experiment", "case") == wanted
    assert pd.read_csv(tmp_path / "run/test_a/samples.csv").case.unique().tolist() == MIXED_CASES
    assert cli("report", "run", cwd=tmp_path).returncode == 0


def test_workers_never_measure_at_once(tmp_path):
    module = """
@pytest.mark.parametrize("n", range(4))
def test_turn(kernellab, n):
    times = []
    double(kernellab, f=lambda x: times.append(time.time()) or x + x)
    time.sleep(0.5)
    with open(f"{n}.span", "w") as file:
        print(times[0], time.time(), os.getpid(), file=file)
"""
    assert run_pytest(tmp_path, "-p", "xdist.plugin", "-n", "2", test_a=module).returncode == 0
    spans = sorted([*map(float, path.read_text().split())] for path in tmp_path.glob("*.span"))
    assert len({pid for *_, pid in spans}) == 2
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def test_a_used_folder_keeps_the_earlier_run_and_failures_fail_the_diff(tmp_path):
    good = "def test_one(kernellab): double(kernellab)\n"
    run_pytest(tmp_path, "--kernellab-out=run", test_a=good, test_b=good, test_c=good)
    first = (tmp_path / "run/test_c/samples.csv").read_bytes()
    run_pytest(tmp_path, "--kernellab-out=run", "--collect-only")
    (tmp_path / "test_c.py").unlink()
    wrong = "def test_one(kernellab): double(kernellab, f=np.negative); assert 0, 'too slow'"
    early = "def test_one(kernellab): raise OSError(f'no {os.getcwd()}/k.cl')"
    done = run_pytest(tmp_path, "--kernellab-out=run", test_a=wrong, test_b=early)
    assert done.returncode == 1 and "test_a, test_one, f: wrong" in done.stdout
    assert rows(tmp_path / "run", "experiment", "status") == [["test_a", "wrong"]]
    assert errors(tmp_path / "run") == {
        "test_a": "test_one failed: AssertionError: too slow",
        "test_b": "test_one failed: OSError: no k.cl",
    }
    assert (tmp_path / "run/earlier-runs/1/test_c/samples.csv").read_bytes() == first
    done = cli("diff", "run/earlier-runs/1", "run", cwd=tmp_path)
    assert done.returncode == 1 and "is now wrong" in done.stdout and "no k.cl" in done.stdout
    assert "the experiment test_c is gone" in done.stdout


@pytest.mark.parametrize(
    ("ending", "options", "error"),
    [
        ("os._exit(9)", [], "test_two was interrupted"),
        ("raise KeyboardInterrupt", [], "test_two was interrupted"),
        ("os._exit(9)", ["-p", "xdist.plugin", "-n", "1"], "crashed while running"),
    ],
    ids=["crash", "Ctrl-C", "a worker's crash"],
)
def test_earlier_tests_keep_their_results(tmp_path, ending, options, error):
    module = f"def test_one(kernellab): double(kernellab)\ndef test_two(kernellab): {ending}"
    assert run_pytest(tmp_path, "--kernellab-out=run", *options, test_a=module).returncode
    assert cli("report", "run", cwd=tmp_path).returncode == 1
    assert rows(tmp_path / "run", "case", "status") == [["test_one", "ok"]]
    assert error in errors(tmp_path / "run")["test_a"]


@pytest.mark.parametrize(
    ("out", "message"),
    [("mine", "did not record"), ("mine/notes", "File exists"), ("", "needs a folder's name")],
)
def test_a_folder_that_will_not_do_is_refused_before_any_test(tmp_path, out, message):
    (tmp_path / "mine").mkdir()
    (notes := tmp_path / "mine/notes").write_text("mine")
    done = run_pytest(tmp_path, f"--kernellab-out={out}", test_a="def test_one(): pass")
    assert done.returncode == 4 and message in done.stderr and "passed" not in done.stdout
    assert list(notes.parent.iterdir()) == [notes]
