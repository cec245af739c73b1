"""Notice that a kernel's file has been edited since it was read."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Stamp = tuple[int, int, int] | None
_SECONDS_BETWEEN_LOOKS = 0.2


def stamp(path: Path) -> Stamp:
    try:
        facts = os.stat(path)  # noqa: PTH116  Quicker.
    except (OSError, ValueError):
        return None
    return facts.st_ino, facts.st_size, facts.st_ctime_ns


def are_current(stamps: Mapping[Path, Stamp]) -> bool:
    return all(stamp(path) == then for path, then in stamps.items())


class Watch:
    """For code that cannot ask the file system at every call. That takes longer than a launch."""

    def __init__(self) -> None:
        self.stamps: dict[Path, Stamp] = {}
        self.listeners: list[Callable[[], None]] = []
        self.next_look = 0.0
        """By `time.monotonic`. Look when that has passed."""

    def look(self) -> None:
        self.next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if not are_current(self.stamps.copy()):
            self.stamps = {}
            for listener in self.listeners:
                listener()

    def look_soon(self) -> None:
        """A script that has seen a result can edit a file faster than a person can."""
        self.next_look = 0.0

    def add(self, stamps: Mapping[Path, Stamp]) -> None:
        self.stamps = {path: each for path, each in stamps.items() if each} | self.stamps


bundled_files = Watch()
