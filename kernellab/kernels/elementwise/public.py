"""`kl.fuse`, and the functions that NumPy lacks: `kl.relu`, `kl.sigmoid` and `kl.fma`."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.direct import fingerprints
from kernellab.devices.operands import Site, check_out, kind_of
from kernellab.devices.view import View
from kernellab.kernels.elementwise import reference
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.operations import TYPES
from kernellab.kernels.elementwise.plan import Style
from kernellab.kernels.elementwise.repeat import Repeat, repeater
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.elementwise.trace import apply_special, is_traced, trace

if TYPE_CHECKING:
    from kernellab.kernels.elementwise.explain import Explanation

_MOST_REMEMBERED = 256
_SCALARS = frozenset({bool, int, float, *(np.dtype(code).type for code in "lLqQ")})
_SCALARS |= {dtype.type for dtype in TYPES}


def fuse(function: Callable[..., Any]) -> "Fused":
    """Turn a function of NumPy's elementwise operations into as few kernels as will do.

    It is traced once for each set of shapes and types. The result takes `out=`, has `explain`,
    and keeps the function as `__wrapped__`.
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function)


class Fused:
    """Public: calling it, `explain` and `__wrapped__`."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        policy: Policy | None = None,
        style: Style | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._policy, self._style = policy or Policy(), style
        self._parameters, self.__signature__ = _parameters_and_signature(function)
        if self._parameters[:1] == ["self"]:
            raise TypeError(
                "fuse cannot decorate a method; fuse the bound one, kl.fuse(self.method)"
            )
        self._program = functools.lru_cache(_MOST_REMEMBERED)(self._new_program)
        self._repeats: dict[Any, Repeat | None] = {}

    def __repr__(self) -> str:
        return f"<fused {getattr(self, '__name__', 'function')}>"

    def __call__(self, *args: Any, out: Any = None, **named: Any) -> Any:
        values = (*args, *named.values()) if named else args
        outs = () if out is None else out if isinstance(out, tuple | list) else (out,)
        key = fingerprints(everything := (*values, *outs)), len(outs), out is None, *named
        repeat = self._repeats.get(key)
        if repeat and (returned := repeat(everything)) is not None:
            return returned
        if any(map(is_traced, values)):
            if out is not None:
                raise TypeError("a fused function cannot pass out= to another one")
            return self.__wrapped__(*args, **named)

        with self._site(values, named, outs) as site:
            program, operands = self._prepared(site, values, named)
            count = len(program.graph.outputs)
            if out is not None and len(outs) != count:
                raise ValueError(f"out has {len(outs)} arrays, but the function returns {count}")
            results = program.run(site, operands, outs or [None] * count)
        if site.device.info.flat_addresses and key not in self._repeats:
            if len(self._repeats) >= _MOST_REMEMBERED:
                self._repeats.clear()
            self._repeats[key] = repeater(program, operands, everything, results)
        return results[0] if program.graph.is_single else tuple(results)

    def explain(self, *args: Any, **named: Any) -> "Explanation":
        """The groups, their source and the bytes that they move. Nothing is compiled or run."""
        from kernellab.kernels.elementwise.explain import explain

        values = (*args, *named.values())
        with self._site(values, named, ()) as site:
            return explain(*self._prepared(site, values, named), self._names(len(args), named))

    def _site(self, values: Sequence[Any], keywords: Collection[str], outs: Sequence[Any]) -> Site:
        places = [place for place, value in enumerate(values) if type(value) not in _SCALARS]

        def name_of(at: int) -> str:
            names = self._names(len(values) - len(keywords), keywords)
            return names[places[at]] if at < len(places) else "out"

        for at, place in enumerate(places):
            if isinstance(values[place], np.matrix):
                raise TypeError(f"{name_of(at)} is a numpy.matrix, whose * is not elementwise")
        return Site([*[values[place] for place in places], *outs], name_of)

    def _prepared(
        self, site: Site, values: Sequence[Any], keywords: Collection[str]
    ) -> tuple[Program, list[Any]]:
        """The program, and the arguments as views and scalars."""
        views = iter(site.views(sum([type(value) not in _SCALARS for value in values])))
        operands = [value if type(value) in _SCALARS else next(views) for value in values]
        signature: Any = tuple(
            [(v.shape, v.dtype) if type(v) is View else type(v) for v in operands]
        )
        return self._program(site.device, signature, tuple(keywords)), operands

    def _new_program(self, device: Device, signature: Any, keywords: tuple[str, ...]) -> Program:
        count = len(signature) - len(keywords)
        for name, entry in zip(self._names(count, keywords), signature, strict=True):
            if isinstance(entry, tuple) and entry[1] not in TYPES:
                raise TypeError(f"{name} has type {entry[1]}, which a fused function cannot take")

        def by_position(*args: Any) -> Any:
            return self.__wrapped__(*args[:count], **dict(zip(keywords, args[count:], strict=True)))

        return Program(device, trace(by_position, signature), self._policy, self._style)

    def _names(self, count: int, keywords: Collection[str]) -> list[str]:
        unnamed = (f"argument {place}" for place in range(len(self._parameters), count))
        return [*self._parameters[:count], *unnamed, *keywords]


def _parameters_and_signature(function: Callable[..., Any]) -> tuple[list[str], inspect.Signature]:
    """The names of its positional parameters, and its signature with `out` added."""
    kinds = inspect.Parameter
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions do not tell.
        parameters = [kinds("args", kinds.VAR_POSITIONAL)]
    positional = [p.name for p in parameters if p.kind <= kinds.POSITIONAL_OR_KEYWORD]
    if all(parameter.name != "out" for parameter in parameters):
        parameters.append(kinds("out", kinds.KEYWORD_ONLY, default=None))
    return positional, inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def relu(x: Any, *, out: Any = None) -> Any:
    """The larger of x and zero. A NaN stays a NaN."""
    return _special("relu", (x,), out)


def sigmoid(x: Any, *, out: Any = None) -> Any:
    """1 / (1 + exp(-x)), with no overflow on the way."""
    return _special("sigmoid", (x,), out)


def fma(a: Any, b: Any, c: Any, *, out: Any = None) -> Any:
    """a * b + c with no rounding between the two. 16-bit floats go through float32."""
    return _special("fma", (a, b, c), out)


_ALONE = {function.__name__: Fused(function) for function in (relu, sigmoid, fma)}


def _special(name: str, operands: Sequence[Any], out: Any) -> Any:
    if isinstance(out, tuple | list) and len(out) == 1:
        (out,) = out
    if any(map(is_traced, (*operands, out))):
        return apply_special(name, operands, out)
    if any(kind_of(each) != "NumPy" for each in (*operands, out)):
        return _ALONE[name](*operands, out=out)
    # NumPy's own work, so that a function's __wrapped__ is a reference that no kernel touches.
    result = reference.special(name, operands)
    if out is None:
        return result
    check_out(out, result.shape, result.dtype)
    np.copyto(out, result)
    return out
