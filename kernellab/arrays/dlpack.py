"""Arrays of other libraries, such as JAX and Numba, seen as CuPy's or NumPy's with no copy."""

import sys
from typing import Any

import numpy as np

_ON_THE_HOST = 1  # DLPack's kDLCPU.


def is_foreign(kind: type) -> bool:
    has_protocol = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
    return has_protocol and not issubclass(kind, np.ndarray)


def is_immutable(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def borrowed(array: Any) -> Any:
    has_dlpack = hasattr(array, "__dlpack_device__")
    if has_dlpack and array.__dlpack_device__()[0] == _ON_THE_HOST:
        # NumPy's DLPack lacks bfloat16.
        return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)
    import cupy

    return cupy.from_dlpack(array) if has_dlpack else cupy.asarray(array)


def given_back(result: Any, like: Any) -> Any:
    """As the kind of array that `like` is, if its library has a way to take one."""
    if hasattr(like, "__array_namespace__"):
        namespace = like.__array_namespace__()
        if isinstance(result, np.ndarray):
            return namespace.asarray(result, device=like.device)
        # The array API has no strides, and JAX takes only its own order.
        return namespace.from_dlpack(sys.modules["cupy"].asarray(result, order="C"))
    if hasattr(like, "__cuda_ndarray__"):
        return sys.modules["numba.cuda"].as_cuda_array(result)
    return result
