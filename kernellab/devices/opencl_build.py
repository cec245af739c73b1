"""Build OpenCL programs, through the disk cache."""

import re
import uuid
import warnings
from typing import Any

import pyopencl as cl

from kernellab.devices.cache import Binary, cached
from kernellab.devices.errors import CompileError
from kernellab.devices.source import Source


def build_program(context: Any, device: Any, source: Source) -> tuple[Any, Binary]:
    is_nvidia = "cl_nv_compiler_options" in device.extensions
    options = ["-cl-nv-verbose"] if is_nvidia else []
    if device.type == cl.device_type.CPU:  # Not a simulator, which claims every type.
        options.append("-DKERNELLAB_CPU")
    if source.is_exact and (
        device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    ):
        options += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DHAS_EXACT_DIVISION"]
    platform = device.platform

    def from_source(text: str) -> Any:
        try:
            return _built(cl.Program(context, text), device, options)
        except cl.Error as error:
            raise CompileError(
                source.name, device.name, _compiler_words(str(error), source)
            ) from None

    # PoCL keeps its own cache, and would compile every kernel once more to hand out a binary.
    if platform.name == "Portable Computing Language":
        return from_source(source.text), Binary(b"", "", "")

    fresh = []

    def build() -> Binary:
        # A hit in NVIDIA's own cache has no resource report; a new symbol makes it miss.
        salt = f"\n__constant int build_{uuid.uuid4().hex} = 0;\n" if is_nvidia else ""
        program = from_source(source.text + salt)
        fresh.append(program)
        code = bytes(program.binaries[program.devices.index(device)])
        log = program.get_build_info(device, cl.program_build_info.LOG)
        return Binary(code, log, code.decode(errors="replace") if is_nvidia else "")

    key = [platform.version, device.name, device.driver_version, *options, source.text]
    binary = cached(key, build)
    # Intel's CPU runtime keeps megabytes of the compiler's state with a program made from source.
    if fresh and not device.type & cl.device_type.CPU:
        return fresh[0], binary
    try:
        return _built(cl.Program(context, [device], [binary.code]), device, []), binary
    except cl.Error:  # The runtime no longer takes its own binary.
        return fresh[0] if fresh else from_source(source.text), binary


def _built(program: Any, device: Any, options: list[str]) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # Raised for any log at all.
        return program.build(options, [device], cache_dir=False)


def _compiler_words(message: str, source: Source) -> str:
    """The build log, without what PyOpenCL puts around it, and with the files' own line numbers."""
    log = message.split(">:\n", 1)[-1].split("\n(options:", 1)[0]
    return re.sub(r"<kernel>:(\d+)", lambda place: source.origin(int(place[1])), log)
