"""Notice that a kernel's file has been edited since it was read."""

import os
import time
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


class Watch:
    """For code that cannot ask the file system at every call. It looks 2% of the time at most."""

    def __init__(self) -> None:
        self.stamps: dict[Path, Stamp] = {}
        self.next_look = 0.0
        """By `time.monotonic`."""

    def has_seen_an_edit(self) -> bool:
        start, stamps = time.monotonic(), self.stamps.copy()
        edited = [path for path, then in stamps.items() if stamp(path) != then]
        self.next_look = start + min(50 * (time.monotonic() - start), 0.1)
        for path in edited:
            self.stamps.pop(path, None)
        return bool(edited)


compiled_files = Watch()
