import json
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from kernellab.cli import app
from kernellab.devices import discovery
from kernellab.suite import probe
from tests.suite.commands import notebook

NOTE = "import pathlib; pathlib.Path(out, 'seen').write_text(device); assert device != 'opencl:8'"


@pytest.fixture
def two_devices(device, monkeypatch):
    """Stand-ins, for a notebook that only notes which it was given."""
    devices = {
        name: SimpleNamespace(id=name, name=name, info=replace(device.info), describe=lambda: {})
        for name in ("cuda:7", "opencl:8")
    }
    monkeypatch.setattr(
        discovery, "survey", lambda: [discovery.Finding(*d) for d in devices.items()]
    )
    monkeypatch.setattr(probe, "_in_child", lambda function, *args: function(*args))
    monkeypatch.setattr(discovery, "device", devices.__getitem__)
    monkeypatch.setattr(signal, "signal", lambda *args: None)


def test_each_device_gets_a_run_and_they_share_a_page(two_devices, tmp_path):
    notebook(mine := tmp_path / "mine.ipynb", NOTE, parameters="device = ''")
    out = tmp_path / "out"
    command = ["run", str(mine), "--device", "cuda:7", "--device", "all", "--out", str(out)]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == 1 and f"Claims by devices: {out / 'index.html'}" in done.output
    seen = {path.parts[-3]: path for path in out.glob("*/mine/seen")}
    assert {run: path.read_text() for run, path in seen.items()} == {
        "cuda-7": "cuda:7",
        "opencl-8": "opencl:8",
    }
    assert (
        json.loads((out / "cuda-7/run.json").read_text())["experiments"]["mine"]["status"] == "ok"
    )

    for path in seen.values():
        path.unlink()
    CliRunner().invoke(app, [*command, "--resume"], catch_exceptions=False)
    assert [run for run, path in seen.items() if path.exists()] == ["opencl-8"]
