"""Compiled kernels on disk. A damaged or unwritable cache costs a compile and nothing else."""

import contextlib
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from kernellab._files import write_whole


class Binary(NamedTuple):
    code: bytes
    log: str
    assembly: str
    facts: str = ""
    """What else the compiler said, which the code alone does not tell."""


def cache_folder() -> Path:
    return Path(os.environ.get("KERNELLAB_CACHE") or platformdirs.user_cache_dir("kernellab"))


def cached(key: Sequence[str], build: Callable[[], Binary]) -> Binary:
    """The binary stored under `key`, which must hold everything that the compiler is given."""
    path = cache_folder() / "kernels" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.zip"
    # A zip file carries checksums, so damage is noticed before a driver sees the code.
    damage = (OSError, KeyError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
    with contextlib.suppress(*damage), zipfile.ZipFile(path) as stored:
        code, *texts = (stored.read(field) for field in Binary._fields)
        return Binary(code, *(text.decode() for text in texts))
    binary = build()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for field, content in binary._asdict().items():
            archive.writestr(field, content)
    with contextlib.suppress(OSError):
        write_whole(path, packed.getvalue())
    return binary
