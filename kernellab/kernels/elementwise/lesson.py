"""All that notebooks/elementwise.ipynb and fusion.ipynb need beside `kernellab` and NumPy."""

import difflib
import functools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kernellab.devices.ahead import compile_ahead
from kernellab.kernels.elementwise.cases import FUNCTIONS, random_inputs, shifted
from kernellab.kernels.elementwise.explain import Explanation
from kernellab.kernels.elementwise.peers import peers, unseen_functions
from kernellab.kernels.elementwise.public import fuse
from kernellab.kernels.elementwise.variants import WALK, grouping, walking
from kernellab.kernels.host_threads import in_slices
from kernellab.results.comparison import Comparison

if TYPE_CHECKING:
    from kernellab.experiment.handle import Experiment

__all__ = [
    "FUNCTIONS",
    "WALK",
    "Bench",
    "grouping",
    "in_slices",
    "last_element",
    "predictions",
    "shifted",
    "unseen_functions",
]

Styles = Mapping[str, Mapping[str, Any]]
"""By a variant's name: its changes to the generator's `Style`."""
Arrays = Sequence[Any]


class Bench:
    """Makes a case's inputs on an experiment's device, and measures variants on them."""

    def __init__(self, lab: "Experiment", seed: int) -> None:
        self._lab, self._device, self._seed = lab, lab.device, seed

    def case(self, function: str, inputs: str, dtype: str) -> SimpleNamespace:
        """`function` is a key of FUNCTIONS."""
        return SimpleNamespace(function=function, inputs=inputs, dtype=dtype)

    def upload(self, case: Any) -> list[Any]:
        return random_inputs(self._device, case.inputs, case.dtype, self._seed)

    def difference(
        self, case: Any, styles: Styles, over: str, variant: str, args: Arrays = ()
    ) -> str:
        """The lines in which two styles' generated kernels differ."""
        function, args = FUNCTIONS[case.function], args or self.upload(case)
        old, new = (
            walking(function, **styles[name]).explain(*args).groups[0].source.splitlines()
            for name in (over, variant)
        )
        lines = difflib.unified_diff(old, new, over, variant, n=0, lineterm="")
        return "\n".join("..." if line.startswith("@@") else line for line in lines)

    def measure(
        self, name: str, case: Any, styles: Styles, args: Arrays = (), **options: Any
    ) -> Comparison:
        """A generated kernel for each style. They must give NumPy's exact values."""
        function, args = FUNCTIONS[case.function], args or self.upload(case)
        variants = {label: walking(function, **style) for label, style in styles.items()}
        if not self._device.info.is_cpu:  # On a small CPU it saves no time, and costs memory.
            compile_ahead(self._device, [functools.partial(v, *args) for v in variants.values()])
        return self.race(name, function, variants, args, rtol=0, call_every=3, **options)

    def race(
        self, name: str, function: Any, variants: Mapping[str, Any], args: Arrays, **options: Any
    ) -> Comparison:
        """Checked against `function` in NumPy, and set against a copy of its least bytes."""
        options["nbytes"] = fuse(function).explain(*args).bytes_moved
        return self._lab.compare(name, variants, args, reference=in_slices(function), **options)

    def meet_peers(
        self, cases: Mapping[str, Any], *, compiled: bool, allocating: bool = False, **options: Any
    ) -> dict[str, Comparison]:
        """`compiled` adds torch.compile. With `allocating`, kl.fuse is given no `out`."""
        results = {}
        for name, case in cases.items():
            args, function = self.upload(case), FUNCTIONS[case.function]
            fused = fuse(function)
            variants = {"kl.fuse": _without_out(fused) if allocating else fused}
            variants |= peers(self._device, case.function, args, compiled=compiled)
            results[name] = self.race(name, function, variants, args, **options)
        return results


def _without_out(call: Any) -> Any:
    return lambda *args: call(*args)


def last_element(plan: Explanation) -> str:
    """The generated function that the last group applies to each element."""
    source = plan.groups[-1].source
    start = source.index("INLINE void element")
    return source[start : source.index("\n}", start) + 2]


def predictions(
    results: Mapping[str, Comparison], plans: Mapping[str, Mapping[str, Explanation]]
) -> list[dict[str, Any]]:
    """For a graph with one product: each variant's launches and bytes, and the time they imply."""
    return [
        {"case": name, "variant": label, "launches": launches, "bytes": f"{plan.bytes_moved:,}"}
        | {"predicted µs": f"{result.predicted_us(launches, plan.bytes_moved):,.1f}"}
        | {"measured µs": f"{result.median(label):,.1f}"}
        for name, result in results.items()
        for label, plan in plans[name].items()
        if (launches := len(plan.groups) + 1) and result.median(label)
    ]
