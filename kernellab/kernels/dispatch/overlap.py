"""How a call's `out` arrays lie among its other arrays."""

import itertools
from collections.abc import Callable, Hashable, Sequence

from kernellab.devices.base import Device
from kernellab.devices.steps import Place
from kernellab.devices.view import View


def overlap_reader(
    device: Device, views: Sequence[View], first_out: int
) -> Callable[[Sequence[Place]], Hashable]:
    """For arrays like these, gives what overlaps an `out` and at what distance."""
    extents = {at: view._replace(offset=0).extent() for at, view in enumerate(views) if view.nbytes}
    pairs = [
        (other, out, start - high, end - low)
        for out, (low, high) in extents.items()
        if out >= first_out
        for other, (start, end) in extents.items()
        if other < out
    ]

    def of_addresses(at: Sequence[int]) -> Hashable:
        return tuple([(a, b, d) for a, b, low, high in pairs if low < (d := at[b] - at[a]) < high])

    def of_buffers(places: Sequence[Place]) -> Hashable:
        at = {each: device.locate(places[each]) for each in extents}
        return tuple(
            (a, b, distance, places[a][0] is places[b][0])
            for a, b, low, high in pairs
            if at[a][0] == at[b][0] and low < (distance := at[b][1] - at[a][1]) < high
        )

    return of_addresses if device.info.flat_addresses else of_buffers


def may_write(device: Device, out: View, others: Sequence[View], in_place: bool) -> bool:
    """In place, a thread reads its own elements before it writes them."""

    def is_the_same(view: View) -> bool:
        is_alike = view[1:4] == out[1:4] and view.dtype.itemsize == out.dtype.itemsize
        return is_alike and (device.info.flat_addresses or view.memory is out.memory)

    apart = [view for view in others if not (in_place and is_the_same(view))]
    return out.is_aligned and not device.overlaps(out, apart)


def refuse_overlapping(device: Device, outs: dict[int, View]) -> None:
    """Views with gaps may interleave, as x[::2] and x[1::2] do, so only their starts count."""
    sure = {
        place: view if view.span().nbytes == view.nbytes else view._replace(shape=(), strides=())
        for place, view in outs.items()
        if view.nbytes
    }
    for first, second in itertools.combinations(sure, 2):
        if device.overlaps(sure[first], [sure[second]]):
            raise ValueError(f"out[{first}] and out[{second}] overlap")
