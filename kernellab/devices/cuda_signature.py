"""Ask NVRTC which kernels a text has, and what one of them takes."""

import re
from pathlib import Path

from kernellab.devices import nvrtc
from kernellab.devices.cache import Binary
from kernellab.devices.errors import CompileError, NoSuchKernel
from kernellab.devices.parameters import Parameter, parameter
from kernellab.devices.source import Source

_PROBE = Path(__file__).with_name("signature.cuh")
_SPELLED = re.compile(r"kernellab_place = (\d+).*kernellab_bytes = (\d+).*kernellab_type = (.*)\]")


def compile_named(source: Source, name: str, architecture: str) -> Binary:
    """`name` is a C++ expression, such as `rms<float, 256>`. Its symbol is the binary's `facts`."""
    try:
        return _probed(source, name, architecture)
    except CompileError:
        names = kernel_names(nvrtc.compile_cubin(source, architecture))  # Raises the text's own.
        inside_a_namespace = [each for each in names if each.endswith(f"::{name}")]
        if len(inside_a_namespace) == 1:
            return _probed(source, inside_a_namespace[0], architecture)
        if "<" in name or name in names:
            raise
        raise NoSuchKernel(source.name, name, names) from None


def _probed(source: Source, name: str, architecture: str) -> Binary:
    probe = _PROBE.read_text("utf-8").replace("KERNELLAB_KERNEL", name)
    marked = "".join(f'#line 1 "the name"\n{line}\n' for line in probe.split("\n"))
    expression = f"static_cast<kernellab_kernel>(&{name})"
    return nvrtc.compile_cubin(source.followed_by(marked), architecture, expression)


def kernel_names(binary: Binary) -> list[str]:
    symbols = re.findall(r"\.entry (\S+?)\(", binary.assembly)
    return [*dict.fromkeys(plain_name(each) for each in symbols if each != "kernellab_signature")]


def plain_name(symbol: str) -> str:
    """`_ZN2ns5scaleEPf` is `ns::scale`."""
    start = re.match(r"_Z(N?)", symbol)
    if not start:
        return symbol
    parts, rest = list[str](), symbol[start.end() :]
    while (length := re.match(r"L?(\d+)", rest)) and (start[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return (
        symbol
        if not parts
        else "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL")))
    )


def parameters_of(binary: Binary) -> list[Parameter]:
    found = {}
    for listed in re.findall(r"\.b8 \S+\[\d+\] = \{([\d, ]+)\}", binary.assembly):
        if spelled := _SPELLED.search(bytes(map(int, listed.split(","))).decode("latin-1")):
            found[int(spelled[1])] = parameter(spelled[3], spelled[3], int(spelled[2]))
    return [found[place] for place in range(len(found))]


def wants_dynamic_shared(module_ptx: str, kernel_ptx: str) -> bool:
    return any(
        re.search(rf"\b{re.escape(array)}\b", kernel_ptx)
        for array in re.findall(r"\.extern \.shared .* (\w+)\[\]", module_ptx)
    )
