"""How an operator chooses by measurement: it lists its candidates by name, and how to run one."""

import functools
import hashlib
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from kernellab.devices import edits
from kernellab.devices.base import SPARE_BYTES, Device
from kernellab.devices.headers import DIALECT
from kernellab.devices.steps import recorded_by, recorder
from kernellab.devices.view import View
from kernellab.measure.closeness import Tolerance
from kernellab.measure.tuning import Block, Outcome, current_block, inside, key_of
from kernellab.measure.tuning_record import Record, has_records

T = TypeVar("T")
listeners: list[Callable[[], None]] = []
"""Called when a prepared call may no longer be the one to run."""
_winners: dict[str, str] = {}
_one_at_a_time = threading.RLock()


class Tunable(ABC, Generic[T]):
    """One choice that a call makes. Only the layouts of its views count, so any memory will do."""

    operator: str
    folder = ""
    """Of its records, within the cache's own."""

    def __init__(self, device: Device, operands: Sequence[View], results: Sequence[View]) -> None:
        self.device, self.operands, self.results = device, operands, results

    @abstractmethod
    def record(self) -> Record:
        """Its key holds all that the candidates, their times and their answers depend on."""

    @abstractmethod
    def candidates(self) -> Mapping[str, T]:
        """Those worth timing, the default first. A name must keep its meaning."""

    @abstractmethod
    def run(self, candidate: T, operands: Sequence[View], results: Sequence[View]) -> None: ...

    def named(self, name: str) -> T | None:
        """None if no such candidate applies today."""
        return self.candidates().get(name)

    def reference(self, default: T) -> T:
        """The one whose answer the others must give."""
        return default

    def tolerance(self) -> Tolerance | None:
        """For operands within ±1. None asks for the same bits."""
        return None

    def layouts(self) -> tuple[Sequence[View], Sequence[View]]:
        """Of the operands and the results that a search makes for itself."""
        return self.operands, self.results

    def found_here(self) -> dict[str, str]:
        """This process's winners, which the disk may not have taken, by their record's name."""
        return _winners

    def record_for(self, kernels: Path, *parts: Any) -> Record:
        """For a choice among the kernels in this folder. `parts` must have a lasting `repr`."""
        info = self.device.info
        limits = info.is_cpu, info.max_threads, info.shared_bytes, sorted(info.instructions)
        key = key_of(self.device, kernels.name, digest_of(kernels), limits, *parts)
        return Record(key, self.folder)

    def winner(self) -> T | None:
        """None leaves it to the cost model. Inside `kl.tuning()`, a new call is searched first."""
        # With no recorder the call is only being described, as for `explain` or torch.compile.
        block = current_block() if recorder.get() else None
        if not (block or self.found_here() or has_records(self.folder)):
            return None
        record = self.record().read()
        name = self.found_here().get(record.name) or record.best
        found = self.named(name) if name else None
        if block and name and found is not None:
            block.outcomes.setdefault(record.name, self._outcome(record, name, 0.0))
        return self._searched(block, record) if block and found is None else found

    def _searched(self, block: Block, record: Record) -> T | None:
        device, start, candidates = self.device, time.perf_counter(), self.candidates()
        if len(candidates) < 2:
            return None
        try:
            if device.is_capturing():
                self._skip("a CUDA graph is being captured; call it in kl.tuning() before that")
                return None
            with _one_at_a_time, inside(None), recorded_by(None), record.held():
                if device.before_compile:  # It is only compiling ahead: no other search is, by now.
                    return None
                name = record.best
                if not name or self.named(name) is None:
                    name = self._fastest(record, candidates)
        except MemoryError as error:
            self._skip(f"the device has no room for a second set of its arrays ({error})")
            return None
        finally:
            for listener in listeners:
                listener()
        device.release_spare_memory(SPARE_BYTES)
        self.found_here()[record.name] = name
        block.outcomes[record.name] = self._outcome(record, name, time.perf_counter() - start)
        return self.named(name)

    def _fastest(self, record: Record, candidates: Mapping[str, T]) -> str:
        from kernellab.measure.kernel_search import fastest

        device, layouts = self.device, self.layouts()
        runs = {name: functools.partial(self.run, each) for name, each in candidates.items()}
        reference = functools.partial(self.run, self.reference(next(iter(candidates.values()))))
        log, device.launch_log = device.launch_log, None
        try:
            with device.activate():
                return fastest(device, record, runs, reference, layouts, self.tolerance())
        finally:
            device.launch_log = log

    def _skip(self, reason: str) -> None:
        warnings.warn(f"{self.operator} is not tuned, because {reason}", stacklevel=2)

    def _outcome(self, record: Record, winner: str, seconds: float) -> Outcome:
        default, final = next(iter(record.trials), winner), (record.finals or [{}])[-1]
        gain = final[default] / final[winner] if final.get(winner) and default in final else None
        return Outcome(self.operator, winner, default, gain, seconds)


@functools.cache
def digest_of(folder: Path) -> str:
    """Of the kernels in it, as they are now."""
    files = [DIALECT, *sorted(f for f in folder.iterdir() if f.suffix in (".cl", ".cu", ".h"))]
    edits.bundled_files.add({file: edits.stamp(file) for file in files})
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


edits.bundled_files.listeners.append(digest_of.cache_clear)
