import socket
from pathlib import Path

import pandas as pd
import pytest

from kernellab.results import folder
from kernellab.results.provenance import anonymous


def test_text_stays_text_in_a_csv_file(tmp_path):
    names = ["=1+1", "-x", "@a", "+b", "'quoted", "NA", "007", "", 'a,"b"\nc', "µ"]
    folder.write_csv(tmp_path / "t.csv", pd.DataFrame({"variant": names, "median_us": -1.5}))
    assert (tmp_path / "t.csv").read_text().splitlines()[1:3] == ["'=1+1,-1.5", "'-x,-1.5"]
    again = folder.read_csv(tmp_path / "t.csv", ["variant"])
    assert (again.variant.tolist(), set(again.median_us)) == (names, {-1.5})


def test_runs_started_together_get_their_own_folders(tmp_path):
    assert len({folder.new_run_folder(tmp_path) for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cannot open '/home/ada/work/k.cl'", "cannot open 'k.cl'"),
        ("/srv/Ada Byron/cases.csv", "cases.csv"),
        (f"no file {Path.cwd()}/a/b.py, sorry", "no file b.py, sorry"),
        ("see https://example.org/a/b at 3 GB/s or 1/2/3", None),
        (["/a/b/c", 3], ["c", 3]),
    ],
)
def test_paths_are_cut_to_the_files_name(message, expected):
    assert anonymous(message) == (expected or message)


def test_the_hosts_name_is_left_out(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node-17")
    assert anonymous("failed on node-17.") == "failed on …."


def test_a_column_from_a_later_release_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("variant,median_us,layout\na,1.5,NHWC\n")
    assert folder.read_csv(tmp_path / "t.csv", []).values.tolist() == [["a", 1.5, "NHWC"]]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_saved_by_a_spreadsheet_opens(tmp_path, ending):
    lines = ["\ufeffvariant,median_us,reason", '"a",1.5,', "", "µ,2,why", ""]
    (tmp_path / "t.csv").write_bytes(ending.join(lines).encode())
    rows = folder.read_csv(tmp_path / "t.csv", []).values.tolist()
    assert rows == [["a", 1.5, ""], ["µ", 2, "why"]]


@pytest.mark.parametrize("reason", ["10%\r20%", "a\r\nb", "error\n" * 50_000], ids=len)
def test_any_reason_comes_back_whole(tmp_path, reason):
    folder.write_csv(tmp_path / "t.csv", pd.DataFrame({"reason": [reason], "median_us": 1.5}))
    assert folder.read_csv(tmp_path / "t.csv", []).values.tolist() == [[reason, 1.5]]
