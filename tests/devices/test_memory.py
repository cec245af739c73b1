"""Many cases of different sizes take no more device memory than the largest needs."""

import functools

import pytest

import kernellab as kl
from kernellab.devices.ahead import compile_ahead
from kernellab.devices.base import PROBES

MIB = 1 << 20
SIZES = [int(MIB * 1.1**step) // 4 for step in range(20)]  # Together, nine times the last.


def taken(device):
    """Bytes in use, and those that the pool keeps for reuse."""
    if device.id.startswith("cuda"):
        import cupy

        return cupy.get_default_memory_pool().total_bytes()
    return device._pool.managed_bytes


@pytest.fixture
def growth(device, monkeypatch):
    for module in ("devices.ahead", "measure.compare"):
        monkeypatch.setattr(f"kernellab.{module}.SPARE_BYTES", MIB)
    kl.compare({"first": lambda: None}, reference=None, device=device, budget=0.001, cache="warm")
    device.release_spare_memory(0)
    before = taken(device)
    return lambda: taken(device) - before


@pytest.mark.parametrize("in_parallel", [False, True])
def test_compiling_ahead(device, growth, monkeypatch, in_parallel):
    seen = []

    def call(size):
        blank = device.empty((size,), "float32")
        seen.append(growth())
        device.kernel(PROBES, "count_up", MEMORY=int(in_parallel))
        return blank

    monkeypatch.setattr(device, "compiles_in_parallel", in_parallel)
    compile_ahead(device, [functools.partial(call, size) for size in SIZES])
    assert len(seen) >= len(SIZES)
    assert max(seen) < 2 * 4 * SIZES[-1]


def test_comparing(device, growth):
    seen = []
    for size in SIZES:
        args = (device.array(device.empty((size,), "float32")),)
        variants = {"notes": lambda x: seen.append(growth())}
        kl.compare(variants, args, reference=None, budget=0.001, cache="warm")
    assert 0 < max(seen) < 4 * 4 * SIZES[-1]
