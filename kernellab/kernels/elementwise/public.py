"""`kl.fuse`."""

import dataclasses
import functools
import inspect
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from kernellab.arrays.tape import Recorded, Tape
from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.kernels.dispatch.operator import Operator
from kernellab.kernels.dispatch.work import Work
from kernellab.kernels.elementwise import lengths, placement
from kernellab.kernels.elementwise.gradients import gradient_graph, is_floating, products_of
from kernellab.kernels.elementwise.graph import ARRAY, Graph
from kernellab.kernels.elementwise.grouping import Policy
from kernellab.kernels.elementwise.operations import OPERAND_TYPES, TYPES
from kernellab.kernels.elementwise.plan import Style
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.elementwise.trace import Signature, is_traced, trace, under_way

if TYPE_CHECKING:
    from kernellab.kernels.elementwise.explain import Explanation

Options = tuple[Any, ...]
"""A call's keywords, and then the steps that lead from the function's graph to the one to run."""
_GRADIENTS = "gradients"
"""The step has: how many arguments the graph takes, the positions of those wanted (by default all
floating arrays), whether each result has a cotangent, and the products that were saved. Cotangents
and products follow the arguments."""
_SAVING = "saving"
"""The step has the products that become results too."""
_MOST_REMEMBERED = 256
_NOT_GIVEN = object()
_SCALARS = frozenset[type]({bool, int, float, *(np.dtype(code).type for code in "lLqQ")})
_SCALARS |= {dtype.type for dtype in TYPES}


@overload
def fuse(function: Callable[..., Any], *, exact: bool = True) -> "Fused": ...
@overload
def fuse(*, exact: bool = True) -> Callable[[Callable[..., Any]], "Fused"]: ...
def fuse(function: Any = _NOT_GIVEN, *, exact: bool = True) -> Any:
    """Turn a function of NumPy's elementwise operations and reductions into a few kernels.

    It is traced once for each set of shapes and types. The result takes `out=`, has `explain`
    and `vjp`, and keeps the function as `__wrapped__`. By default elementwise work has NumPy's bits
    and types. With `exact=False`, 16-bit values are computed in float32 and rounded when stored,
    a Python number never widens a result, and the hardware's approximate functions are allowed.
    """
    if function is _NOT_GIVEN:
        return functools.partial(fuse, exact=exact)
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function, exact=bool(exact))


