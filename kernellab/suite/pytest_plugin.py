"""The pytest plug-in. Every pytest run loads this module, so it imports nothing else of weight."""

from __future__ import annotations  # An old pytest lacks these types, and must still start.

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kernellab.suite.pytest_fixture import Fixture

_SENDER = "kernellab-sender"
_RUNS_NO_TEST = ("help", "collectonly", "showfixtures", "show_fixtures_per_test", "setuponly")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernellab").addoption(
        "--kernellab-out",
        metavar="DIR",
        help="record what the fixture `kernellab` compares, for `kernellab report` and `diff`",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    out = config.getoption("kernellab_out")
    if out is None or any(config.getoption(name, False) for name in _RUNS_NO_TEST):
        return
    if not out:
        raise pytest.UsageError("--kernellab-out needs a folder's name, and got an empty one")
    from kernellab.suite.pytest_run import Sender, Writer

    config.pluginmanager.register(Sender(), _SENDER)
    if not hasattr(config, "workerinput"):  # Under xdist, only the controller writes.
        run = (config.invocation_params.dir / Path(out).expanduser()).resolve()
        config.pluginmanager.register(Writer(run, config))


@pytest.fixture
def kernellab(request: pytest.FixtureRequest) -> Iterator[Fixture]:
    """`kernellab.compare(...)` is `kl.compare`, recorded in the folder of --kernellab-out."""
    from kernellab.suite.pytest_fixture import Fixture

    fixture = Fixture()
    if sender := request.config.pluginmanager.get_plugin(_SENDER):
        sender.fixtures[request.node] = fixture
    yield fixture
    fixture.close()
