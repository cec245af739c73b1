"""The short way to a kernel, for CuPy arrays and PyTorch CUDA tensors that look like earlier ones.

`Site` checks and describes its operands at every call, which takes longer than a small kernel runs.
"""

import functools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from kernellab.devices.operands import Kind, kind_of
from kernellab.devices.view import View, dense_strides

_fingerprinters: dict[type, Callable[[Any], Hashable]] = {}


class Library(NamedTuple):
    address: Callable[[Any], int]
    maker: Callable[[View], Callable[[], Any]]
    """Gives what allocates arrays like a dense view."""
    stream: Callable[[], int]


def fingerprints(values: Sequence[Any]) -> tuple[Hashable, ...]:
    """All that checks and plans depend on. Of any other value, its type."""
    known = _fingerprinters
    return tuple([(known.get(type(value)) or _learn(value))(value) for value in values])


def _learn(value: Any) -> Callable[[Any], Hashable]:
    by_kind: dict[Kind, Callable[[Any], Hashable]] = {"CuPy": _of_cupy, "PyTorch": _of_torch}
    return _fingerprinters.setdefault(type(value), by_kind.get(kind_of(value), type))


def _of_cupy(array: Any) -> Hashable:
    pointer = array.data
    return array.shape, array.strides, array.dtype, pointer.ptr % 16, pointer.device_id


def _of_torch(tensor: Any) -> Hashable:
    is_refused = tensor.is_neg() or (
        tensor.requires_grad and sys.modules["torch"].is_grad_enabled()
    )
    layout = tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr() % 16
    return layout, tensor.get_device(), is_refused


def library_of(arrays: Sequence[Any]) -> Library | None:
    """None unless they all belong to one of the two."""
    kinds = set(map(kind_of, arrays))
    if kinds == {"CuPy"}:
        import cupy

        def cupy_maker(like: View) -> Callable[[], Any]:
            is_usual = like.strides == dense_strides(like.shape, like.dtype.itemsize)
            layout = () if is_usual else (None, like.strides)  # Strides take time to check.
            return functools.partial(cupy.ndarray, like.shape, like.dtype, *layout)

        current_stream = cupy.cuda.get_current_stream
        return Library(operator.attrgetter("data.ptr"), cupy_maker, lambda: current_stream().ptr)
    if kinds == {"PyTorch"}:
        import torch

        place = arrays[0].device

        def torch_maker(like: View) -> Callable[[], Any]:
            strides = [stride // like.dtype.itemsize for stride in like.strides]
            options = {"dtype": getattr(torch, like.dtype.name), "device": place}
            return functools.partial(torch.empty_strided, like.shape, strides, **options)

        stream = functools.partial(torch.cuda.current_stream, place.index)
        return Library(torch.Tensor.data_ptr, torch_maker, lambda: stream().cuda_stream)
    return None
