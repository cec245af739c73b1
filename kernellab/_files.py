"""File helpers that every layer needs."""

import codecs
import contextlib
import json
import os
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import quote

SIZES = ("quick", "full")
"""The sizes at which the bundled case lists come."""
_WAITS_FOR_A_READER_S = (0.01, 0.04, 0.15, 0.3, 0.5)
_PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """The notebooks/ or data/ folder: inside an installed wheel, or beside a checkout's package."""
    in_wheel = _PACKAGE / "_bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name


def relative_to(path: Path, start: Path) -> str:
    """The way from `start` to `path`. There is none between two drives, so it stays as it is."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return str(path)


def link_to(target: Path, start: Path) -> str:
    """Its address in a page that lies in the folder `start`. Both paths are absolute."""
    way = type(target)(relative_to(target, start))
    return way.as_uri() if way.is_absolute() else quote(way.as_posix())


def decoded(content: bytes) -> str:
    """The text of a user's file: UTF-8 or UTF-16, with or without a BOM, or else Windows-1252."""
    from bs4 import UnicodeDammit  # Here, since it takes 0.1 s to import.

    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # The library takes an empty text for a failure, and logs a warning.
    # The first that fits wins, and Latin-1 always fits. A guess from statistics misreads.
    encodings = [json.detect_encoding(content), "windows-1252", "latin-1"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file so that a reader sees all of it or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while either is open, as in another run or a virus scanner."""
    for wait in _WAITS_FOR_A_READER_S if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(wait)
    new.replace(old)
