"""Which plan a call runs: an earlier search's winner if there is one, else the default."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from kernellab.devices.base import Device
from kernellab.devices.view import View
from kernellab.kernels.conv import plan, released
from kernellab.kernels.conv.problem import Plan, Problem, Tensor
from kernellab.kernels.conv.run import Convolve, as_view, bind, target_of
from kernellab.kernels.dispatch.tunable import Tunable
from kernellab.measure.closeness import Tolerance
from kernellab.measure.tuning import key_of
from kernellab.measure.tuning_record import Record

_chosen: dict[str, str] = {}


def chosen(device: Device, problem: Problem) -> Convolve:
    return bind(device, problem, known_best(device, problem))


def known_best(device: Device, problem: Problem) -> Plan:
    return _Layer(device, problem).winner() or plan.default(problem, target_of(device))


def _record(device: Device, problem: Problem) -> Record:
    return Record(key_of(device, "conv2d", *released.key_parts(problem, target_of(device))))


class _Layer(Tunable[Plan]):
    operator = "conv2d"

    def __init__(self, device: Device, problem: Problem) -> None:
        self._problem, self._target = problem, target_of(device)
        kind = ml_dtypes.bfloat16 if problem.is_bfloat else "e" if problem.is_half else "f"
        dtype = np.dtype(kind)
        *operands, y = (
            as_view(View(None, each.misalignment * dtype.itemsize, (), (), dtype), each)
            for each in (*problem[:2], Tensor.dense(problem.w.shape[:1]), problem.y)
        )
        super().__init__(device, operands, [y])

    def record(self) -> Record:
        return _record(self.device, self._problem)

    def candidates(self) -> dict[str, Plan]:
        return plan.candidates(self._problem, self._target)

    def named(self, name: str) -> Plan | None:
        return plan.named(name, self._problem, self._target)

    def run(self, candidate: Plan, operands: Sequence[View], results: Sequence[View]) -> None:
        x, w, bias = operands
        bind(self.device, self._problem, candidate)(x, w, bias, results[0])

    def reference(self, default: Plan) -> Plan:
        """The plainest kernel, which the tests hold to float64."""
        return plan.plainest(self._problem, self._target)

    def tolerance(self) -> Tolerance:
        """Two orders of summing differ like a random walk, and the sums grow like one."""
        terms, result = self._problem.channels * self._problem.taps, self.results[0].dtype
        return Tolerance(
            2 * float(ml_dtypes.finfo(result).eps), 8 * terms * float(np.finfo("f").eps)
        )

    def found_here(self) -> dict[str, str]:
        return _chosen
