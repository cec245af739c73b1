"""What a run's results depend on, so that `--resume` never mixes two kinds of them."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import kernellab
from kernellab._files import bundled, relative_to
from kernellab.devices.headers import Headers, text_of
from kernellab.results import folder
from kernellab.suite.jobs import Job
from kernellab.suite.notebooks import UsageError, content_of

_HEADERS = {".h", ".cuh", ".hpp", ".hh", ".hxx", ".clh", ".inc", ".inl"}
_CODE = _HEADERS | {".py", ".cl", ".cu", ".opencl", ".c", ".cc", ".cpp", ".ptx", ".csv"}
_QUOTED = re.compile(r"""(?=["']([^"'\n\0]{1,200})["'])""")


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _contents(paths: Iterable[Path], suffixes: set[str]) -> dict[Path, bytes]:
    files = (path for path in sorted(paths) if path.suffix in suffixes and path.is_file())
    return {path: path.read_bytes() for path in files}


@functools.cache
def _package_digest() -> str:
    package = [*Path(kernellab.__file__).parent.rglob("*"), *bundled("data").iterdir()]
    return _digest(_contents(package, _CODE).values())


def _sources_near(home: Path, code: str) -> dict[str, bytes]:
    """What the notebook may hand to any compiler. What kernellab read, the run itself records."""
    named = (home / name for name in _QUOTED.findall(code))
    found = _contents([*home.iterdir(), *named], _CODE - {".csv"})
    found |= _contents(home.glob("[!.]*/*"), _HEADERS)
    headers = Headers(home, (home,))
    headers.gather(code)
    for path, content in found.items():
        headers.gather_named(text_of(content), path.parent)
    return {relative_to(path, home): each for path, each in (found | headers.contents).items()}


def fingerprint(job: Job) -> dict[str, str]:
    """By what a refusal would name."""
    notebook, device = job.notebook, job.node or (job.device and job.device.description)
    cells = content_of(notebook.path)["cells"]
    code = ["".join(cell["source"]).encode() for cell in cells if cell["cell_type"] == "code"]
    beside = _sources_near(notebook.path.parent, b"\n".join(code).decode())
    values = job.values
    cases = Path(file).read_bytes() if (file := values.pop("case_file", None)) else b""
    return {
        "the parameters": _digest([repr(sorted(values.items())).encode()]),
        "the case file": _digest([cases]),
        "the notebook": _digest(code),
        **{f"{name} beside the notebook": _digest([text]) for name, text in beside.items()},
        "kernellab": _package_digest(),
        "the device or its driver": _digest([repr(device).encode()]),
    }


def is_finished(out: Path, now: Mapping[str, str], home: Path) -> bool:
    """Refuses a folder that something else made. `home` is the notebook's folder."""
    if not out.exists() or not any(p for p in out.iterdir() if p.suffix != ".partial"):
        return False
    try:
        execution = folder.read_json(out / folder.EXECUTION_FILE)
    except folder.FolderError as error:
        raise UsageError(str(error)) from None
    if "fingerprint" not in execution:
        raise UsageError(
            f"{out} was not made by `kernellab run`, so it cannot be resumed; move it away"
        )
    try:
        read = folder.read_experiment(out).record.get("source_files", {})
        is_whole = all((out / name).exists() for name in execution.get("files", ()))
    except folder.FolderError:
        read, is_whole = {}, False
    paths = {name: home / os.path.expanduser(name) for name in read}  # noqa: PTH111  Never raises.
    there = {
        name: hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in paths.items()
        if path.is_file()
    }
    if changed := differences(execution["fingerprint"], now) or differences(read, there):
        raise UsageError(f"{out.name} cannot be resumed, as {changed} changed; name a new folder")
    return is_whole and not execution.get("error")


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    return " and ".join(part for part in {**now, **before} if before.get(part) != now.get(part))
