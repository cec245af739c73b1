"""A kernel's parameters, from the names that a compiler gives their types."""

import re
from typing import Any, NamedTuple

import numpy as np

_QUALIFIERS = re.compile(r"\b(?:const|volatile|signed|_*(?:global|constant|local|restrict)_*)\b")
_LOCAL = re.compile(r"\b_*local\b")
_SCALARS = {
    **{"float": "f4", "double": "f8", "bool": "?", "int": "i4", "unsigned": "u4", "uint": "u4"},
    **{"long": "i8", "long long": "i8", "unsigned long": "u8", "unsigned long long": "u8"},
    **{"ulong": "u8", "size_t": "u8", "short": "i2", "unsigned short": "u2", "ushort": "u2"},
    **{"char": "i1", "unsigned char": "u1", "uchar": "u1", "half": "f2", "__half": "f2"},
    **{"longlong": "i8", "ulonglong": "u8", "__nv_bfloat16": "bfloat16"},
    **{"__nv_fp8_e4m3": "float8_e4m3fn", "__nv_fp8_e5m2": "float8_e5m2"},
    **{f"{u}int{8 * size}_t": f"{u or 'i'}{size}" for u in ("", "u") for size in (1, 2, 4, 8)},
}
_VECTOR = re.compile(r"(\w+?)([123468]|16)")


class Parameter(NamedTuple):
    text: str
    is_array: bool | None
    """None where the compiler does not tell."""
    dtype: np.dtype[Any] | None
    """Of a scalar, or of an array's elements. None for a type that is not a built-in one."""
    is_vector: bool = False
    """Such as `float4`, whose `dtype` is that of a lane."""
    is_local: bool = False
    """OpenCL's dynamic shared memory."""
    nbytes: int | None = None


def parameter(text: str, type_name: str, nbytes: int | None = None) -> Parameter:
    """`text` is for messages."""
    words = " ".join(re.findall(r"\w+", _QUALIFIERS.sub("", type_name.partition("[")[0])))
    scalar = words.removesuffix(" int")
    vector = None if scalar in _SCALARS else _VECTOR.fullmatch(scalar)
    code = _SCALARS.get(vector[1] if vector else scalar) if type_name.count("*") < 2 else None
    if code and len(code) > 2:
        import ml_dtypes  # noqa: F401  It teaches NumPy these names.

    outside_template_arguments = type_name.rpartition(">")[2]
    is_array = "*" in outside_template_arguments or "[" in outside_template_arguments
    dtype, is_local = np.dtype(code) if code else None, bool(is_array and _LOCAL.search(type_name))
    return Parameter(text, is_array, dtype, bool(code and vector), is_local, nbytes)
