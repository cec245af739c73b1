"""Cells that are run by hand in IPython: repeated, edited and interrupted."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kernellab.experiment import Experiment, destination, handle
from kernellab.experiment.display import Shown
from kernellab.results import folder
from tests.comparisons import comparison

LOOP = """results = {}
for name in names:
    results[name] = lab.compare(name, name == stop_at)
"""
COMPREHENSION = "results = {name: lab.compare(name, name == stop_at) for name in names}"
TABLE = "lab.standings('Standings', results, 'ours')"


def timed(is_interrupted=False, **options):
    if is_interrupted:
        raise KeyboardInterrupt
    return comparison({"ours": 100, "peer": 200}, rounds=8)


class Notebook:
    def __init__(self, shell, sends_ids):
        self.shell, self.sends_ids = shell, sends_ids

    def start(self, name="mine", out="out"):
        self.shell.push({"Experiment": Experiment, "names": [*"abcd"], "stop_at": None})
        self.run(f"lab = Experiment({name!r}, out={out!r})")

    def run(self, text, cell=None, **variables):
        self.shell.push(variables)
        options = {"cell_id": cell or text} if self.sends_ids else {}
        return self.shell.run_cell(text, store_history=True, **options)

    def finish(self):
        self.run("lab.finish()").raise_error()
        return folder.read_experiment(max(Path().glob("out*")))


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setattr(handle, "compare", timed)
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture(params=[True, False], ids=["with cell ids", "without"])
def notebook(shell, request, monkeypatch):
    monkeypatch.setattr(destination.Destination, "write_page", lambda *_: Shown("", ""))
    (notebook := Notebook(shell, request.param)).start()
    return notebook


def cases_of(stored):
    return "".join(stored.results.case.unique())


def tables_of(stored):
    return ["".join(row[0] for row in table["rows"]) for table in stored.record["tables"]]


@pytest.mark.parametrize("cell", [LOOP, f"%%capture\n{LOOP}"])
@pytest.mark.parametrize(("stop_at", "left"), [("c", "ab"), ("a", "")])
def test_an_interrupted_cell_is_partial_until_it_has_run_whole(notebook, cell, stop_at, left):
    for stop, cases in ((None, "abcd"), (stop_at, left), (None, "abcd")):
        notebook.run(cell, stop_at=stop)
        notebook.run(TABLE).raise_error()
        stored = notebook.finish()
        assert (cases_of(stored), tables_of(stored)) == (cases, [cases])
        assert len(stored.faults) == bool(stop)
        assert all(re.match(rf"partial: cell .* interrupted.*'{stop}'", f) for f in stored.faults)


def test_a_variable_that_outlives_the_interrupt_brings_no_old_rows_back(notebook):
    notebook.run(COMPREHENSION)
    notebook.run(COMPREHENSION, stop_at="c")
    notebook.run(TABLE).raise_error()
    stored = notebook.finish()
    assert stored.partial and (cases_of(stored), tables_of(stored)) == ("ab", [""])


def test_an_edited_cell_that_is_interrupted_keeps_no_old_rows(notebook):
    notebook.run(LOOP, "peers")
    notebook.run(f"{LOOP}# edited", "peers", stop_at="c")
    stored = notebook.finish()
    assert stored.partial and cases_of(stored) == "ab"


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "MemoryError"])
def test_a_cell_that_stops_before_its_first_case_keeps_no_old_rows(notebook, error):
    cell = f"if stop_at: raise {error}\n{LOOP}"
    notebook.run(cell)
    notebook.run(cell, stop_at="now")
    stored = notebook.finish()
    assert stored.partial and cases_of(stored) == ""


@pytest.mark.parametrize(
    "shows",
    [
        TABLE,
        "lab.plot('Standings', results.values())",
        "lab.table('Standings', results['a'].frame)",
        "lab.claim_accuracy('Standings', results['a'], {'ours': 0.1}, bound=1)",
    ],
)
def test_what_showed_the_old_results_is_left_out_until_it_is_made_again(notebook, shows):
    def shown(stored):
        return len(stored.record["tables"] + stored.record["figures"]) + len(stored.claims)

    for cell in (LOOP, shows):
        notebook.run(cell).raise_error()
    notebook.run(LOOP, names=["a", "b"])
    stored = notebook.finish()
    assert (cases_of(stored), shown(stored)) == ("ab", 0)
    assert "'Standings' is left out" in stored.partial[0]
    notebook.run(shows)
    stored = notebook.finish()
    assert (stored.partial, shown(stored)) == ([], 1)


def test_slips_and_a_reused_cell_lose_nothing(notebook):
    for text in ("lab.compare('a')", "lab.compare('b')", "lab.compar('c')", "lab.compare(", "1"):
        notebook.run(text, "scratch")
    stored = notebook.finish()
    assert (cases_of(stored), stored.partial) == ("ab", [])


def test_cases_that_are_skipped_or_changed_afterwards_are_named(notebook):
    notebook.start("concat")
    notebook.run("cases = lab.cases('peers', 'published, odd'); lab.compare('published')")
    notebook.run("lab.cases('claims')['published'].inputs = '3 * (64, 1000)'")
    assert notebook.finish().partial == [
        "these cases were not measured: 'odd'",
        "the case 'published' was changed after it was measured",
    ]


@pytest.mark.parametrize("out", ["", "it's #1 <here>"])
def test_finish_links_to_a_page_that_says_what_is_missing(shell, out):
    (notebook := Notebook(shell, True)).start(out=out)
    notebook.run(LOOP, stop_at="c")
    (link,) = re.findall(r'href="([^"#<]+)"', notebook.run("lab.finish()").result._repr_html_())
    assert "partial: cell [2] was interrupted" in Path(unquote(link)).read_text("utf-8")


def test_a_page_of_the_users_own_is_kept(shell):
    Path("index.html").write_text("mine")
    (notebook := Notebook(shell, True)).start(out=".")
    assert "index.html is there already" in repr(notebook.run("lab.finish()").result)
    assert Path("index.html").read_text() == "mine" and Path("results.csv").exists()
