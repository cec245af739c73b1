"""`pytest --kernellab-out`: results travel on pytest's reports, to the one process that writes."""

import contextlib
import itertools
import json
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kernellab.suite import turns
from kernellab.suite.notebooks import TOP_LEVEL_FILES, UsageError

if TYPE_CHECKING:
    from kernellab.suite.pytest_fixture import Fixture
    from kernellab.suite.pytest_module import TestModule

EARLIER_RUNS = "earlier-runs"
_MARKER = ".made-by-pytest"
_ATTRIBUTE = "kernellab_results"


class Sender:
    """In the process that runs the tests."""

    def __init__(self) -> None:
        self.fixtures: dict[pytest.Item, Fixture] = {}
        self._places: dict[pytest.Item, int] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._places = {item: place for place, item in enumerate(session.items)}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        fixture = self.fixtures.get(item)
        if fixture or "kernellab" in getattr(item, "fixturenames", ()):
            module, case = _names(item)
            sent = {"module": module, "case": case, "place": self._places.get(item, 0)}
            if fixture and report.when == "teardown":
                sent["measured"] = fixture.measured()
                del self.fixtures[item]
            setattr(report, _ATTRIBUTE, json.dumps(sent))
        return report


def _names(item: pytest.Item) -> tuple[str, str]:
    """Not from the node's id, which changes with pytest's rootdir and with xdist's groups."""
    module = getattr(item, "module", None)
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return module.__name__ if module else item.path.stem, "::".join([*classes, item.name])


class Writer:
    def __init__(self, run: Path, config: pytest.Config) -> None:
        self._run = run
        self._modules: dict[str, TestModule] = {}
        self._sent: dict[str, dict[str, Any]] = {}
        """By node id, since the report of a worker's crash carries nothing else."""
        self._lines: list[str] = []
        config.add_cleanup((stack := contextlib.ExitStack()).close)
        try:
            stack.enter_context(turns.sole_use_of(run))
            _claim(run)
        except (UsageError, OSError) as error:
            raise pytest.UsageError(f"--kernellab-out: {error}") from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        sent = json.loads(getattr(report, _ATTRIBUTE, "{}")) or self._sent.get(report.nodeid)
        if not sent:
            return
        from kernellab.suite.pytest_module import TestModule

        measured, name = sent.pop("measured", []), sent["module"]
        self._sent[report.nodeid] = sent
        if name not in self._modules:
            self._modules[name] = TestModule(self._run / name)
        self._modules[name].note(sent["case"], sent["place"], report, measured)
        with contextlib.suppress(OSError):  # The last try, at the end, reports it.
            self._modules[name].save_progress()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._modules:
            self._lines = ["No test used the fixture `kernellab`, so nothing was recorded."]
            return
        from kernellab.report.render import render

        try:
            for module in self._modules.values():
                module.save()
            sections = render(self._run)
        except (OSError, ValueError) as error:
            self._lines = [f"The results could not be written: {error}"]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            return
        for stored in (section.stored for section in sections):
            bad = stored.results[stored.results["status"].isin(["wrong", "failed"])]
            self._lines += [
                f"{stored.name}, {row.case}, {row.variant}: {row.status}: {row.reason}"
                for row in bad.itertuples()
            ]
        self._lines.append(f"Report: {self._run / 'index.html'}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("kernellab")
        for line in self._lines:
            terminalreporter.write_line(line)


def _claim(run: Path) -> None:
    """What pytest last wrote there is moved aside: nothing is lost, and nothing stale is left."""
    run.mkdir(parents=True, exist_ok=True)
    if any(run.iterdir()) and not (run / _MARKER).exists():
        raise UsageError(f"{run} holds files that pytest did not record; name a new folder")
    (run / _MARKER).touch()
    last = {file.parent for file in run.glob("*/execution.json")}
    last |= {run / name for name in TOP_LEVEL_FILES if (run / name).exists()}
    if last:
        numbered = (run / EARLIER_RUNS / str(number) for number in itertools.count(1))
        (aside := next(each for each in numbered if not each.exists())).mkdir(parents=True)
        for path in last:
            path.rename(aside / path.name)
