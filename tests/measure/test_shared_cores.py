"""A comparison on a CPU says when other processes used its cores."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

import kernellab as kl

SPIN = "import time; print(flush=True); end = time.time() + 60\nwhile time.time() < end: pass"
CAUTION = "other processes used"


@pytest.fixture
def lab(device, tmp_path):
    if not device.info.is_cpu:
        pytest.skip("for CPUs")
    return kl.Experiment("mine", device=device.id, out=tmp_path / "mine")


def shared_cases(lab, tmp_path):
    lab.finish()
    return json.loads((tmp_path / "mine/experiment.json").read_bytes())["shared_cases"]


def compared(lab, case, work):
    variants = {"it": kl.Variant(work, host=True)}
    return lab.compare(case, variants, reference=None, cache="warm", budget=0)


def test_busy_neighbours_are_in_the_caption_and_the_record(lab, tmp_path):
    if not any(psutil.cpu_times()):
        pytest.skip("this sandbox does not count the cores' time")
    command = [sys.executable, "-c", SPIN]
    spinners = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        for each in spinners:
            each.stdout.readline()
        result = compared(lab, "crowded", lambda: time.sleep(0.05))
    finally:
        for each in spinners:
            each.kill()
            each.communicate()
    assert CAUTION in str(result) and result.frame.note.item() == "unchecked; runs on the host"
    assert shared_cases(lab, tmp_path) == ["crowded"]


def test_neither_its_own_work_nor_a_core_that_it_cannot_use_counts(lab, tmp_path, monkeypatch):
    def times(percpu):
        own, forbidden = time.process_time(), time.perf_counter()
        return [SimpleNamespace(user=seconds, system=0) for seconds in (own, forbidden)]

    def work():
        end = time.process_time() + 0.03
        while time.process_time() < end:
            pass

    monkeypatch.setattr(psutil, "cpu_times", times)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0], raising=False)
    result = compared(lab, "alone", work)
    assert set(result.clocks.other_cores) == {0} and CAUTION not in str(result)
    assert shared_cases(lab, tmp_path) == []
