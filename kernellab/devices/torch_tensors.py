"""PyTorch CUDA tensors as operands: no copy, PyTorch's allocator, the caller's stream."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from kernellab.devices.view import Shape, View, dense_strides


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    import ml_dtypes

    name = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise TypeError(f"{dtype} has no NumPy counterpart") from None


def check(name: str, tensor: Any) -> None:
    if not tensor.is_cuda:
        raise TypeError(
            f"{name} is a PyTorch tensor on {tensor.device}; pass {name}.numpy() or a CUDA tensor"
        )
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, which would be lost; pass {name}.detach()")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{name} is a lazy view; call resolve_conj() or resolve_neg() on it")


def view(tensor: Any) -> View:
    dtype = numpy_dtype(tensor.dtype)
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return View(tensor, tensor.data_ptr(), tuple(tensor.shape), strides, dtype)


def empty(index: int, shape: Shape, dtype: np.dtype[Any], order: Shape | None) -> View:
    strides = dense_strides(shape, 1, order)
    return view(torch.empty_strided(shape, strides, dtype=getattr(torch, dtype.name), device=index))


def to_numpy(tensor: Any) -> np.ndarray[Any, Any]:
    host = tensor.detach().cpu().resolve_conj().resolve_neg()
    dtype = numpy_dtype(host.dtype)
    if dtype.isbuiltin != 1:  # PyTorch will not hand bfloat16 or float8 to NumPy.
        host = host.view({1: torch.uint8, 2: torch.int16}[dtype.itemsize])
    return np.asarray(host.numpy()).view(dtype)


@contextlib.contextmanager
def callers_stream(index: int) -> Iterator[None]:
    import cupy

    handle = torch.cuda.current_stream(index).cuda_stream
    with cupy.cuda.Device(index), _cupy_stream(index, handle):
        yield


@functools.cache
def _cupy_stream(index: int, handle: int) -> Any:
    import cupy

    if not handle:
        return cupy.cuda.Stream.null
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
