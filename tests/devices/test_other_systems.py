"""macOS, Windows and Arm, with mocks, and Colab's versions."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.requirements import Requirement

from kernellab.devices import discovery, host_cache, icd
from kernellab.measure.rounding import dropped_by_widening, widened
from kernellab.results.provenance import anonymous

MIB = 1 << 20


@pytest.mark.parametrize(
    ("system", "machine", "has_intels", "has_pocl"),
    [
        ("linux", "x86_64", True, True),
        ("linux", "aarch64", False, True),
        ("darwin", "arm64", False, True),
        ("darwin", "x86_64", False, True),
        ("win32", "AMD64", True, False),
        ("win32", "ARM64", False, False),
    ],
)
def test_advice_names_only_runtimes_that_exist(monkeypatch, system, machine, has_intels, has_pocl):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(sys, "platform", system)
    advice = discovery._explain("opencl", "no device is listed")
    assert (".[cpu]" in advice, "pocl" in advice) == (has_intels, has_pocl)
    assert "install" in advice


@pytest.mark.parametrize("given", ["", "mine.dll"])
def test_windows_loader_is_told_of_pips_runtime(tmp_path, monkeypatch, given):
    (folder := tmp_path / "Library/bin").mkdir(parents=True)
    (folder / "intelocl64.dll").touch()
    monkeypatch.setattr(os, "environ", {"OCL_ICD_FILENAMES": given, "PATH": "first"})
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "win32")
    with icd.all_runtimes_visible():
        assert os.environ["OCL_ICD_FILENAMES"] == (given or str(folder / "intelocl64.dll"))
        assert os.environ["PATH"].split(os.pathsep) == ["first", *[str(folder)] * (not given)]
        assert "OCL_ICD_VENDORS" not in os.environ


def test_windows_last_level_caches_are_added_up(monkeypatch):
    kinds = [(0, 3, MIB), (2, 2, MIB), (2, 3, 32 * MIB), (2, 3, 96 * MIB)]
    records = b"".join(
        struct.pack("QI4xBBHII4x", 1, relation, level, 16, 64, size, 0)
        for relation, level, size in kinds
    )

    def answer(buffer, length):
        length._obj.value = len(records)
        if buffer is not None:
            buffer.raw = records

    kernel32 = SimpleNamespace(GetLogicalProcessorInformation=answer)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(sys, "platform", "win32")
    assert host_cache.host_cache_bytes() == 128 * MIB


@pytest.mark.parametrize(("printed", "size"), [(b"4194304\n16777216\n", 16 * MIB), (b"", 0)])
def test_a_macs_largest_cache(monkeypatch, printed, size):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=printed))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert host_cache.host_cache_bytes() == size


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_no_bit_of_an_integer_is_lost_without_a_wider_float(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, 200, dtype)
    values[:4] = limits.min, limits.max, limits.min + 1, 1
    wide = widened(values)
    parts = zip(wide, dropped_by_widening(values, wide), strict=True)
    assert wide.dtype == np.float64 and [int(a) + int(b) for a, b in parts] == values.tolist()


def test_a_windows_path_loses_its_folders():
    assert anonymous(r'File "C:\Users\ada\work\mine.py", line 4') == 'File "mine.py", line 4'


def test_colabs_kernel_is_left_alone_and_an_nbconvert_that_crashes_is_not():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    allowed = {r.name: r.specifier for r in map(Requirement, project["project"]["dependencies"])}
    assert "6.17.1" in allowed["ipykernel"] and "7.34.0" in allowed["ipython"]
    assert "7.16.4" not in allowed["nbconvert"]
