"""Where an operator writes a result, and how the caller gets it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernellab.devices.operands import Site
from kernellab.devices.view import Shape, View
from kernellab.kernels.concat.run import copy


class Output:
    """`view` is a new array, the caller's `out`, or a temporary that `finish` copies to `out`."""

    def __init__(
        self,
        site: Site,
        out: Any,
        shape: Shape,
        dtype: np.dtype[Any],
        order: Shape | None,
        may_write: Callable[[View], bool],
    ) -> None:
        self._site, self._out = site, out
        if out is None:
            self.view = site.empty(shape, dtype, order)
            return
        self._given = given = site.out_view(out, shape, dtype)
        if given is not None and given.is_aligned and may_write(given):
            self.view = given
        else:
            self.view = site.device.empty(shape, dtype, order)

    def finish(self) -> Any:
        if self._out is None:
            return self._site.result(self.view)
        if self._given is None:
            np.copyto(self._out, self._site.device.get(self.view))
        elif self._given is not self.view and self.view.nbytes:
            copy(self._site.device, self.view, self._given)
        return self._out
