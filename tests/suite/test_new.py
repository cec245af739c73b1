import pandas as pd
import pytest

from kernellab.suite.new import create
from kernellab.suite.notebooks import UsageError
from tests.suite.commands import cli


def test_a_new_experiment_runs_as_it_is_and_with_a_case_file(tmp_path, device):
    assert cli("new", "ideas/mon idée", cwd=tmp_path).returncode == 0
    (tmp_path / "mine.csv").write_text("Name;Shape\n=small;32x128\nhuge;1000000x1000000\n")
    command = ["run", "ideas/mon idée.ipynb", "--device", device.id]
    env = {"cwd": tmp_path, "KERNELLAB_CACHE": str(tmp_path / "cache")}
    done = cli(*command, "--out", "plain", **env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert pd.read_csv(tmp_path / "plain/results.csv").status.tolist() == ["ok"] * 6
    assert pd.read_csv(tmp_path / "plain/claims.csv").ratio.notna().tolist() == [True] * 3

    shown = cli(*command, "--cases", "mine.csv", "--dry-run", **env).stdout
    assert "case '=small': shape (32, 128)" in shown and "too large" in shown
    assert not (tmp_path / "reports").exists()
    done = cli(*command, "--cases", "mine.csv", "--out", "cases", **env)
    assert done.returncode == 0 and "huge: too large" in done.stdout
    rows = pd.read_csv(tmp_path / "cases/results.csv")[["case", "status"]].values.tolist()
    assert rows == [["huge", "unavailable"], ["'=small", "ok"], ["'=small", "ok"]]


@pytest.mark.parametrize("name", ['a"b', "a\nb", "$(x)", "<b>", "-x", "", "concat", "taken"])
def test_names_that_will_not_do(tmp_path, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (taken := tmp_path / "taken.cl").write_text("mine")
    with pytest.raises(UsageError):
        create(tmp_path.relative_to(tmp_path) / name)
    assert (list(tmp_path.iterdir()), taken.read_text()) == ([taken], "mine")
