"""CUPTI's records through `torch.profiler`, for when cupti-python is not installed."""

import contextlib
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernellab.devices.activity import Activity
from kernellab.devices.errors import Unavailable

_NAMES = {"kernel": "", "gpu_memcpy": "(copy)", "gpu_memset": "(memset)"}


@contextlib.contextmanager
def recorded_by_pytorch() -> Iterator[list[Activity]]:
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        raise Unavailable("PyTorch is not in use")
    if torch.autograd.profiler._is_profiler_enabled:
        raise Unavailable("torch.profiler is running already")
    found: list[Activity] = []
    profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with warnings.catch_warnings(action="ignore"), profile:
        yield found
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(str(trace := Path(folder, "trace.json")))
        events = json.loads(trace.read_bytes())["traceEvents"]
    found += (_read(event) for event in events if event.get("cat") in _NAMES)


def _read(event: dict[str, Any]) -> Activity:
    facts = event["args"]
    short = re.split(r"[<(]", event["name"].replace("(anonymous namespace)::", ""))[0]
    return Activity(
        _NAMES[event["cat"]] or short.split()[-1],
        event["ts"],
        event["ts"] + event["dur"],
        facts["stream"],
        tuple(facts.get("grid", ())),
        tuple(facts.get("block", ())),
        facts.get("registers per thread"),
        facts.get("shared memory"),
    )
