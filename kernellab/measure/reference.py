"""Run the reference, in whichever library it was written for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernellab.arrays.kinds import NUMPY, dtype_of, library_of, refusing_numpy, to_numpy
from kernellab.devices.base import Device
from kernellab.devices.view import is_extra_float
from kernellab.measure.answer import Answer
from kernellab.measure.inputs import Inputs, arrays_in, map_arrays, same_bits
from kernellab.measure.structure import form_of, leaves
from kernellab.measure.variant import Case, Variant


class Wanted(NamedTuple):
    """The answer's parts are what is returned, and then the arrays that are updated in place."""

    answer: Answer
    form: Any
    """Of what is returned. None if that does not count."""
    reference: Variant


def run_reference(device: Device, case: Case, inputs_of: Callable[[Variant], Inputs]) -> Wanted:
    """A plain function gets NumPy copies, or if it fails on those, the arrays themselves."""
    assert case.reference is not None
    if isinstance(case.reference, Variant):
        return run_as(case.reference, device, case, inputs_of(case.reference))
    on_copies, on_originals = Variant(case.reference, host=True), Variant(case.reference)
    arrays = [array for _, array in arrays_in([case.args, case.kwargs], "")]
    if all(library_of(array) is NUMPY for array in arrays):
        return run_as(on_copies, device, case, inputs_of(on_copies))
    found, failure = None, None
    try:
        found = run_as(on_copies, device, case, inputs_of(on_copies))
        # NumPy widens bfloat16 at the first product, where the tensors' own library would not.
        is_narrow = any(library_of(a).adopt and is_extra_float(dtype_of(a.dtype)) for a in arrays)
        if not is_narrow or case.out_dtype or any(map(is_extra_float, found.answer.dtypes)):
            return found
    except Exception as error:
        failure = error
    try:
        with refusing_numpy(arrays):
            return run_as(on_originals, device, case, inputs_of(on_originals))
    except Exception as error:
        if found or not failure:
            return found  # type: ignore[return-value]
        failure.add_note(f"Given the arrays themselves, the reference raised {error!r}.")
        raise failure from None


def run_as(reference: Variant, device: Device, case: Case, inputs: Inputs) -> Wanted:
    args, kwargs = inputs.args, inputs.kwargs
    if reference.convert:
        args, kwargs = map_arrays(reference.convert, (args, kwargs))
    try:
        if case.reset:
            case.reset()
        returned = reference.call(*args, **kwargs)
        device.synchronize()
        form = form_of(returned)
        parts = dict(leaves(form, returned))
        if case.in_place:
            updated = inputs.updated
            if _are_the_new_values([*parts.values()], [*updated.values()], inputs):
                form, parts = None, dict(zip(updated, parts.values(), strict=True))
            else:
                is_echo = all(any(p is u for _, u in arrays_in(args, "")) for p in parts.values())
                form, parts = (None, updated) if is_echo else (form, parts | updated)
        elif form is None:
            raise TypeError("reference must return an array, or update what in_place= names")
        return Wanted(Answer(device, parts, case.tolerance, case.out_dtype), form, reference)
    finally:
        inputs.undo_changes()


def _are_the_new_values(returned: list[Any], updated: list[Any], inputs: Inputs) -> bool:
    """A reference may update its arguments, or leave them alone and return what they become."""
    if [np.shape(each) for each in returned] != [tuple(each.shape) for each in updated]:
        return False
    pairs = (map(to_numpy, pair) for pair in zip(returned, updated, strict=True))
    is_untouched = inputs.updated.keys().isdisjoint(inputs.changed())
    return is_untouched or all(a.dtype == b.dtype and same_bits(a, b) for a, b in pairs)
