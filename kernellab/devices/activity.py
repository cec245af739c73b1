"""Every kernel and copy that runs on an NVIDIA GPU, whoever launches it, from CUPTI's records."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from kernellab.devices.cuda_signature import plain_name
from kernellab.devices.errors import Unavailable
from kernellab.devices.view import Shape

_BUFFER_BYTES = 8 << 20


class Activity(NamedTuple):
    name: str
    start_us: float
    end_us: float
    stream: int
    grid: Shape = ()
    block: Shape = ()
    registers: int | None = None
    shared_bytes: int | None = None
    local_bytes: int | None = None


@contextlib.contextmanager
def recorded_by_cupti() -> Iterator[list[Activity]]:
    """The list is full once the block has ended. Wait for the device before it does."""
    found: list[Activity] = []
    try:
        from cupti import cupti

        known = cupti.ActivityKind
        names = {known.CONCURRENT_KERNEL: "", known.MEMCPY: "(copy)", known.MEMSET: "(memset)"}

        def keep(records: list[Any]) -> None:
            found.extend(_read(each, names[each.kind]) for each in records if each.kind in names)

        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), keep)
        for kind in names:
            cupti.activity_enable(kind)
    except Exception as error:  # It is missing, or a profiler is using it.
        raise Unavailable(f"CUPTI cannot be had through cupti-python ({error})") from None
    try:
        yield found
    finally:
        cupti.activity_flush_all(1)
        for kind in names:
            cupti.activity_disable(kind)


def _read(record: Any, name: str) -> Activity:
    # Nanoseconds since 1970 would lose their last digits in a float.
    start_us = record.start % 10**15 / 1e3
    span = start_us, start_us + (record.end - record.start) / 1e3, record.stream_id
    if name:
        return Activity(name, *span)
    return Activity(
        plain_name(record.name),
        *span,
        (record.grid_x, record.grid_y, record.grid_z),
        (record.block_x, record.block_y, record.block_z),
        record.registers_per_thread,
        record.static_shared_memory + record.dynamic_shared_memory,
        record.local_memory_per_thread,
    )
