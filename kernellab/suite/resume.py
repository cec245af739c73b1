"""What a run's results depend on, so that `--resume` never mixes two kinds of them."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import kernellab
from kernellab._files import bundled
from kernellab.results import folder
from kernellab.suite.jobs import Job
from kernellab.suite.notebooks import UsageError

_CODE = {".py", ".cl", ".cu", ".h", ".cuh", ".csv"}


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _contents(paths: Iterable[Path], suffixes: set[str]) -> dict[Path, bytes]:
    files = (path for path in sorted(paths) if path.suffix in suffixes and path.is_file())
    return {path: path.read_bytes() for path in files}


@functools.cache
def _package_digest() -> str:
    package = [*Path(kernellab.__file__).parent.rglob("*"), *bundled("data").iterdir()]
    return _digest(_contents(package, _CODE).values())


def fingerprint(job: Job) -> dict[str, str]:
    """By what a refusal would name."""
    notebook, device = job.notebook, job.node or (job.device and job.device.description)
    cells = json.loads(notebook.path.read_bytes())["cells"]
    code = ["".join(cell["source"]).encode() for cell in cells if cell["cell_type"] == "code"]
    beside = _contents(notebook.path.parent.iterdir(), _CODE - {".csv"})
    values = job.values
    cases = Path(file).read_bytes() if (file := values.pop("case_file", None)) else b""
    return {
        "the parameters": _digest([repr(sorted(values.items())).encode()]),
        "the case file": _digest([cases]),
        "the notebook": _digest(code),
        **{f"{path.name} beside the notebook": _digest([text]) for path, text in beside.items()},
        "kernellab": _package_digest(),
        "the device or its driver": _digest([repr(device).encode()]),
    }


def is_finished(out: Path, now: Mapping[str, str]) -> bool:
    """Refuses a folder that something else made."""
    if not out.exists() or not any(p for p in out.iterdir() if p.suffix != ".partial"):
        return False
    try:
        execution = folder.read_json(out / folder.EXECUTION_FILE)
    except folder.FolderError as error:
        raise UsageError(str(error)) from None
    if "fingerprint" not in execution:
        raise UsageError(f"{out} was not made by `kernellab run`, so it cannot be resumed")
    if changed := differences(execution["fingerprint"], now):
        raise UsageError(f"{out.name} cannot be resumed, as {changed} changed; name a new folder")
    return not execution.get("error")


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    return " and ".join(part for part in {**now, **before} if before.get(part) != now.get(part))
