import functools
import threading

import numpy as np

import kernellab as kl
from kernellab.devices.ahead import compile_ahead
from kernellab.devices.base import PROBES


def test_every_kernel_of_a_call_is_compiled_off_the_main_thread(device, tmp_path, monkeypatch):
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
    assert len(threads) == 3 and threading.main_thread() not in threads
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
    assert [kl.to_numpy(each(x))[3] for each in functions] == [6, 9]
    assert len(threads) == 2 and threading.main_thread() not in threads
