"""What a kernel's text says of it: its language, its kernels and their parameters."""

import re
from typing import Any, NamedTuple

import numpy as np

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_NESTED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE = re.compile(rf"\b(?:__attribute__|__launch_bounds__|GROUP_SIZE_\w+)\s*{_NESTED}")
_KERNEL = re.compile(rf"\b(__global__|__kernel|kernel|KERNEL)\s+(?:void\s+)?(\w+)\s*({_NESTED})")
_LANGUAGES = {"__global__": "CUDA", "__kernel": "OpenCL", "kernel": "OpenCL"}
_SCALARS = {
    **{"float": "f4", "double": "f8", "bool": "?", "int": "i4", "unsigned": "u4", "uint": "u4"},
    **{"long": "i8", "long long": "i8", "unsigned long": "u8", "unsigned long long": "u8"},
    **{"ulong": "u8", "size_t": "u8", "short": "i2", "unsigned short": "u2", "ushort": "u2"},
    **{"char": "i1", "unsigned char": "u1", "uchar": "u1", "half": "f2", "__half": "f2"},
    **{"u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8", "i64": "i8"},
    **{f"{u}int{8 * size}_t": f"{u or 'i'}{size}" for u in ("", "u") for size in (1, 2, 4, 8)},
}


class Parameter(NamedTuple):
    text: str
    is_array: bool | None
    """None where there is no text to tell."""
    dtype: np.dtype[Any] | None
    """Of a scalar, or of an array's elements. None for a type that is not a built-in one."""


class Declaration(NamedTuple):
    name: str
    language: str | None
    """None for the dialect, which is both."""
    parameters: list[Parameter]


def declarations(text: str) -> dict[str, Declaration]:
    bare = _ATTRIBUTE.sub(" ", _DIRECTIVE.sub("", _COMMENT.sub(" ", text)))
    found: dict[str, Declaration] = {}
    for keyword, name, listed in _KERNEL.findall(bare):
        parts = [part.strip() for part in listed[1:-1].split(",")]
        parameters = [_parameter(part) for part in parts if part not in ("", "void")]
        language = _LANGUAGES.get(keyword)
        is_both = name in found and found[name].language != language
        found[name] = Declaration(name, None if is_both else language, parameters)
    return found


def _parameter(text: str) -> Parameter:
    qualifiers = r"\b(?:const|volatile|signed|GLOBAL|_*(?:global|constant|restrict)_*)\b"
    words = re.findall(r"\w+", re.sub(qualifiers, "", text.partition("[")[0]))[:-1]
    code = _SCALARS.get(" ".join(words).removesuffix(" int"))
    return Parameter(text, "*" in text or "[" in text, np.dtype(code) if code else None)


def with_c_linkage(text: str) -> str:
    """CUDA kernels are looked up by their plain names. Line numbers stay as they are."""
    return re.sub(
        r'(extern\s+"C"\s+)?((?:void\s+)?)\b__global__\b', r'extern "C" \2__global__', text
    )
