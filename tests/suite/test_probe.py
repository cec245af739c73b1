import os
import subprocess
import sys

import pytest

from kernellab.devices.errors import NoDevice
from kernellab.suite import jobs, probe


def test_the_probe_finds_what_this_process_does(device):
    assert probe.device(device.id) == (device.id, device.info, device.describe())
    assert device.id in [found.id for found in probe.survey().working]


def test_the_runner_loads_no_runtime_and_puts_off_its_slow_imports(device):
    code = (
        "import sys; from kernellab.suite import run, jobs, slurm; "
        f"((job,),) = jobs.on_this_machine(['fusion'], {{}}, [{device.id!r}]).values(); "
        "heavy = {'pyopencl', 'cupy', 'matplotlib', 'papermill', 'nbconvert'}; "
        "print(job.device.id, *heavy & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [device.id]


@pytest.mark.parametrize("name", ["all", "its back end"])
def test_named_devices_are_probed_once(device, monkeypatch, name):
    asked = []
    monkeypatch.setattr(probe, "_in_child", lambda call, *args: asked.append(call) or call(*args))
    named = name if name == "all" else device.id.split(":")[0]
    runs = jobs.on_this_machine(["fusion", "gemm"], {}, [named])
    assert len(asked) == 1
    assert all(job.device.id == run.replace("-", ":") for run in runs for job in runs[run])


def test_a_refusal_keeps_its_words():
    with pytest.raises(ValueError, match="'gpu' is not a device id"):
        probe.device("gpu")
    with pytest.raises(TypeError, match="a device is named by a string"):
        probe.device(["opencl"])


def test_a_runtime_that_crashes_is_reported():
    with pytest.raises(NoDevice, match="ended Python with status 3"):
        probe._in_child(os._exit, 3)
