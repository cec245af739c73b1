"""Compile CUDA source to a cubin. This needs NVRTC, but no GPU and no driver."""

import re
from typing import Any

from kernellab.devices.cache import Binary, cached
from kernellab.devices.errors import CompileError
from kernellab.devices.source import Source


def compile_cubin(source: Source, architecture: str) -> Binary:
    """CuPy's own compile step is bypassed because it flushes subnormals to zero."""
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "--ptxas-options=-v"]
    if re.search(r"#\s*include\s*<", source.text):
        from cuda.pathfinder import find_nvidia_header_directory

        folders = map(find_nvidia_header_directory, ("cudart", "cccl"))
        options += [f"--include-path={folder}" for folder in folders if folder]
    if source.is_exact:
        options.append("--fmad=false")
    if version() >= (12, 9):
        options.append("--no-cache")  # A hit in NVRTC's own cache has no resource report.
    key = ["nvrtc", str(version()), *options, source.text]
    return cached(key, lambda: _compile(source, architecture, options))


def version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


def _compile(source: Source, architecture: str, options: list[str]) -> Binary:
    from cuda.bindings import nvrtc

    text, name = source.text.encode(), source.name.encode()
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text, name, 0, [], []))

    def fetch(part: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program))
        content = bytearray(size)
        _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, content))
        return bytes(content)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(source.name, architecture, log)
        return Binary(fetch("CUBIN"), log, fetch("PTX").rstrip(b"\0").decode())
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise RuntimeError(f"NVRTC failed with {answer[0].name}")
    return answer[1:]
