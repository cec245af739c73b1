"""An outline of a text's kernels, for what is wanted before there is a device to compile it for.

It gives the language, early errors and the wording of messages. A launch goes by the compiler.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from kernellab.devices.parameters import Parameter, parameter
from kernellab.devices.preprocessor import PREDEFINED
from kernellab.devices.source import Source, from_text

_NESTED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE = re.compile(
    rf"\b(?:__attribute__|__launch_bounds__|__cluster_dims__|__maxnreg__)\s*{_NESTED}"
)
_KERNEL = re.compile(rf"\b(__global__|__kernel|kernel)\s+(?:void\s+)?(\w+)\s*({_NESTED})")
_KEYWORDS = {
    "CUDA": r"\b__global__\b",
    "OpenCL": r"\b__kernel\b|\bkernel\s+(?:void|\w+\s+\w+\s*\()",
}
_COMMA = re.compile(r",(?![^<>]*>)")


class Declaration(NamedTuple):
    name: str
    language: str
    parameters: list[Parameter]


class Outline(NamedTuple):
    languages: set[str]
    """Those whose word for a kernel it has."""
    kernels: dict[str, Declaration]


@functools.lru_cache(maxsize=64)
def outline(source: Source, language: str) -> Outline:
    """As this language's compiler would see the text."""
    text = _ATTRIBUTE.sub(" ", source.preprocessed(language))
    kernels = {}
    for keyword, name, listed in _KERNEL.findall(text):
        parts = [" ".join(part.split()) for part in _COMMA.split(listed[1:-1])]
        parameters = [
            parameter(part, re.sub(r"\w+\s*(?=\[|$)", "", part, count=1))
            for part in parts
            if part not in ("", "void")
        ]
        kernels[name] = Declaration(name, "CUDA" if "global" in keyword else "OpenCL", parameters)
    return Outline({each for each, word in _KEYWORDS.items() if re.search(word, text)}, kernels)


def declarations(text: str | Source) -> dict[str, Declaration]:
    """Those that either compiler would see."""
    source = from_text(Path("kernel"), text) if isinstance(text, str) else text
    return {name: each for by in PREDEFINED for name, each in outline(source, by).kernels.items()}


def with_c_linkage(text: str) -> str:
    """With `extern "C"` before each CUDA kernel."""
    return re.sub(
        r'(extern\s+"C"\s+)?((?:void\s+)?)\b__global__\b', r'extern "C" \2__global__', text
    )
