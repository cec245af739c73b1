"""A call that took one launch, made again for operands with the same fingerprints."""

from collections.abc import Callable, Sequence
from typing import Any

from kernellab.devices.direct import library_of
from kernellab.devices.operands import view_of
from kernellab.devices.view import View
from kernellab.kernels.elementwise.run import Fusion, Program, layouts_of

Repeat = Callable[[Sequence[Any]], Any]
"""Takes the arguments, then any outs. Gives None if it cannot serve, and has then done nothing."""


def repeater(
    program: Program, operands: Sequence[Any], values: Sequence[Any], results: Sequence[Any]
) -> Repeat | None:
    """From a finished call: its views and scalars, what they were made from, and what it gave."""
    device, graph, step = program.device, program.graph, program.steps[0]
    arrays = [value for value, view in zip(values, operands, strict=False) if type(view) is View]
    library = library_of([*arrays, *results, *values[len(operands) :]])  # An out may be None.
    if not library or len(program.steps) > 1 or not isinstance(step, Fusion) or step.is_empty:
        return None
    places = [graph.nodes[number].value for number in step.arrays]
    loads = [operands[place] for place in places]
    result_of_store = [graph.outputs.index(number) for number in step.step.stores]
    stores = [view_of(device, results[at]) for at in result_of_store]
    if not all(view.is_aligned for view in (*loads, *stores)):
        return None

    kernel, groups, threads, geometry = step.launch(layouts_of([*loads, *stores]))
    launch = kernel.bound(groups, threads, len(loads) + len(stores), len(step.numbers), geometry)
    first_out, has_outs = len(operands), len(values) > len(operands)
    places += [first_out + at for at in result_of_store]
    makers = [] if has_outs else [library.maker(view_of(device, result)) for result in results]
    clashes = _clashes(loads, stores) if has_outs else []
    address, stream, is_current = library.address, library.stream, device.is_current

    def repeat(values: Sequence[Any]) -> Any:
        if not is_current():
            return None
        values = [*values, *[make() for make in makers]]
        addresses = [address(values[place]) for place in places]
        for other, store, low, high, is_alike in clashes:
            distance = addresses[store] - addresses[other]
            if low < distance < high and not (is_alike and distance == 0):
                return None
        numbers = step.number_arguments(program.host_values(values)) if step.numbers else ()
        launch(stream(), addresses, numbers)
        return values[-1] if graph.is_single else tuple(values[first_out:])

    return repeat


def _clashes(loads: list[View], stores: list[View]) -> list[tuple[int, int, int, int, bool]]:
    """For each pair, between which distances they overlap, and whether they can work in place."""
    found = []
    views = [*loads, *stores]
    for store, written in enumerate(stores, start=len(loads)):
        for other, view in enumerate(views[:store]):
            (start, end), (low, high) = (v._replace(offset=0).extent() for v in (view, written))
            is_alike = view[2:4] == written[2:4] and view.nbytes == written.nbytes
            found.append((other, store, start - high, end - low, is_alike and other < len(loads)))
    return found
