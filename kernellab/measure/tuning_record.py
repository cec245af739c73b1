"""A search's progress on disk. It is written after each step, so a killed search loses little."""

import contextlib
import hashlib
import json
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernellab._files import write_whole
from kernellab.devices.cache import cache_folder

FORMAT = 1
STARTED = "started"
_STATUSES = ("ok", "dropped", "wrong", "failed", "unavailable", STARTED)


class Trial(NamedTuple):
    status: str
    us: float | None = None
    reason: str = ""
    seconds: float = 0.0
    """What trying it cost."""
    starts: int = 1


def has_records(folder: str = "") -> bool:
    """If not, no call need work out its key."""
    return os.path.isdir(cache_folder() / "tuning" / folder)  # noqa: PTH112  Never raises.


class Record:
    """Candidates go by name. `key` must hold everything that their times depend on."""

    def __init__(self, key: Sequence[str] | None, folder: str = "") -> None:
        """With no key, nothing is read or written."""
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        self._path = None if key is None else cache_folder() / "tuning" / folder / f"{name}.json"
        self.name = str(self._path)
        self.trials: dict[str, Trial] = {}
        self.finals: list[dict[str, float]] = []
        """Each is the finalists' times from one set of interleaved rounds."""
        self.best: str | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator["Record"]:
        """Read it, and keep other searches with the same key waiting meanwhile."""
        from filelock import FileLock

        with contextlib.ExitStack() as stack:
            if self._path:
                with self._or_do_without():
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(self._path.with_suffix(".lock")))
            yield self.read()

    def read(self) -> "Record":
        if self._path:
            try:
                self.trials, self.finals, self.best = _parsed(json.loads(self._path.read_bytes()))
            except (FileNotFoundError, NotADirectoryError):
                pass
            except (
                OSError,
                ValueError,
                KeyError,
                TypeError,
                AttributeError,
                RecursionError,
                OverflowError,
            ) as error:
                cause = f"{type(error).__name__}: {error}"
                warnings.warn(f"{self._path} is damaged ({cause}), and is ignored", stacklevel=1)
        return self

    def save(self) -> None:
        trials = {name: trial._asdict() for name, trial in self.trials.items()}
        content = {"format": FORMAT, "best": self.best, "finals": self.finals, "trials": trials}
        if self._path:
            with self._or_do_without():
                write_whole(self._path, json.dumps(content, indent=1))

    @contextlib.contextmanager
    def _or_do_without(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            warnings.warn(f"the search cannot be remembered: {error}", stacklevel=2)
            self._path = None


def _parsed(content: Any) -> tuple[dict[str, Trial], list[dict[str, float]], str | None]:
    if content["format"] != FORMAT:
        raise ValueError(f"its format is {content['format']!r}, not {FORMAT}")
    trials = {}
    for name, fields in content["trials"].items():
        status, us, reason, seconds, starts = (fields[field] for field in Trial._fields)
        if status not in _STATUSES:
            raise ValueError(f"{status!r} is no status")
        us = _time(us) if status in ("ok", "dropped") else None
        trials[name] = Trial(status, us, str(reason), _time(seconds), int(starts))
    finals = [{name: _time(us) for name, us in final.items()} for final in content["finals"]]
    best = content["best"]
    if best is not None and trials[best].us is None:
        raise ValueError("its winner has no time")
    return trials, finals, best


def _time(value: Any) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is no time")
    return float(value)
