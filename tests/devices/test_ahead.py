import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernellab as kl
from kernellab.devices.ahead import compile_ahead
from kernellab.devices.base import PROBES


def is_intels_cpu_runtime(device):
    return device.info.is_cpu and device.info.runtime.startswith("Intel")


def assert_compiled_by(threads, count, device):
    on_main = [each is threading.main_thread() for each in threads]
    assert on_main == [is_intels_cpu_runtime(device)] * count


def test_every_kernel_of_a_call_is_compiled_ahead(device, tmp_path, monkeypatch):
    (broken := tmp_path / "broken.cl").write_text("oops")
    build, threads, results = device.compile, [], []

    def noted(source, name):
        threads.append(threading.current_thread())
        return build(source, name)

    def two_kernels():
        out = device.put(np.zeros(4, np.uint32))
        for number in (1, 2):
            device.kernel(PROBES, "count_up", AHEAD=number)(4, 1, *device.pointer(out))
        results.append(device.get(out).tolist())

    monkeypatch.setattr(device, "compile", noted)
    calls = [lambda: device.kernel(broken, "oops"), two_kernels, two_kernels, lambda: 1 / 0]
    compile_ahead(device, calls)
    assert results == [[1, 2, 3, 4]] * 2
    assert_compiled_by(threads, 3, device)
    assert device.before_compile is None


def test_generated_kernels_are_compiled_ahead_too(device, monkeypatch):
    build, threads = device.compile, []

    def noted(source, name):
        threads.append(threading.current_thread())
        return build(source, name)

    x = device.asarray(np.arange(8, dtype=np.float32))
    functions = [kl.fuse(lambda a: a + a), kl.fuse(lambda a: a * a)]
    monkeypatch.setattr(device, "_kernels", {})
    monkeypatch.setattr(device, "compile", noted)
    compile_ahead(device, [functools.partial(each, x) for each in functions])
    assert_compiled_by(threads, 2, device)
    assert [kl.to_numpy(each(x))[3] for each in functions] == [6, 9]
    assert len(threads) == 2


def test_a_users_threads_take_turns_at_intels_compiler(device, monkeypatch):
    if not is_intels_cpu_runtime(device):
        pytest.skip("for Intel's CPU runtime")
    build, inside, most = device.program, set(), []

    def noted(source):
        inside.add(threading.current_thread())
        time.sleep(0.05)
        most.append(len(inside))
        built = build(source)
        inside.remove(threading.current_thread())
        return built

    monkeypatch.setattr(device, "program", noted)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: device.kernel(PROBES, "count_up", TURN=number), range(3)))
    assert most == [1, 1, 1]


def test_another_threads_call_is_not_cut_short(device, monkeypatch):
    monkeypatch.setattr(device, "compiles_in_parallel", True)
    builds = []

    def while_another_compiles():
        with ThreadPoolExecutor(1) as pool:
            builds.append(pool.submit(device.kernel, PROBES, "count_up", ELSEWHERE=1))

    compile_ahead(device, [while_another_compiles])
    assert [each.exception() for each in builds] == [None]
