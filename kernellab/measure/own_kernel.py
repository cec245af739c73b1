"""`kl.Kernel`: a user's source or compiled kernel, as a callable that `compare` and `tune` take."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.devices import base
from kernellab.devices.declarations import Declaration, Parameter, declarations, with_c_linkage
from kernellab.devices.errors import Unavailable
from kernellab.devices.operands import Site, is_array, kind_of, view_of
from kernellab.devices.source import from_text
from kernellab.devices.view import Shape

Sizes = int | Sequence[int]
_COMPILED = {("cupy", "RawKernel"), ("pyopencl", "Kernel")}


def is_kernel(value: Any) -> bool:
    """Whether `Kernel` takes it."""
    is_compiled = (_library_of(value), type(value).__name__) in _COMPILED
    return is_compiled or isinstance(value, str | os.PathLike)


def _library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


class Kernel:
    """Calling it launches the kernel on the arguments, then `out`, then the size of `out`.

    Args:
        source: CUDA or OpenCL text, its file, a `cupy.RawKernel` or a `pyopencl.Kernel`.
        name: Which kernel, if the text has several.
        threads: The size of a block or work-group, in up to three dimensions.
        items: How many threads to launch at least, or a function that gets the arguments, `out`
            and the defines, and says so. By default one for each element of `out`.
        defines: Macros for the compiler.

    `threads` and defines may also be given to the call, as keyword arguments.
    """

    def __init__(
        self,
        source: Any,
        name: str | None = None,
        *,
        threads: Sizes = 256,
        items: Sizes | Callable[..., Sizes] | None = None,
        defines: dict[str, Any] | None = None,
    ) -> None:
        if not is_kernel(source):
            raise TypeError(f"source must be a kernel's text, file or object, not {source!r}")
        self._threads, self._items, self._defines = threads, items, dict(defines or {})
        self._foreign, self._compiled = None, dict[Any, base.Kernel]()
        path = Path("kernel")
        if isinstance(source, os.PathLike) or (isinstance(source, str) and "(" not in source):
            path = Path(source)
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        elif isinstance(source, str):
            text = source
        elif _library_of(source) == "cupy":
            self._foreign, text, name = source, source.code, source.name
        else:
            self._foreign, text, name = source, "", source.function_name
        found = declarations(text) if text or not self._foreign else {str(name): _probed(source)}
        name = next(iter(found)) if name is None and len(found) == 1 else name
        if name is None or name not in found:
            listed = f"it has {', '.join(found)}" if found else "none is __global__ or __kernel"
            raise ValueError(
                f"{path.name}: "
                + (f"no kernel is named {name!r}" if name else "name one kernel")
                + f"; {listed}"
            )
        self._declared = found[name]
        self._source = from_text(path, text if self._foreign else with_c_linkage(text))

    @property
    def identity(self) -> list[Any]:
        """What a search's cache must tell apart."""
        return [
            self._source.text,
            self._declared.name,
            self._threads,
            self._items,
            repr(self._defines),
        ]

    def __repr__(self) -> str:
        listed = ", ".join(parameter.text for parameter in self._declared.parameters)
        return f"<kernel {self._declared.name}({listed})>"

    def __call__(self, *args: Any, out: Any = None, threads: Sizes = 0, **defines: Any) -> Any:
        outs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
        given = [*args, *outs]
        arrays = [value for value in given if is_array(value)]
        if not arrays or any(kind_of(array) == "NumPy" for array in arrays):
            raise TypeError("a kernel takes device arrays; make them with kl.device().asarray")
        defines = self._defines | defines
        count = math.prod((outs or arrays)[0].shape)
        items = self._items(*given, **defines) if callable(self._items) else self._items
        parameters = self._declared.parameters
        if len(parameters) == len(given) + 1 and parameters[-1].is_array is False:
            given.append(np.int32(count) if parameters[-1].dtype is None else count)
        if len(parameters) != len(given):
            gets = f"{self!r} gets {len(args)} arguments and {len(outs)} results"
            hint = "" if outs else ". kl.compare passes out= only if it has a reference"
            raise TypeError(f"{gets}, and may take a count{hint}")
        with Site(arrays, lambda place: f"array {place}") as site:
            kernel = self.on(site.device, **defines)
            values = [_argument(site.device, *pair) for pair in zip(parameters, given, strict=True)]
            sizes, local = (
                _shape(count if items is None else items),
                _shape(threads or self._threads),
            )
            if all(sizes):
                kernel.over(
                    sizes + (1,) * (3 - len(sizes)), local + (1,) * (3 - len(local)), *values
                )
        return out

    def on(self, device: base.Device, **defines: Any) -> base.Kernel:
        key = (device, *defines.items())
        if key not in self._compiled:
            name, language, _ = self._declared
            if language not in (None, device.language):
                raise Unavailable(
                    f"{name} is written in {language}, and {device.id} is no such device"
                )
            if self._foreign is not None and defines:
                raise TypeError(f"{name} is compiled already, so it takes no {', '.join(defines)}")
            for macro, value in defines.items():
                if not macro.isidentifier() or not str(value).isprintable():
                    raise ValueError(
                        f"the define {macro!r} = {value!r} must be a name and one line"
                    )
            self._compiled[key] = (
                device.compile(self._source.with_defines(defines), name)
                if self._foreign is None
                else device.adopt(self._foreign)
            )
        return self._compiled[key]


def _probed(kernel: Any) -> Declaration:
    """A PyOpenCL kernel may have outlived its text. Only its last parameter's size can be tried."""
    parameters = [Parameter(f"argument {place}", None, None) for place in range(kernel.num_args)]
    with contextlib.suppress(Exception):
        kernel.set_arg(kernel.num_args - 1, np.int32(0))
        parameters[-1] = parameters[-1]._replace(is_array=False)
    return Declaration(kernel.function_name, "OpenCL", parameters)


def _shape(sizes: Any) -> Shape:
    shape = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not (0 < len(shape) <= 3 and all(isinstance(n, Integral) and int(n) >= 0 for n in shape)):
        raise ValueError(f"threads and items must be up to three whole numbers, not {sizes!r}")
    return tuple(map(int, shape))


def _argument(device: base.Device, parameter: Parameter, value: Any) -> Any:
    """Nothing else would notice a scalar of the wrong size, or an array of the wrong type."""
    text, wants_array, dtype = parameter
    if wants_array not in (None, is_array(value)) and (is_array(value) or np.isscalar(value)):
        raise TypeError(
            f"the parameter `{text}` was given {'an array' if is_array(value) else value!r}"
        )
    if is_array(value):
        view = view_of(device, value)
        if (
            dtype is not None
            and dtype.kind == "f"
            and view.dtype.kind != "c"
            and view.dtype != dtype
        ):
            raise TypeError(f"the parameter `{text}` was given an array of {view.dtype}")
        return device.plain_pointer(view)
    number: Any = value  # isscalar narrows it to more than can come.
    if dtype is None or not np.isscalar(value):
        if type(value) in (bool, int, float):
            raise TypeError(f"the type of `{text}` is not known; pass a NumPy scalar")
        return value
    if dtype.kind in "iu" and number != int(number):
        raise TypeError(f"the parameter `{text}` was given {value!r}")
    return dtype.type(int(number) if dtype.kind in "iu" else number)
