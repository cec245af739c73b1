"""Results whose work may not have been done when the call returns."""

from typing import Any

import numpy as np

from kernellab.arrays.kinds import is_array


def is_lazy(result: Any) -> bool:
    """A JAX array, or anything else that may compute when it is asked for its values."""
    kind = type(result)
    if hasattr(kind, "block_until_ready"):
        return True
    is_plain = is_array(result) or np.isscalar(result) or hasattr(kind, "__cuda_array_interface__")
    return not is_plain and hasattr(kind, "__array__")


def wait_for(result: Any) -> None:
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    else:
        np.asarray(result)
