"""Check a variant before it is timed."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernellab.arrays.kinds import device_of, is_array, library_of, to_numpy, view_of
from kernellab.devices.base import Device, Kernel
from kernellab.devices.view import View, byte_view
from kernellab.measure.answer import Answer, WrongResult
from kernellab.measure.closeness import Closeness, epsilon_of, has_nan
from kernellab.measure.inputs import Inputs, arrays_in, map_arrays, same_bits
from kernellab.measure.late_writes import (
    LateWrites,
    wait_for_other_queues,
    waiting_for_other_queues,
)
from kernellab.measure.timer import Work
from kernellab.measure.variant import Case, MissingVariant, Variant, takes_out

_GUARD_BYTES = 1 << 14
_NAN_POISON, _OTHER_POISON = 0xFF, 0x5A


class Checked(NamedTuple):
    work: Work
    is_on_host: bool
    first_call_us: float
    closeness: Closeness | None
    launches: list[tuple[Kernel, int]]
    outputs: list[View]
    """What `work` writes on the device, if it takes `out`."""
    returns_elsewhere: bool
    """Whether its results belong to another queue or GPU, which `work` then waits for."""


@dataclass
class _Outputs:
    """Arrays to pass as `out=`, each between two guard bands."""

    arrays: list[Any] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    """Each array with its guard bands: a View, or NumPy bytes."""

    @property
    def bytes_on_device(self) -> list[View]:
        return [
            byte_view(block.memory, block.offset + _GUARD_BYTES, block.nbytes - 2 * _GUARD_BYTES)
            for block in self.blocks
            if isinstance(block, View)
        ]


class Checker:
    def __init__(self, device: Device, case: Case) -> None:
        self._device = device
        self._tolerance = case.tolerance
        self._args = case.args
        self._inputs = {False: Inputs(device, case.args)}
        """By whether they are for variants on the host."""
        self._has_reference = case.reference is not None
        self._is_single, self._out_dtype = False, case.out_dtype
        self._answer = Answer(device, {}, case.tolerance, None)
        if case.reference is not None:
            self._run_reference(case.reference)
        self._expected, self._dtypes = self._answer.expected, self._answer.dtypes
        self._allocated: dict[bool, _Outputs] = {}

    def _run_reference(self, reference: Callable[..., Any] | Variant) -> None:
        variant = reference if isinstance(reference, Variant) else Variant(reference, host=True)
        inputs = self._inputs_of(variant)
        args = map_arrays(variant.convert, inputs.args) if variant.convert else inputs.args
        answer = variant.call(*args)
        self._device.synchronize()
        self._is_single = not isinstance(answer, list | tuple)
        parts = [answer] if self._is_single else answer
        names = ["the result"] if self._is_single else [f"result {n}" for n in range(len(parts))]
        named = dict(zip(names, parts, strict=True))
        self._answer = Answer(self._device, named, self._tolerance, self._out_dtype)
        inputs.undo_changes()

    def _inputs_of(self, variant: Variant) -> Inputs:
        device, args = self._device, self._args
        if variant.host not in self._inputs:
            if device.info.is_cpu:  # Both sets would lie in the one memory.
                self._inputs.clear()
                device.release_spare_memory(0)
            given = (map_arrays(to_numpy, args), args) if variant.host else (args, ())
            self._inputs[variant.host] = Inputs(device, *given)
        return self._inputs[variant.host]

    def check(self, variant: Variant) -> Checked:
        """Call the variant, and raise WrongResult unless everything it did is right."""
        if isinstance(variant, MissingVariant):
            variant.call()
        inputs = self._inputs_of(variant)
        on_host = variant.host or inputs.are_all_on_host
        gets_out = self._has_reference and takes_out(variant.call, len(inputs.args))
        outputs = self._outputs(on_host) if gets_out else _Outputs()
        work = self._bind(variant, inputs, outputs)
        written = outputs.bytes_on_device
        late_writes = LateWrites(self._device, written, self._poisons[0])
        closeness = None
        try:
            late_writes.before_first_call()
            self._device.synchronize()
            start = time.perf_counter()
            returned = work()
            self._device.synchronize()
            end = time.perf_counter()
            if returns_elsewhere := not gets_out and wait_for_other_queues(self._device, returned):
                end, work = time.perf_counter(), waiting_for_other_queues(self._device, work)
            late_writes.after_first_call()
            self._require_unchanged(inputs)
            # Not the first call, so a variant that works only once is caught too.
            for poison in self._poisons:
                self._poison(outputs, poison)
                earlier = self._to_poison(None if gets_out else returned, inputs)
                returned = results = None  # Their memory is free for the next call.
                with self._poisoned_results(earlier, poison):
                    with (
                        self._device.poisoned_allocations(poison, _GUARD_BYTES) as guards,
                        self._device.logged_launches() as launches,
                    ):
                        returned = work()
                    self._device.synchronize()
                    late_writes.after_checked_call()
                    self._require_unchanged(inputs)
                    self._require_guards(outputs, guards, poison)
                    results = outputs.arrays if gets_out else self._as_list(returned)
                    if self._has_reference:
                        closeness = self._answer.require(results, poison)
                    if late_writes.were_seen():
                        raise WrongResult("it returned before its work on another queue was done")
        except Exception:
            with contextlib.suppress(Exception):  # A broken device must not hide the cause.
                inputs.undo_changes()
            raise
        # Device time would miss the work behind any result on the host, a plain number included.
        results = results or [array for _, array in arrays_in(returned, "")] or [returned]
        known = [r for r in results if self._has_reference or is_array(r) or np.isscalar(r)]
        on_host = on_host or None in map(device_of, known)
        first_us = (end - start) * 1e6
        return Checked(work, on_host, first_us, closeness, launches, written, returns_elsewhere)

    def _bind(self, variant: Variant, inputs: Inputs, outputs: _Outputs) -> Work:
        args, arrays = inputs.args, outputs.arrays
        convert = variant.convert
        if convert:
            args = map_arrays(convert, args)
        elif not variant.host:
            libraries = (library_of(array) for _, array in arrays_in(args, ""))
            convert = next((each.adopt for each in libraries if each.adopt), None)
        if not arrays:
            return functools.partial(variant.call, *args)
        out = map_arrays(convert, tuple(arrays)) if convert else tuple(arrays)
        return functools.partial(variant.call, *args, out=out[0] if self._is_single else out)

    def _as_list(self, returned: Any) -> list[Any]:
        if not self._has_reference:
            return []
        if returned is None:
            raise WrongResult("it returned nothing, and takes no out= to write to")
        if self._is_single:
            return [returned]
        if not isinstance(returned, list | tuple) or len(returned) != len(self._expected):
            raise WrongResult(f"it should return {len(self._expected)} arrays")
        return list(returned)

    # Poison and guard bands

    @functools.cached_property
    def _poisons(self) -> list[int]:
        """0xFF is a NaN in most floats. If it could pass for an answer, a second byte follows."""
        for expected, dtype in zip(self._expected, self._dtypes, strict=True):
            is_nan = epsilon_of(dtype) and has_nan(_poison_value(dtype, _NAN_POISON))
            if not is_nan or expected.may_hold_nan:
                return [_NAN_POISON, _OTHER_POISON]
        return [_NAN_POISON]

    def _outputs(self, on_host: bool) -> _Outputs:
        if on_host not in self._allocated:
            self._allocated[on_host] = self._allocate_outputs(on_host)
        return self._allocated[on_host]

    def _allocate_outputs(self, on_host: bool) -> _Outputs:
        outputs = _Outputs()
        for expected, dtype in zip(self._expected, self._dtypes, strict=True):
            strides = expected.strides(dtype)
            size = math.prod(expected.shape) * dtype.itemsize + 2 * _GUARD_BYTES
            block: Any
            if on_host:
                block = np.empty(size, np.uint8)
                array = np.ndarray(expected.shape, dtype, block, _GUARD_BYTES, strides)
            else:
                block = self._device.empty((size,), np.uint8)
                view = View(
                    block.memory, block.offset + _GUARD_BYTES, expected.shape, strides, dtype
                )
                array = self._device.array(self._device.window(view) if view.nbytes else view)
            outputs.blocks.append(block)
            outputs.arrays.append(array)
        return outputs

    def _poison(self, outputs: _Outputs, poison: int) -> None:
        for block in outputs.blocks:
            if isinstance(block, View):
                self._device.fill(block, poison)
            else:
                block.fill(poison)

    def _to_poison(self, returned: Any, inputs: Inputs) -> list[Any]:
        """A variant may return a buffer that it keeps, in which another left the right answer."""
        arrays = arrays_in(returned if self._has_reference else None, "")
        return [array for _, array in arrays if self._may_poison(array, inputs)]

    @contextlib.contextmanager
    def _poisoned_results(self, arrays: list[Any], poison: int) -> Iterator[None]:
        saved = Inputs(self._device, tuple(arrays))
        try:
            for array in arrays:
                if isinstance(array, np.ndarray):
                    np.copyto(array, _poison_value(array.dtype, poison))
                else:
                    self._device.fill(view_of(self._device, array).span(), poison)
            yield
        finally:
            saved.undo_changes()  # The buffer is the user's.

    def _may_poison(self, array: Any, inputs: Inputs) -> bool:
        if isinstance(array, np.ndarray):
            can_fill = array.flags.writeable and array.nbytes > 0 and not array.dtype.hasobject
            return can_fill and not inputs.overlap(array)
        if device_of(array) is not self._device:
            return False
        view = view_of(self._device, array)
        return 0 < view.nbytes == view.span().nbytes and not inputs.overlap(view)

    def _require_guards(self, outputs: _Outputs, allocated: list[View], poison: int) -> None:
        intact = np.full(_GUARD_BYTES, poison, np.uint8)
        bands: list[tuple[str, Any]] = [("past the end of an array it made", g) for g in allocated]
        for block in outputs.blocks:
            if isinstance(block, View):
                starts = (block.offset, block.offset + block.nbytes - _GUARD_BYTES)
                before, after = (byte_view(block.memory, start, _GUARD_BYTES) for start in starts)
            else:
                before, after = block[:_GUARD_BYTES], block[-_GUARD_BYTES:]
            bands += [("before the start of out", before), ("past the end of out", after)]
        for where, band in bands:
            if not same_bits(self._device.get(band) if isinstance(band, View) else band, intact):
                raise WrongResult(f"it wrote {where}")

    # Inputs and results

    def _require_unchanged(self, inputs: Inputs) -> None:
        if changed := inputs.undo_changes():
            raise WrongResult(f"it changed its input {', '.join(changed[:3])}")


def _poison_value(dtype: np.dtype[Any], poison: int) -> NDArray[Any]:
    return np.full(dtype.itemsize, poison, np.uint8).view(dtype).reshape(())
