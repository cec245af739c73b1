"""Ask an OpenCL compiler what a kernel takes."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from kernellab.devices.base import Device
from kernellab.devices.errors import CompileError
from kernellab.devices.parameters import Parameter, parameter
from kernellab.devices.source import Source

Spelled = tuple[str, str]
"""A parameter's type and its name. Both are empty where the runtime does not tell."""
_INTEGERS = [u + each for each in ("char", "short", "int", "long") for u in ("", "u")]
_TYPEDEF = re.compile(r"(?:__local )?(\w+)(?<!image\dd_t)(?<!sampler_t)(?<!void)\*?")


def spelled_parameters(kernel: Any) -> list[Spelled]:
    try:
        return [_spelled(kernel, place) for place in range(kernel.num_args)]
    except cl.Error:
        return [("", "")] * kernel.num_args


def _spelled(kernel: Any, place: int) -> Spelled:
    facts = (cl.kernel_arg_info.TYPE_NAME, cl.kernel_arg_info.NAME)
    type_name, name = (kernel.get_arg_info(place, fact).strip("\0 ") for fact in facts)
    space = kernel.get_arg_info(place, cl.kernel_arg_info.ADDRESS_QUALIFIER)
    return "__local " * (space == cl.kernel_arg_address_qualifier.LOCAL) + type_name, name


def parameters_of(
    spelled: Sequence[Spelled], device: Device, source: Source | None
) -> list[Parameter]:
    """OpenCL reports a typedef by its own name, so with a source the compiler is asked again."""
    typedefs = sorted(
        {
            found[1]
            for type_name, _ in spelled
            if (found := _TYPEDEF.fullmatch(type_name)) and parameter("", type_name).dtype is None
        }
    )
    meanings: dict[str, str] = {}
    if typedefs and source:
        with contextlib.suppress(CompileError):
            meanings = _meanings(typedefs, device, source)
    return [
        parameter(
            f"{type_name} {name}", re.sub(r"\w+", lambda w: meanings.get(w[0], w[0]), type_name)
        )
        if type_name
        else Parameter(f"argument {place}", None, None)
        for place, (type_name, name) in enumerate(spelled)
    ]


def parameters_of_built(kernel: Any, device: Device) -> list[Parameter]:
    """Of a user's own build. If that kept no types, only its last parameter's size can be tried."""
    parameters = parameters_of(spelled_parameters(kernel), device, None)
    if parameters and parameters[-1].is_array is None:
        with contextlib.suppress(cl.Error):
            kernel.set_arg(kernel.num_args - 1, np.int32(0))
            parameters[-1] = parameters[-1]._replace(is_array=False)
    return parameters


def _meanings(typedefs: list[str], device: Device, source: Source) -> dict[str, str]:
    scalars = [*_INTEGERS, "float", *["double"] * device.info.has_float64]
    known = ["half", *(each + lanes for each in scalars for lanes in ("", *"2348", "16"))]
    lines = [f"#undef {each}" for each in (*known, *typedefs)]
    lines.append("__kernel void kernellab_typedefs(__global int* kernellab_out) {")
    for place, typedef in enumerate(typedefs):
        terms = (
            f"{number} * __builtin_types_compatible_p({typedef}, {each})"
            for number, each in enumerate(known, start=1)
        )
        lines.append(f"kernellab_out[{place}] = {' + '.join(terms)};")
    probe = device.compile(source.followed_by("\n".join([*lines, "}"])), "kernellab_typedefs")
    numbers = device.empty((len(typedefs),), np.int32)
    probe._launch(1, 1, (device.plain_pointer(numbers),))  # Kept out of the user's launch log.
    pairs = zip(typedefs, device.get(numbers).tolist(), strict=True)
    return {typedef: known[number - 1] for typedef, number in pairs if number}
