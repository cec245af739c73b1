"""Find devices from a process that ends at once, so that the runner never holds one.

An open runtime costs hundreds of MiB, and a GPU in exclusive mode admits only one process.
"""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kernellab.devices import discovery
from kernellab.devices.base import Device
from kernellab.devices.errors import NoDevice
from kernellab.devices.info import Info


class Probed(NamedTuple):
    """A device that has run a kernel."""

    id: str
    info: Info
    description: dict[str, Any]


class Survey(NamedTuple):
    working: list[Probed]
    problems: dict[str, str]
    """By id."""


def device(name: str | None) -> Probed:
    """As `kl.device` chooses it."""
    probed: Probed = _in_child(_chosen, discovery.wanted_name(name or None))
    return probed


def survey() -> Survey:
    found: Survey = _in_child(_surveyed)
    return found


def _chosen(name: str) -> Probed:
    return _probed(discovery.device(name))


def _surveyed() -> Survey:
    findings = discovery.survey()
    return Survey(
        [_probed(found.device) for found in findings if found.device],
        {found.id: found.problem for found in findings if not found.device},
    )


def _probed(opened: Device) -> Probed:
    return Probed(opened.id, opened.info, opened.describe())


@functools.cache
def _in_child(function: Callable[..., Any], *args: Any) -> Any:
    with tempfile.TemporaryDirectory(prefix="kernellab-") as folder:
        answer = Path(folder, "answer")  # Not a pipe, since runtimes print what they like.
        done = subprocess.run(
            [sys.executable, "-P", "-c", f"import {__name__} as probe; probe.serve()"],
            input=pickle.dumps((function, args, answer)),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, _import_paths()))},
            start_new_session=True,  # Ctrl-C is this process's to report, and it ends the child.
            check=False,
        )
        if not answer.exists():
            raise NoDevice(
                f"looking for devices ended Python with status {done.returncode}; "
                "a driver or an OpenCL runtime may be broken"
            )
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _import_paths() -> list[str]:
    return [*sys.path, str(Path(__file__).resolve().parents[2])]


def serve() -> None:
    function, args, answer = pickle.load(sys.stdin.buffer)
    try:
        result = function(*args)
    except (NoDevice, ValueError, TypeError) as error:
        result = error
    answer.write_bytes(pickle.dumps(result))
