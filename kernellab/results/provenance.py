"""What produced a result, without who or where."""

import hashlib
import importlib.metadata
import platform
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kernellab
from kernellab._files import relative_to

_LIBRARIES = re.compile(r"(numpy|scipy|pyopencl|cupy.*|cuda.bindings|torch|triton|papermill)", re.I)
_FOLDERS = re.compile(r"(?<![\w.:/~)\]])/(?:[^\s/'\"]+/)+")
_WINDOWS_FOLDERS = re.compile(r"(?:\b[A-Za-z]:|/…/…)\\+(?:[^\s\\'\"]+\\+)*")
_FIRST_FOLDER = Path.cwd()


def source_files(kernels: Mapping[Path, bytes]) -> dict[str, str]:
    """A digest of each of these, and of each module that was imported from below the notebook."""
    libraries = (Path(sys.prefix), Path(kernellab.__file__).parent)
    named = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    modules = {
        path: path.read_bytes()
        for path in (Path(file) for file in named if isinstance(file, str))
        if path.is_relative_to(_FIRST_FOLDER)
        and not any(map(path.is_relative_to, libraries))
        and path.is_file()
    }
    contents = modules | dict(kernels)
    return {_from_here(path): hashlib.sha256(each).hexdigest() for path, each in contents.items()}


def _from_here(path: Path) -> str:
    """Without the user's name."""
    if path.is_relative_to(Path.home()) and not _FIRST_FOLDER.is_relative_to(Path.home()):
        return str("~" / path.relative_to(Path.home()))
    return relative_to(path, _FIRST_FOLDER)


def versions() -> dict[str, str]:
    installed = {
        name.lower(): distribution.version
        for distribution in importlib.metadata.distributions()
        if _LIBRARIES.fullmatch(name := distribution.metadata["Name"] or "")
    }
    ours = {"kernellab": kernellab.__version__, "python": platform.python_version()}
    return ours | dict(sorted(installed.items()))


def commit() -> str | None:
    """The checkout's commit, marked if it has changes. None for an installed package."""
    checkout = Path(kernellab.__file__).resolve().parents[1]
    if not (checkout / ".git").exists():
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        answer = subprocess.run(describe, cwd=checkout, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.strip()


def anonymous(value: Any) -> Any:
    """A message or parameter with its paths cut to the file's name, and without the host's name."""
    if isinstance(value, list | tuple):
        return [anonymous(item) for item in value]
    if isinstance(value, dict):
        return {anonymous(str(key)): anonymous(item) for key, item in value.items()}
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    if Path(text).is_absolute() and "\n" not in text:
        text = "~" if Path(text) == Path.home() else Path(text).name
    # These may hold spaces, where the pattern below would stop.
    for folder in sorted({str(Path.cwd()), sys.prefix, str(Path.home())}, key=len, reverse=True):
        if folder != "/":
            text = re.sub(rf"(?<![\w./]){re.escape(folder)}(?![\w.-])", "/…/…", text)
    text = _FOLDERS.sub("", _WINDOWS_FOLDERS.sub("", text))
    host = socket.gethostname()
    return re.sub(rf"\b{re.escape(host)}\b", "…", text) if len(host) > 3 else text
