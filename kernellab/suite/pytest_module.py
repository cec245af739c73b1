"""One test module's results, which the run folder holds as one experiment."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from kernellab.results import folder
from kernellab.results.provenance import anonymous
from kernellab.results.recorder import DeviceFacts, Measurement, Recorder

_NAMED_FAILURES = 3
_QUICK_SAVE_S = 0.5


@dataclass
class _Test:
    place: int
    cases: dict[str, Measurement] = field(default_factory=dict)
    setting: tuple[DeviceFacts, int] | None = None
    """The device and seed of its first comparison."""
    failure: str = ""
    has_ended: bool = False


class TestModule:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._tests: dict[str, _Test] = {}
        self._recorder: Recorder | None = None
        self._has_news = False
        self._next_save = 0.0

    def note(
        self, name: str, place: int, report: pytest.TestReport, measured: list[dict[str, Any]]
    ) -> None:
        if report.when == "setup" or name not in self._tests:  # A retry replaces the try before.
            self._tests[name] = _Test(place)
        test = self._tests[name]
        test.has_ended = report.when not in ("setup", "call")
        if report.failed and not test.failure:
            crash = getattr(report.longrepr, "reprcrash", None)
            test.failure = str(crash.message if crash else report.longrepr).partition("\n")[0]
            test.failure = f"{name} failed: {test.failure[:300]}"
        for each in measured:
            case = f"{name} {each['label']}" if each["label"] else name
            test.cases[case] = Measurement.from_plain(each["tables"])
            test.setting = test.setting or (DeviceFacts(*each["device"]), each["seed"])
            recorder = self._recorder = self._recorder or Recorder(self._out.name, test.setting[0])
            recorder.other_processes = max(recorder.other_processes, each["other_processes"])
            self._has_news = True

    def save_progress(self) -> None:
        """A kernel can crash Python. Once saving is slow, it gets about a tenth of the time."""
        start = time.monotonic()
        if self._has_news and start >= self._next_save:
            self.save()
            self._next_save = start + 10 * (time.monotonic() - start - _QUICK_SAVE_S)
        else:
            self._save_ending(is_saved=not self._has_news)

    def save(self) -> None:
        if self._recorder and self._has_news:
            self._save_ending(is_saved=False)
            tests = sorted(self._tests.values(), key=lambda test: test.place)
            # The first test's, whichever worker was first to finish.
            if setting := next((test.setting for test in tests if test.setting), None):
                self._recorder.device, self._recorder.seed = setting
            self._recorder.cases = {case: m for test in tests for case, m in test.cases.items()}
            self._recorder.save(self._out)
            self._has_news = False
        self._save_ending(is_saved=True)

    def _save_ending(self, is_saved: bool) -> None:
        """Says what would be true if pytest ended now."""
        errors = [
            test.failure or f"{name} was interrupted"
            for name, test in self._tests.items()
            if test.failure or not test.has_ended
        ]
        if (more := len(errors) - _NAMED_FAILURES) > 0:
            errors[_NAMED_FAILURES:] = [f"and {more} more"]
        errors += [] if is_saved else ["pytest ended before its last results were saved"]
        folder.write_json(
            self._out / folder.EXECUTION_FILE, {"error": "; ".join(anonymous(errors))}
        )
