"""Notice that a kernel's file has been edited since it was read."""

import os
from collections.abc import Mapping
from pathlib import Path

Stamp = tuple[int, int, int] | None


def stamp(path: Path) -> Stamp:
    try:
        facts = os.stat(path)  # noqa: PTH116  Quicker.
    except (OSError, ValueError):
        return None
    return facts.st_ino, facts.st_size, facts.st_ctime_ns


def are_current(stamps: Mapping[Path, Stamp]) -> bool:
    return all(stamp(path) == then for path, then in stamps.items())
