"""Results that are nested in tuples, lists and dicts, with None among them."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernellab.measure.answer import WrongResult

LEAF = object()
"""Stands in a form for an array or a number."""


def form_of(answer: Any, is_top: bool = True) -> Any:
    if isinstance(answer, Mapping):
        return {key: form_of(part, False) for key, part in answer.items()}
    if isinstance(answer, list | tuple) and (is_top or not _is_numbers(answer)):
        return tuple(form_of(part, False) for part in answer)
    return None if answer is None else LEAF


def _is_numbers(value: Any) -> bool:
    """Such a list stands for one array."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_numbers, value))
    return isinstance(value, int | float | complex)


def leaves(form: Any, result: Any, name: str = "the result") -> Iterator[tuple[str, Any]]:
    """By what a message calls them. Raises WrongResult if the result has another form."""
    if form is LEAF:
        if result is None:
            raise WrongResult(f"{name} is None")
        yield name, result
    elif form is None:
        if result is not None:
            raise WrongResult(f"{name} should be None")
    elif isinstance(form, dict):
        if not isinstance(result, Mapping) or result.keys() != form.keys():
            raise WrongResult(f"{name} should be a dict with the keys {list(form)}")
        for key, part in form.items():
            yield from leaves(part, result[key], f"{name.removeprefix('the ')}[{key!r}]")
    else:
        is_top = name == "the result"
        if not isinstance(result, list | tuple) or len(result) != len(form):
            wanted = "it should return" if is_top else f"{name} should hold"
            raise WrongResult(f"{wanted} {len(form)} arrays")
        for at, part in enumerate(form):
            yield from leaves(part, result[at], f"result {at}" if is_top else f"{name}[{at}]")


def filled(form: Any, arrays: Iterator[Any]) -> Any:
    if isinstance(form, dict):
        return {key: filled(part, arrays) for key, part in form.items()}
    if isinstance(form, tuple):
        return tuple(filled(part, arrays) for part in form)
    return next(arrays) if form is LEAF else None
