"""Repeats a test on every working device, and fails a run in which no kernel ran."""

import os

import pytest
from hypothesis import HealthCheck, settings

from kernellab.devices import discovery, nvrtc
from kernellab.devices.base import Kernel

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("KERNELLAB_TEST_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_launched = set()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder for what searches remember. Compiled kernels stay in the usual one."""
    monkeypatch.setattr("kernellab.measure.tuning_record.cache_folder", lambda: tmp_path)
    return tmp_path / "tuning"


def pytest_addoption(parser):
    parser.addoption(
        "--exact-allocations",
        action="store_true",
        help="bypass CuPy's pool, so that compute-sanitizer sees where each array ends",
    )
    parser.addoption(
        "--oclgrind",
        action="store_true",
        help="fail a test during which Oclgrind reports anything, since it exits with 0",
    )


def pytest_configure(config):
    # A notebook's winners would stay in the user's cache, and change what other tests launch.
    os.environ["KERNELLAB_TUNE"] = "0"
    launch = Kernel._admit

    def noted(kernel, *args):
        launch(kernel, *args)
        _launched.add(kernel.name)

    Kernel._admit = noted
    if config.getoption("--exact-allocations"):
        import cupy

        cupy.cuda.set_allocator(None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvrtc"):
        try:
            nvrtc.version()
        except (ImportError, RuntimeError) as error:  # No bindings, or no library behind them.
            pytest.skip(f"NVRTC is not installed: {error}")


def _devices():
    if os.environ.get("KERNELLAB_DEVICE"):
        return [discovery.device()]
    # With none working, this raises the error that says what to install.
    return [found.device for found in discovery.survey() if found.device] or [discovery.device()]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames and metafunc.config.option.markexpr == "nvrtc":
        metafunc.parametrize("device", [])  # Compiling needs none, and there may be none.
    elif "device" in metafunc.fixturenames:
        # A CI job that is meant for one runtime must not pass on another.
        runtime = os.environ.get("KERNELLAB_TEST_DEVICE_IS", "")
        devices = [each for each in _devices() if runtime in each.info.runtime]
        assert devices, f"no working device belongs to {runtime}"
        metafunc.parametrize("device", devices, ids=[each.id for each in devices], scope="session")


@pytest.fixture(autouse=True)
def _listen_to_oclgrind(request):
    if not request.config.getoption("--oclgrind"):
        yield
        return
    capfd = request.getfixturevalue("capfd")
    yield
    if "device" in request.fixturenames:
        request.node.callspec.params["device"].synchronize()
    assert capfd.readouterr().err == ""


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"kernels run: {', '.join(sorted(_launched)) or 'none'}")


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _launched.update(getattr(node, "workeroutput", {}).get("launched", ()))


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):  # One of pytest-xdist's, which saw only its share.
        session.config.workeroutput["launched"] = [*_launched]
        return
    wanted = set(os.environ.get("KERNELLAB_TEST_MUST_RUN", "").split())
    if missing := wanted - _launched:
        print(f"\nthese kernels never ran: {', '.join(sorted(missing))}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