class Fused:
    """Public: calling it, `explain`, `vjp` and `__wrapped__`."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        policy: Policy | None = None,
        style: Style | None = None,
        exact: bool = True,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._policy, self._style, self._is_exact = policy or Policy(), style, exact
        self._parameters, self.__signature__ = _parameters_and_signature(function)
        if self._parameters[:1] == ["self"]:
            raise TypeError(
                "fuse cannot decorate a method; fuse the bound one, kl.fuse(self.method)"
            )
        self.vjp = Vjp(self)
        self._graph = functools.lru_cache(_MOST_REMEMBERED)(self._new_graph)
        self._program = functools.lru_cache(_MOST_REMEMBERED)(self._new_program)
        self._kept = functools.lru_cache(_MOST_REMEMBERED)(self._products_to_keep)
        name = f"fused {uuid.uuid4().hex}"
        self._operator = Operator(name, self._plan, self._name_of, _SCALARS, self._gradient)

    def __repr__(self) -> str:
        return f"<fused {getattr(self, '__name__', 'function')}>"

    def __call__(self, *args: Any, out: Any = None, **named: Any) -> Any:
        values = (*args, *named.values()) if named else args
        if under_way and any(map(is_traced, values)):
            if out is not None:
                raise TypeError("a fused function cannot pass out= to another one")
            return self.__wrapped__(*args, **named)
        if out is None:
            return self._operator.call(values, (), (*named,) if named else ())
        if not (outs := out if isinstance(out, (tuple, list)) else (out,)):
            raise ValueError("out has 0 arrays, but the function returns some")
        return self._operator.call(values, outs, (*named,))

    def explain(self, *args: Any, **named: Any) -> "Explanation":
        """The groups, their source and the bytes that they move. Nothing is compiled or run."""
        return self._explain((*args, *named.values()), (*named,))

    def _explain(self, values: Sequence[Any], options: Options) -> "Explanation":
        from kernellab.kernels.elementwise.explain import explain

        arrays = self._operator.arrays_of(values, (), options)
        _, device = arrays.home()
        views = arrays.views(device)
        operands = [views.get(at, value) for at, value in enumerate(values)]
        programs = functools.partial(
            self._program, device, device.info, _signature_of(operands), options
        )
        if (program := programs(self._policy.epilogues)).has_a_choice:
            program = placement.best_known(program, programs, operands)
        return explain(program, operands, self._names(len(values), options))

    def _plan(self, device: Device, operands: Sequence[Any], *options: Any) -> Work:
        signature = _signature_of(operands)
        programs = functools.partial(self._program, device, device.info, signature, options)
        if (usual := programs(self._policy.epilogues)).has_a_choice:
            work = placement.tuned_work(usual, programs, operands)
        else:
            work = usual.work(operands)
        if _last_step(options) != _GRADIENTS:
            follow = functools.partial(lengths.result_shapes, lambda s: self._graph(s, options))
            return work._replace(shapes=functools.partial(follow, signature))
        _, count, wanted, *_ = options[-1]
        wanted = wanted or _floating(signature[:count])
        return work._replace(shapes=lambda shapes: [shapes[at] for at in wanted])

    def _gradient(self, tape: Tape, values: Sequence[Any], *options: Any) -> Recorded:
        """It keeps the arguments and recomputes the rest, but for products."""
        graph, saved, places = self._kept(tape.signature, options, tape.needed)
        count, results = len(values), len(graph.outputs)

        def backward(cotangents: Sequence[Any], *kept: Any) -> Any:
            products = [each for each in kept[count:] if each is not None]
            given = tuple([g is not None for g in cotangents])
            step = _GRADIENTS, count, tape.needed, given, saved if products else ()
            operands = (*kept[:count], *[g for g in cotangents if g is not None], *products)
            return tape.call(self._operator, operands, (*options, step))

        if not saved:
            return Recorded(tape.call(self._operator, values, options), backward, values)
        made = tape.call(self._operator, values, (*options, (_SAVING, saved)))
        returned = made[0] if graph.is_single else made[:results]
        return Recorded(returned, backward, values, [made[place] for place in places])

    def _products_to_keep(
        self, signature: Any, options: Options, needed: tuple[int, ...]
    ) -> tuple[Graph, tuple[int, ...], list[int]]:
        """The graph, the products that its gradients read, and their places once they are saved."""
        graph = self._graph(signature, options)
        products = products_of(graph)
        given = tuple(is_floating(graph.nodes[number].dtype) for number in graph.outputs)
        more = [graph.nodes[n] for n in (*itertools.compress(graph.outputs, given), *products)]
        step = _GRADIENTS, len(signature), needed, given, tuple(range(len(products)))
        backward = self._graph((*signature, *((n.shape, n.dtype) for n in more)), (*options, step))
        read = {node.value for node in backward.nodes if node.operation == ARRAY}
        first = len(signature) + sum(given)
        saved = tuple(each for each in range(len(products)) if first + each in read)
        outputs = self._graph(signature, (*options, (_SAVING, saved))).outputs
        return graph, saved, [outputs.index(products[each]) for each in saved]

    def _name_of(self, at: int, count: int, *options: Any) -> str:
        return self._names(count, options)[at]

    def _new_program(
        self, device: Device, _info: Any, signature: Any, options: Options, epilogues: Any
    ) -> Program:
        policy = self._policy._replace(epilogues=epilogues)
        return Program(device, self._graph(signature, options), policy, self._style)

    def _new_graph(self, signature: Any, options: Options) -> Graph:
        for name, entry in zip(self._names(len(signature), options), signature, strict=True):
            if isinstance(entry, tuple) and entry[1] not in TYPES | OPERAND_TYPES:
                raise TypeError(f"{name} has type {entry[1]}, which a fused function cannot take")
        if _last_step(options) == _GRADIENTS:
            _, count, wanted, given, saved = options[-1]
            graph = self._graph(signature[:count], options[:-1])
            places = itertools.count(count)
            cotangents = [next(places) if is_given else None for is_given in given]
            _check_cotangents(graph, [None if at is None else signature[at] for at in cotangents])
            products = {products_of(graph)[each]: next(places) for each in saved}
            wanted = wanted or _floating(signature[:count])
            return gradient_graph(graph, signature, wanted, cotangents, products)
        if _last_step(options) == _SAVING:
            graph = self._graph(signature, options[:-1])
            outputs = (*graph.outputs, *(products_of(graph)[each] for each in options[-1][1]))
            return dataclasses.replace(graph, outputs=(*dict.fromkeys(outputs),), is_single=False)
        count = len(signature) - len(options)

        def by_position(*args: Any) -> Any:
            return self.__wrapped__(*args[:count], **dict(zip(options, args[count:], strict=True)))

        return trace(by_position, signature, self._is_exact)

    def _names(self, count: int, options: Options) -> list[str]:
        if _last_step(options) == _GRADIENTS:
            own, given = options[-1][1], options[-1][3]
            more = [f"cotangent[{at}]" for at, is_given in enumerate(given) if is_given]
            more = (more if len(given) > 1 else ["cotangent"]) + ["a saved product"] * count
            return (self._names(own, options[:-1]) + more)[:count]
        if _last_step(options):
            return self._names(count, options[:-1])
        count -= len(options)
        unnamed = (f"argument {place}" for place in range(len(self._parameters), count))
        return [*self._parameters[:count], *unnamed, *options]


class Vjp:
    """A fused function's `vjp`. Public: calling it, and `explain`."""

    def __init__(self, fused: Fused) -> None:
        self._fused = fused

    def __call__(self, /, *args: Any, cotangent: Any, **named: Any) -> tuple[Any, ...]:
        """The gradient of sum(result * cotangent) for each floating array argument, in order.

        For several results, `cotangent` is a tuple, with None for one that has no gradient.
        """
        values, options = _with_cotangents(args, named, cotangent)
        gradients: tuple[Any, ...] = self._fused._operator.call(values, (), options)
        return gradients

    def explain(self, /, *args: Any, cotangent: Any, **named: Any) -> "Explanation":
        """The kernels that compute the gradients."""
        return self._fused._explain(*_with_cotangents(args, named, cotangent))


