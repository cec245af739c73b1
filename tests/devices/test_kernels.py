import numpy as np
import pytest

from kernellab.devices import cache, source
from kernellab.devices.base import PROBES
from kernellab.devices.errors import CompileError
from kernellab.devices.resources import Resources, from_ptxas_log
from tests.arrays import assert_same_bits

HALVES = """#include "dialect.h"
KERNEL void scale(ARRAY(x), float factor) {
  store_half(START(u16, x) + GLOBAL_ID, load_half(START(u16, x) + GLOBAL_ID) * factor);
}
"""


@pytest.mark.parametrize("faulty", ["kernel.cl", "helper.h"])
def test_a_compile_error_names_file_line_and_cause(device, tmp_path, faulty):
    texts = {
        "helper.h": "// one\n// two\n",
        "kernel.cl": '#include "dialect.h"\n#include "helper.h"\n',
    }
    texts[faulty] += "KERNEL void f(u32 n) { n = no_such_name; }\n"
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(CompileError, match=rf"(?s){faulty}[:(]3\b.*no_such_name"):
        device.kernel(tmp_path / "kernel.cl", "f", SOME=1, OTHER=2)


def test_a_flattened_line_is_traced_to_its_file():
    flat = source.load(PROBES).with_defines({"SOME": 1})
    line = "KERNEL void follow_address"
    in_flat, in_file = (
        next(n for n, each in enumerate(text.splitlines(), 1) if each.startswith(line))
        for text in (flat.text, PROBES.read_text())
    )
    assert flat.origin(in_flat) == f"probes.cl:{in_file}"


def test_a_missing_kernel_is_named(device):
    with pytest.raises(ValueError, match="no kernel named 'absent'"):
        device.kernel(PROBES, "absent")


@pytest.mark.small
def test_float16_storage_works_with_or_without_half_arithmetic(device, tmp_path):
    (tmp_path / "halves.cl").write_text(HALVES)
    host = np.array([1, 2049, -0.1, 6e-8, 65504, np.inf, 3e-5, 1.001], np.float16)
    view = device.put(host)
    device.kernel(tmp_path / "halves.cl", "scale")(1, 8, *device.pointer(view), np.float32(1.5))
    with np.errstate(over="ignore"):
        assert_same_bits(device.get(view), (host.astype(np.float32) * 1.5).astype(np.float16))
    label = "native" if device.has_half_arithmetic else "storage only, float32 arithmetic"
    assert device.describe()["float16"] == label


def test_a_runtime_that_rejects_half_arithmetic_is_labelled(device, monkeypatch):
    if not device.id.startswith("opencl"):
        pytest.skip("for OpenCL")
    fresh = type(device)(device.queue)
    monkeypatch.setattr(source.Source, "with_defines", lambda *_: source.Source("x", "#error half"))
    assert fresh.describe()["float16"] == "storage only, float32 arithmetic"


@pytest.mark.small
def test_a_kernel_can_follow_an_address(device):
    values, out = device.put(np.uint32([5, 6, 7])), device.put(np.uint32([0]))
    (address,) = device.addresses([values._replace(offset=values.offset + 8, shape=(1,))])
    device.kernel(PROBES, "follow_address")(1, 1, np.uint64(address), *device.pointer(out))
    assert device.get(out).tolist() == [7]
    device.kernel(PROBES, "read_address")(
        1,
        1,
        *device.pointer(values),
        *device.pointer(table := device.empty((1,), "u8")),
        np.uint32(0),
    )
    assert device.get(table).tolist() == [address - 8]


def test_nvidias_compilers_report_resources(device):
    if "NVIDIA" not in device.name:
        pytest.skip("only NVIDIA's compilers report registers")
    kernel = device.kernel(PROBES, "count_up")
    assert kernel.resources(128).registers > 0
    assert kernel.resources(128).local_bytes == 0
    assert "st.global" in kernel.assembly()


def test_the_ptxas_report_is_read_for_the_right_kernel():
    log = """ptxas info    : Function properties for f_long
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 8 registers, used 0 barriers
ptxas info    : Function properties for f
    96 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 19 registers, used 1 barriers, 4096 bytes smem
"""
    assert from_ptxas_log(log, "f") == Resources(19, 96, 4096)
    assert from_ptxas_log(log, "f_long") == Resources(8, 0, 0)
    assert from_ptxas_log("", "f") == Resources()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:40], lambda b: b[:35] + b"?" + b[36:]]
)
def test_the_cache_serves_until_it_is_damaged(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("KERNELLAB_CACHE", str(tmp_path))
    first, second = cache.Binary(b"code", "log", "ptx"), cache.Binary(b"again", "", "")
    assert cache.cached(["key"], lambda: first) == first
    assert cache.cached(["key"], lambda: second) == first
    (stored,) = tmp_path.glob("kernels/*")
    stored.write_bytes(damage(stored.read_bytes()))
    assert cache.cached(["key"], lambda: second) == second
    assert cache.cached(["other key"], lambda: first) == first


def test_an_unwritable_cache_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELLAB_CACHE", str(tmp_path / "file"))
    assert cache.cached(["key"], lambda: cache.Binary(b"code", "", "")).code == b"code"
