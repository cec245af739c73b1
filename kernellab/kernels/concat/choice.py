"""What `kl.tuning()` chooses among for a concat, a split or a copy."""

from collections.abc import Sequence

import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.kernels.concat.problem import Launch, Setting
from kernellab.kernels.concat.run import FOLDER, layouts_of, move, planned, target_of
from kernellab.kernels.dispatch.tunable import Tunable
from kernellab.measure.tuning_record import Record

_OTHER_THREADS = tuple(Setting(threads=threads) for threads in (64, 128, 256, 512))
_SETTINGS = {
    "direct": (Setting("staged"), *_OTHER_THREADS),
    "staged": (
        Setting("direct"),
        *_OTHER_THREADS,
        *(Setting(items=items) for items in (1, 4)),
        *(Setting(repeats=repeats) for repeats in (1, 8)),
    ),
    "blocked": tuple(Setting(tile=slots) for slots in (256, 512, 2048)),
    "gather": (Setting("transpose"), *_OTHER_THREADS, *(Setting(items=n) for n in (1, 2, 8))),
    "transpose": (Setting("gather"), *_OTHER_THREADS, Setting(tile=32), Setting("", 128, tile=32)),
}
"""By the kernel that the plan takes if it is left alone."""
_BY_NAME = {str(each): each for own in [(Setting(),), *_SETTINGS.values()] for each in own}


def move_fastest(
    device: Device, pieces: Sequence[View], joined: View, axis: int, *, splits: bool
) -> None:
    _Settings(device, pieces, joined, axis, splits).run_the_best()


def copy_fastest(device: Device, source: View, target: View, axis: int) -> None:
    settings = _Settings(device, [source], target, axis, False)
    settings.operator, settings.folder = "copy", "copies"
    settings.run_the_best()


class _Settings(Tunable[Setting]):
    def __init__(
        self, device: Device, pieces: Sequence[View], joined: View, axis: int, splits: bool
    ) -> None:
        self.operator = "split" if splits else "concat"
        self._target, self._axis = target_of(device, splits), axis
        self._views = joined, *pieces
        super().__init__(device, *(([joined], pieces) if splits else (pieces, [joined])))

    def run_the_best(self) -> None:
        self.run(self.winner() or Setting(), self.operands, self.results)

    def record(self) -> Record:
        facts = layouts_of(self._views), self._axis, self._views[0].dtype.itemsize
        return self.record_for(FOLDER, facts, self._target.split)

    def _launches(self, setting: Setting) -> list[Launch]:
        target, itemsize = self._target._replace(setting=setting), self._views[0].dtype.itemsize
        return planned(layouts_of(self._views), self._axis, itemsize, target)

    def candidates(self) -> dict[str, Setting]:
        """Those whose launches differ."""
        found, plans = {str(Setting()): Setting()}, [self._launches(Setting())]
        for kernel in dict.fromkeys(launch.kernel for launch in plans[0]):
            for setting in _SETTINGS[kernel]:
                if self.named(str(setting)) and (launches := self._launches(setting)) not in plans:
                    found[str(setting)] = setting
                    plans.append(launches)
        return found

    def named(self, name: str) -> Setting | None:
        setting = _BY_NAME.get(name)
        return setting if setting and setting.threads <= self.device.info.max_threads else None

    def layouts(self) -> tuple[Sequence[View], Sequence[View]]:
        """As plain bytes, every one of which is random."""
        raw = np.dtype(f"V{self._views[0].dtype.itemsize}")
        operands, results = ([v._replace(dtype=raw) for v in side] for side in super().layouts())
        return operands, results

    def run(self, candidate: Setting, operands: Sequence[View], results: Sequence[View]) -> None:
        pieces, (joined,) = (results, operands) if self._target.split else (operands, results)
        move(self.device, pieces, joined, self._axis, self._target._replace(setting=candidate))
