"""Run a plan: move bytes between pieces and the joined array, on their device."""

import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import View, memory_order
from kernellab.kernels.concat.plan import plan
from kernellab.kernels.concat.problem import VECTOR, Launch, Layout, Target

FOLDER = Path(__file__).parent
_OTHER_PARAMETER_BYTES = 96

Step = Callable[[Sequence[View], View], None]


@functools.cache
def target_of(device: Device, split: bool) -> Target:
    info = device.info
    return Target(
        split=split,
        is_cpu=info.is_cpu,
        table_words=(info.parameter_bytes - _OTHER_PARAMETER_BYTES) // 8 * info.grid_constant,
        buffers=not info.flat_addresses,
        threads=min(Target().threads, 1 << info.max_threads.bit_length() - 1),
    )


def move(device: Device, pieces: Sequence[View], joined: View, axis: int, target: Target) -> None:
    layouts = tuple(
        [(view.shape, view.strides, view.offset % VECTOR) for view in (joined, *pieces)]
    )
    for step in _steps(device, layouts, axis, joined.dtype.itemsize, target):
        step(pieces, joined)


def copy(device: Device, source: View, target: View) -> None:
    """Between views of one shape and type, with any strides."""
    if not source.shape:
        source, target = (v._replace(shape=(1,), strides=(v.nbytes,)) for v in (source, target))
    axis = memory_order(target.strides)[-1]
    move(device, [source], target, axis, target_of(device, False))


def aligned(device: Device, view: View) -> View:
    """The view, or a copy if a kernel could not load its elements."""
    if view.is_aligned:
        return view
    dense = device.empty(view.shape, view.dtype)
    copy(device, view, dense)
    return dense


@functools.lru_cache(maxsize=256)
def _steps(
    device: Device, layouts: tuple[Any, ...], axis: int, itemsize: int, target: Target
) -> list[Step]:
    joined, *pieces = (Layout(*layout) for layout in layouts)
    return [_bind(device, launch) for launch in plan(pieces, joined, axis, itemsize, target)]


def _bind(device: Device, launch: Launch) -> Step:
    """Do once all that does not depend on the addresses."""
    kernel = device.kernel(FOLDER / launch.file, launch.kernel, **launch.defines)
    scalars = (np.uint32(len(launch.pieces)), *launch.scalars)
    pack_offsets = struct.Struct(f"={len(launch.pieces)}Q").pack
    words, buffers = int(launch.defines["TABLE_WORDS"]), int(launch.defines["BUFFERS"])
    rest = launch.geometry + bytes(8 * max(0, words - launch.words))
    by_value = np.dtype([("words", np.uint64, words)])

    # Offsets into buffers rarely change between calls, so the last upload usually still serves.
    @functools.lru_cache(maxsize=1 if buffers else 0)
    def uploaded(table: bytes) -> View:
        return device.put(np.frombuffer(table, np.uint8))

    def step(pieces: Sequence[View], joined: View) -> None:
        members = [pieces[number] for number in launch.pieces]
        table = pack_offsets(*[view.offset for view in members]) + rest
        if words:
            arguments: list[Any] = [np.frombuffer(table, by_value)]
        else:
            in_memory = uploaded(table)
            arguments = [*device.pointer(in_memory)]
        if buffers:
            arguments += [view.memory for view in members]
            arguments += [members[0].memory] * (buffers - len(members))
        if launch.joined_shift:
            joined = joined._replace(offset=joined.offset + launch.joined_shift)
        kernel(launch.groups, launch.threads, *device.pointer(joined), *scalars, *arguments)

    return step
