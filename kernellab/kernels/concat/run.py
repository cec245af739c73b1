"""Run a plan: move bytes between pieces and the joined array, on their device."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.devices.base import Device, Kernel
from kernellab.devices.steps import Buffer, Packed, Place, Step
from kernellab.devices.view import View
from kernellab.kernels.concat.plan import plan
from kernellab.kernels.concat.problem import VECTOR, Launch, Layout, Target, pack_words

FOLDER = Path(__file__).parent
_OTHER_PARAMETER_BYTES = 96


def target_of(device: Device, split: bool) -> Target:
    info = device.info
    a_wave = 4 << info.compute_units.bit_length()  # Four to eight work-groups for each unit.
    return Target(
        split=split,
        is_cpu=info.is_cpu,
        table_words=(info.parameter_bytes - _OTHER_PARAMETER_BYTES) // 8 * info.grid_constant,
        buffers=not info.flat_addresses,
        threads=min(Target().threads, 1 << info.max_threads.bit_length() - 1),
        least_groups=Target().least_groups if info.is_cpu else a_wave,
    )


def move(device: Device, pieces: Sequence[View], joined: View, axis: int, target: Target) -> None:
    for launch in planned(layouts_of([joined, *pieces]), axis, joined.dtype.itemsize, target):
        kernel = device.kernel(FOLDER / launch.file, launch.kernel, **launch.defines)
        members = [pieces[number] for number in launch.pieces]
        part = joined._replace(offset=joined.offset + launch.joined_shift)
        arguments: list[Any] = [part, np.uint32(len(members)), *launch.scalars]
        if words := int(launch.defines["TABLE_WORDS"]):
            table = Packed([*members, launch.geometry, bytes(8 * max(0, words - launch.words))])
            kernel.launch(launch.groups, launch.threads, *arguments, table)
        else:
            device.perform(_with_uploaded_table(kernel, launch, arguments, members))


def layouts_of(views: Sequence[View]) -> tuple[Layout, ...]:
    return tuple(Layout(view.shape, view.strides, view.offset % VECTOR) for view in views)


@functools.lru_cache(maxsize=256)
def planned(layouts: tuple[Layout, ...], axis: int, itemsize: int, target: Target) -> list[Launch]:
    """The joined array's layout comes first."""
    return plan(layouts[1:], layouts[0], axis, itemsize, target)


def _with_uploaded_table(
    kernel: Kernel, launch: Launch, arguments: list[Any], members: list[View]
) -> Step:
    """Its inputs are the joined array and the pieces. The table is made from theirs at each run."""
    device, geometry, buffers = kernel.device, launch.geometry, int(launch.defines["BUFFERS"])
    spare = max(0, buffers - len(members))
    listed = map(Buffer, [*members, *members[:1] * spare] if buffers else [])
    inner, logged = kernel.step(launch.groups, launch.threads, [*arguments, members[0], *listed])[
        1:
    ]

    def run(stream: int, joined: Place, *pieces: Place) -> None:
        if buffers:
            table = _kept_table(device, geometry, *[offset for _, offset in pieces])
        else:
            with device.on_stream(stream):
                table = _table(device, geometry, *pieces)
        as_buffers = pieces + pieces[:1] * spare if buffers else ()
        inner(stream, joined, device.place(table.memory, table.offset), *as_buffers)

    return Step([arguments[0], *members], run, logged)


def _table(device: Device, geometry: bytes, *starts: int) -> View:
    return device.put(np.frombuffer(pack_words(starts) + geometry, np.uint8))


# Offsets into buffers rarely change between calls, so an earlier upload usually still serves.
_kept_table = functools.lru_cache(maxsize=256)(_table)