def _with_cotangents(args: Any, named: dict[str, Any], cotangent: Any) -> tuple[Any, Options]:
    each = cotangent if isinstance(cotangent, (tuple, list)) else (cotangent,)
    step = (_GRADIENTS, len(args) + len(named), (), tuple([g is not None for g in each]), ())
    return (*args, *named.values(), *[g for g in each if g is not None]), (*named, step)


def _check_cotangents(graph: Graph, entries: Sequence[Any]) -> None:
    if len(entries) != len(graph.outputs):
        raise ValueError(
            f"cotangent has {len(entries)} entries, but the function returns {len(graph.outputs)}"
        )
    for place, (entry, output) in enumerate(zip(entries, graph.outputs, strict=True)):
        shape, wanted = entry[0] if isinstance(entry, tuple) else (), graph.nodes[output].shape
        if entry is not None and shape != wanted:
            name = "cotangent" if graph.is_single else f"cotangent[{place}]"
            raise ValueError(f"{name} has shape {shape}, but its result has shape {wanted}")


def _floating(signature: Signature) -> list[int]:
    found = [at for at, e in enumerate(signature) if isinstance(e, tuple) and is_floating(e[1])]
    if not found:
        raise TypeError("no argument is a floating-point array, so none has a gradient")
    return found


def _signature_of(operands: Sequence[Any]) -> Any:
    return tuple((v.shape, v.dtype) if type(v) is View else type(v) for v in operands)


def _last_step(options: Options) -> str | None:
    return options[-1][0] if options and isinstance(options[-1], tuple) else None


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
