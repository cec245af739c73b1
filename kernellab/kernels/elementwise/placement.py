"""Whether the work on a product is its epilogue or a pass. `kl.tuning()` times the whole call."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kernellab.devices.view import View, dense_strides
from kernellab.kernels.conv import run as conv
from kernellab.kernels.dispatch.tunable import Tunable, digest_of
from kernellab.kernels.dispatch.work import Work
from kernellab.kernels.elementwise.graph import PRODUCTS
from kernellab.kernels.elementwise.plan import VECTOR
from kernellab.kernels.elementwise.products import WithEpilogue
from kernellab.kernels.elementwise.run import Program
from kernellab.kernels.gemm import run as gemm
from kernellab.measure.closeness import Tolerance, epsilon_of
from kernellab.measure.tuning_record import Record

Programs = Callable[[Any], Program]
"""Gives the function's program for a value of `Policy.epilogues`."""
_POLICIES = {"as planned": "if faster", "passes": "never", "epilogues": "always"}
_NARROW, _LOOSEST = 2**-12, 2**-5


def tuned_work(usual: Program, programs: Programs, args: Sequence[Any]) -> Work:
    """Its results are described as the usual program's are, whichever one runs."""
    work = usual.work(args)

    def launch(*results: View) -> None:
        best = _Placement(usual, programs, args, results).winner() or usual
        (work if best is usual else best.work(args)).launch(*results)

    return work._replace(launch=launch)


def best_known(usual: Program, programs: Programs, args: Sequence[Any]) -> Program:
    """For a call with no `out`."""
    orders, nodes = usual.dry_run(args).orders, usual.graph.nodes
    facts = ((nodes[n].shape, nodes[n].dtype, orders[n]) for n in usual.graph.outputs)
    results = [View(None, 0, s, dense_strides(s, t.itemsize, order), t) for s, t, order in facts]
    return _Placement(usual, programs, args, results).winner() or usual


class _Placement(Tunable[Program]):
    operator = "epilogue"

    def __init__(
        self, usual: Program, programs: Programs, args: Sequence[Any], results: Sequence[View]
    ) -> None:
        super().__init__(usual.device, [each for each in args if type(each) is View], results)
        self._graph, self._programs, self._args = usual.graph, programs, args
        self._groups = [step.step for step in usual.steps]

    def record(self) -> Record:
        views = *self.operands, *self.results
        layouts = [(v.shape, v.strides, v.dtype.name, v.offset % VECTOR) for v in views]
        kernels = digest_of(gemm.FOLDER), digest_of(conv.FOLDER)
        return self.record_for(Path(__file__).parent, kernels, self._graph, self._groups, layouts)

    def named(self, name: str) -> Program | None:
        # A forced epilogue leaves cuBLAS out, whose bits exact=True keeps.
        if name not in _POLICIES or (name == "epilogues" and self._graph.is_exact):
            return None
        return self._programs(_POLICIES[name])

    def candidates(self) -> dict[str, Program]:
        """Those that give the products different epilogues."""
        found: dict[tuple[Any, ...], tuple[str, Program]] = {}
        for name in _POLICIES:
            if program := self.named(name):
                steps = program.dry_run(self._args).steps
                together = tuple(each.step for each in steps if isinstance(each, WithEpilogue))
                found.setdefault(together, (name, program))
        return dict(found.values())

    def run(self, candidate: Program, operands: Sequence[View], results: Sequence[View]) -> None:
        views = iter(operands)
        args = [next(views) if type(each) is View else each for each in self._args]
        candidate.work(args).launch(*results)

    def tolerance(self) -> Tolerance | None:
        """With exact=False a pass reads the rounded product, and an epilogue the sums."""
        if self._graph.is_exact:
            return None
        products = (node for node in self._graph.nodes if node.operation in PRODUCTS)
        epsilon = max(epsilon_of(node.dtype) or 0 for node in products)
        return Tolerance(min(8 * epsilon, _LOOSEST)) if epsilon > _NARROW else Tolerance()
