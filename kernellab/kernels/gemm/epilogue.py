"""Elementwise work on a kernel's finished sums: from the fuser's text to epilogue.h's."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernellab.devices.source import Source, from_text
from kernellab.devices.view import View
from kernellab.kernels.gemm.problem import Registers
from kernellab.kernels.gemm.tensor_cores import LINE

SAME, IN_PAIRS, STRIDED = "SAME", "IN_PAIRS", "STRIDED"
_AXES = 5
_LIBRARY_REGISTERS, _STRIDED_REGISTERS = 16, 32
_FOLDER = Path(__file__).parent
_VALUE_TYPES = {"float64": "double", "int32": "int"}
_ROUNDINGS = {"float16": "round_to_half", "bfloat16": "round_to_bfloat16"}


class Operand(NamedTuple):
    name: str
    type: str
    """In C, as it is stored."""
    view: View
    """Of the result's shape. The kernel's rows and columns are its last two axes."""

    @property
    def down(self) -> bool:
        return self.view.shape[-2] > 1 and self.view.strides[-2] != 0

    @property
    def across(self) -> str:
        view, size = self.view, self.view.dtype.itemsize
        if not view.strides[-1]:
            return SAME
        lines = zip(view.shape[:-1], view.strides, strict=False)
        starts = view.offset, view.shape[-1] * size, *(step for n, step in lines if n > 1)
        is_aligned = all(start % (2 * size) == 0 for start in starts)
        return IN_PAIRS if is_aligned and view.strides[-1] == size else STRIDED


class Epilogue(NamedTuple):
    function: str
    """C text that defines `apply_epilogue(sum0, sum1, loads..., &stores..., numbers...)`."""
    loads: Sequence[Operand]
    stores: Sequence[Operand]
    """Beside the result, which the function returns."""
    numbers: dict[str, str]
    """Their names and types."""
    product_type: np.dtype[Any]
    """What the product would be stored as."""
    is_exact: bool
    """It gets the very values that would be stored."""
    may_contract: bool
    calls_library: bool
    """It has functions such as C's own exp, which are long."""
    is_forced: bool = False
    """It runs inside the kernel even where a pass of its own would be faster."""
    runs: tuple[int, int] = (1, 1)
    """RUN_DOWN and RUN_ACROSS."""

    @property
    def views(self) -> list[View]:
        return [operand.view for operand in (*self.loads, *self.stores)]

    @property
    def rounds_first(self) -> bool:
        return self.is_exact and self.product_type.name in _ROUNDINGS

    def over(self, views: Iterable[View]) -> "Epilogue":
        """With these in the place of its `views`."""
        pairs = zip((*self.loads, *self.stores), views, strict=True)
        moved = [operand._replace(view=view) for operand, view in pairs]
        return self._replace(loads=moved[: len(self.loads)], stores=moved[len(self.loads) :])

    def registers(self, result_type: np.dtype[Any], products: int) -> Registers:
        """Those of tile_epilogue.h's Loaded."""
        pairs, loaded = LINE // result_type.itemsize // 4, 0
        for each in self.loads:
            words = 2 if each.view.dtype.itemsize == 4 else 1
            loaded += (1 if each.across == SAME else pairs // 2 * words) * (2 if each.down else 1)
        addresses = _STRIDED_REGISTERS * any(each.across == STRIDED for each in self.loads)
        return Registers(products, loaded, _LIBRARY_REGISTERS * self.calls_library + addresses)

    def text(self, file: Path, result_type: np.dtype[Any]) -> str:
        """Of the kernel in this file, with this epilogue."""

        def listed(operands: Sequence[Operand]) -> str:
            return "".join(f" DO({o.name}, {o.type}, {int(o.down)}, {o.across})" for o in operands)

        own = self.product_type.name
        numbers = "".join(f" DO({name}, {kind})" for name, kind in self.numbers.items())
        lines = [
            self.function,
            "",
            f"typedef {_VALUE_TYPES.get(own, 'float')} epilogue_sum;",
            f"typedef {_VALUE_TYPES.get(result_type.name, 'float')} epilogue_value;",
            "#define WITH_EPILOGUE 1",
            f"#define CALLS_LIBRARY {int(self.calls_library)}",
            f"#define ROUNDED_TO {own.upper() if self.rounds_first else 0}",
            f"#define ROUNDED(total) {_ROUNDINGS[own] if self.rounds_first else ''}(total)",
            f"#define RUN_DOWN {self.runs[0]}",
            f"#define RUN_ACROSS {self.runs[1]}",
            f"#define EACH_LOAD(DO){listed(self.loads)}",
            f"#define EACH_STORE(DO){listed(self.stores)}",
            f"#define EACH_NUMBER(DO){numbers}",
            f'#include "{Path(os.path.relpath(file, _FOLDER)).as_posix()}"',
        ]
        return "\n".join(lines) + "\n"

    def source(self, file: Path, result_type: np.dtype[Any]) -> Source:
        text = self.text(file, result_type)
        return from_text(_FOLDER / "with_epilogue.cl", text, is_exact=not self.may_contract)


class Attached(NamedTuple):
    """An epilogue at one call."""

    epilogue: Epilogue
    numbers: Sequence[Any]
    second_b: View | None = None
    """Of a second product with the same A."""

    @property
    def arguments(self) -> list[Any]:
        """For EPILOGUE_PARAMETERS."""
        arguments: list[Any] = []
        for view in self.epilogue.views:
            *batch, row, column = (stride // view.dtype.itemsize for stride in view.strides)
            strides = (*reversed(batch), *[0] * (_AXES - len(view.shape)), row, column)
            arguments += view, *map(np.int64, strides)
        return [*arguments, *self.numbers]


class Finishing(NamedTuple):
    """A planned kernel with an epilogue."""

    kernel: str
    """In words."""
    text: str
    launch: Callable[[Sequence[Any]], None]
    """Takes the epilogue's numbers."""
