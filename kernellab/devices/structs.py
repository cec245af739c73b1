"""A CUDA struct that a kernel takes by value, by its named fields."""

from typing import Any

import numpy as np

from kernellab.devices.steps import Mapped, Packed
from kernellab.devices.view import View

POINTER, TENSOR_MAP = "u8", "V128"
_MAP_ALIGNMENT = 64


class Struct:
    """Each field's type is NumPy's code for it, or another Struct."""

    def __init__(self, name: str, /, **fields: "str | Struct") -> None:
        self._name, self._fields = name, fields
        self._spans: dict[str, tuple[int, int]] = {}
        self.size, self.alignment = 0, 1
        for field, kind in fields.items():
            if isinstance(kind, Struct):
                size, alignment = kind.size, kind.alignment
            else:
                size = np.dtype(kind).itemsize
                alignment = min(size, _MAP_ALIGNMENT)
            offset = self.size + -self.size % alignment
            self._spans[field] = offset, size
            self.size, self.alignment = offset + size, max(self.alignment, alignment)
        self.size += -self.size % self.alignment

    @property
    def checks(self) -> str:
        """C++ that compiles after the kernel only if its struct is laid out like this one."""
        name = self._name
        lines = [kind.checks for kind in self._fields.values() if isinstance(kind, Struct)]
        lines.append(f'static_assert(sizeof({name}) == {self.size}, "{name} has other fields");')
        for field, (offset, size) in self._spans.items():
            member = f"(({name}*)0)->{field}"
            is_alike = f"__INTADDR__(&{member}) == {offset} && sizeof({member}) == {size}"
            lines.append(f'static_assert({is_alike}, "{name}::{field} is packed otherwise");')
        return "\n".join(lines)

    def __call__(self, **values: Any) -> Packed:
        """None gives zeros."""
        if values.keys() != self._fields.keys():
            raise TypeError(f"{self._name} has the fields {', '.join(self._fields)}")
        parts: list[View | Mapped | bytes] = []
        end = 0
        for field, (offset, size) in self._spans.items():
            value, kind = values[field], self._fields[field]
            parts.append(bytes(offset - end))
            if isinstance(kind, Struct):
                parts += value.parts
            elif isinstance(value, View | Mapped):
                parts.append(value)
            else:
                parts.append(bytes(size) if value is None else np.array(value, kind).tobytes())
            end = offset + size
        return Packed([*parts, bytes(self.size - end)])
