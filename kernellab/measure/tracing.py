"""What each variant runs on a GPU, seen outside the timed rounds but under their conditions."""

import contextlib
import functools
import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from kernellab._arithmetic import ceil_div
from kernellab.arrays.kinds import NUMPY
from kernellab.arrays.torch_profiler import recorded_by_pytorch
from kernellab.devices.activity import Activity, recorded_by_cupti
from kernellab.devices.errors import Unavailable
from kernellab.devices.info import Info
from kernellab.measure.rounds import Entry
from kernellab.measure.timer import Timer, get_ready
from kernellab.measure.tools import HARNESS
from kernellab.results.estimates import CALL
from kernellab.results.why import Launch

_REPEATS = 3
_MARK_GRID = (7, 1, 1)
"""An empty kernel with this grid divides the records."""
_LONGEST_GATE_US, _CLOCK_CHECK_US = 50_000, 1000
_REGISTERS = 1 << 16  # In a multiprocessor of any GPU since Maxwell.


def trace(timer: Timer, entries: Sequence[Entry], cold: bool) -> None:
    """Gives each entry its launches, or the reason why they cannot be seen."""
    entries = [entry for entry in entries if entry.samples and _may_use_the_device(entry)]
    if timer.device.language != "CUDA" or not entries:
        return
    try:
        with recorded() as records:
            hold_us = _run(timer, entries, cold)
        parts, scale = parts_and_scale(records, 3 * _REPEATS * len(entries), hold_us)
    except Unavailable as error:
        for entry in entries:
            entry.why_unseen = str(error)
        return
    for number, entry in enumerate(entries):
        own = parts[3 * _REPEATS * number :][: 3 * _REPEATS]
        calls = [_without_the_harness(a) + b for a, b in zip(own[::3], own[1::3], strict=True)]
        entry.launches = launches_of(calls, scale, timer.device.info)
        is_outside = all(own[1::3]) or all(map(_passes_the_gate, own[::3]))
        entry.is_elsewhere |= entry.metrics != [CALL] and is_outside


def parts_and_scale(
    records: Sequence[Activity], marks: int, hold_us: float
) -> tuple[list[list[Activity]], float]:
    """What followed each mark, and the microseconds in one of CUPTI's, given `check_clock`'s."""
    first, *parts = divided(records)
    spins = [record for record in first if record.name == "hold"]
    if len(parts) != marks or not spins:
        raise Unavailable("CUPTI's records are incomplete; a profiler may be using it")
    # After PyTorch's profiler has run, CUPTI may count the host's ticks, several to a nanosecond.
    scale = hold_us / (spins[-1].end_us - spins[-1].start_us)
    return parts, 1.0 if not scale or abs(scale - 1) < 0.25 else scale


def _may_use_the_device(entry: Entry) -> bool:
    libraries = entry.trial.libraries if entry.trial else []
    return not (entry.is_on_host and libraries == [NUMPY])


@contextlib.contextmanager
def recorded() -> Iterator[list[Activity]]:
    with contextlib.ExitStack() as stack:
        try:
            records = stack.enter_context(recorded_by_cupti())
        except Unavailable as missing:
            try:
                records = stack.enter_context(recorded_by_pytorch())
            except Unavailable as error:
                raise Unavailable(f"{missing}, and {error}") from None
        yield records


def _run(timer: Timer, entries: Sequence[Entry], cold: bool) -> float:
    """Marks go before a call, after it on its stream, and after all streams have ended.

    Gives what `check_clock` did.
    """
    device, nothing = timer.device, timer.device.kernel(HARNESS, "nothing")
    hold_us = check_clock(timer)
    for entry in (entry for entry in entries for _ in range(_REPEATS)):
        get_ready(entry.work)
        for part in ("before", "call", "after"):
            device.synchronize()
            if part == "call":
                timer.hold(min(2 * entry.enqueue_us + 300, _LONGEST_GATE_US))
                timer.flush(None) if cold else None
                device.synchronize() if entry.has_own_stream else None  # Or it would not wait.
                with contextlib.suppress(Exception):  # The check after timing will say so.
                    entry.work()
            nothing(_MARK_GRID[0], 1, np.uint32(0))
    device.synchronize()
    return hold_us


def check_clock(timer: Timer) -> float:
    """The time of a spin, by the device's own events. It must come before the first mark."""
    spin = functools.partial(timer.hold, _CLOCK_CHECK_US)
    return timer.device_us(spin, False, timer.enqueue_us(spin)) or 0.0


def mark(timer: Timer, after_flush: bool = False) -> None:
    """Divides the work of every stream."""
    timer.flush(None) if after_flush else None
    timer.device.synchronize()
    timer.device.kernel(HARNESS, "nothing")(_MARK_GRID[0], 1, np.uint32(0))
    timer.device.synchronize()


def divided(records: Sequence[Activity]) -> list[list[Activity]]:
    """By the last mark that had started when each ended."""
    parts: list[list[Activity]] = [[]]
    for record in sorted(records, key=lambda r: r.start_us if _is_mark(r) else r.end_us):
        parts.append([]) if _is_mark(record) else parts[-1].append(record)
    return parts


def _is_mark(record: Activity) -> bool:
    return record.name == "nothing" and record.grid == _MARK_GRID


def _gate_among(records: list[Activity]) -> Activity | None:
    return next((record for record in records if record.name == "hold"), None)


def _passes_the_gate(records: list[Activity]) -> bool:
    """Whether another stream's work began while the timed one was still held."""
    gate = _gate_among(records)
    return any(gate and r.stream != gate.stream and r.start_us < gate.end_us for r in records)


def _without_the_harness(records: list[Activity]) -> list[Activity]:
    gate = _gate_among(records)
    return [record for record in records if record is not gate and record.name != "evict"]


def launches_of(calls: list[list[Activity]], scale: float, info: Info) -> tuple[Launch, ...]:
    """Medians over the calls that launched what the last one did."""
    ordered = [sorted(call, key=lambda record: record.start_us) for call in calls]
    alike = [call for call in ordered if [r.name for r in call] == [r.name for r in ordered[-1]]]
    return tuple(
        Launch(
            record.name,
            scale * statistics.median(call[at].end_us - call[at].start_us for call in alike),
            scale * statistics.median(call[at].start_us - call[0].start_us for call in alike),
            record.grid or None,
            record.block or None,
            record.registers,
            record.shared_bytes,
            record.local_bytes,
            _occupancy(record, info),
            record.stream,
        )
        for at, record in enumerate(ordered[-1])
    )


def _occupancy(record: Activity, info: Info) -> float | None:
    """As CUDA's calculator has it: registers go to a warp in steps of 256."""
    if not (record.block and record.registers and info.threads_per_unit):
        return None
    warps = ceil_div(math.prod(record.block), 32)
    blocks = min(
        info.groups_per_unit,
        info.threads_per_unit // 32 // warps,
        _REGISTERS // 4 // (ceil_div(record.registers, 8) * 256) * 4 // warps,
        info.shared_bytes_per_unit
        // max((record.shared_bytes or 0) + info.reserved_shared_bytes, 1),
    )
    return blocks * warps * 32 / info.threads_per_unit
