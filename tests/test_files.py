import ntpath
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernellab import _files
from kernellab._files import decoded, link_to, relative_to

TEXTS = ["", "inputs\n3×3,\n", "sizeß:", "// naïve—œuvre, ½ € at 128² µs\r\n#define GAIN 3\r\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", TEXTS)
def test_text_is_read_as_it_was_written(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_causes_no_warning(caplog, encoding):
    assert decoded("".encode(encoding)) == "" and not caplog.records


def test_bytes_that_windows_1252_lacks_are_kept_and_not_guessed_at():
    assert decoded(b"a: \x81\xe9\x8d") == "a: \x81é\x8d"


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("target", "way", "link"),
    [
        (r"C:\runs\a b\index.html", r"..\runs\a b\index.html", "../runs/a%20b/index.html"),
        (r"D:\a b\index.html", r"D:\a b\index.html", "file:///D:/a%20b/index.html"),
        (
            r"\\server\share\index.html",
            r"\\server\share\index.html",
            "file://server/share/index.html",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*PurePath.as_uri:DeprecationWarning")
def test_a_file_on_another_drive_keeps_its_whole_path(monkeypatch, target, way, link):
    monkeypatch.setattr(_files, "os", SimpleNamespace(path=ntpath))
    paths = PureWindowsPath(target), PureWindowsPath(r"C:\work")
    assert (relative_to(*paths), link_to(*paths)) == (way, link)
