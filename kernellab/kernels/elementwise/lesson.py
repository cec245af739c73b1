"""All that notebooks/elementwise.ipynb and fusion.ipynb need beside `kernellab` and NumPy."""

import difflib
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kernellab.devices.ahead import compile_ahead
from kernellab.kernels.elementwise import layers
from kernellab.kernels.elementwise.cases import FUNCTIONS, random_inputs, shifted
from kernellab.kernels.elementwise.explain import Explanation
from kernellab.kernels.elementwise.peers import (
    backward_peers,
    casts_backward,
    peers,
    unseen_functions,
)
from kernellab.kernels.elementwise.public import fuse
from kernellab.kernels.elementwise.variants import WALK, grouping, walking
from kernellab.kernels.host_threads import in_slices
from kernellab.results.comparison import Comparison

if TYPE_CHECKING:
    from kernellab.experiment.handle import Experiment

__all__ = [
    "DIVISIONS",
    "FUNCTIONS",
    "LAYERS_PEERS",
    "WALK",
    "Bench",
    "grouping",
    "groups_of",
    "in_slices",
    "last_element",
    "predictions",
    "published_figures",
    "shifted",
    "unseen_functions",
]

DIVISIONS = {"divisions": r"\b(div|rem)\.", "high multiplies": r"mul\.hi"}
"""What to count in the PTX."""
LAYERS_PEERS = ("PyTorch", "torch.compile", "cuBLASLt", "cuDNN")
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
    ) -> Any:
        """The lines in which two styles' generated kernels differ."""
        function, args = FUNCTIONS[case.function], args or self.upload(case)
        old, new = (
            walking(function, **styles[name]).explain(*args).groups[0].source.splitlines()
            for name in (over, variant)
        )
        lines = difflib.unified_diff(old, new, over, variant, n=0, lineterm="")
        return self._lab.code("\n".join("..." if x.startswith("@@") else x for x in lines))

    def measure(
        self, name: str, case: Any, styles: Styles, args: Arrays = (), **options: Any
    ) -> Comparison:
        """A generated kernel for each style. They must give NumPy's exact values."""
        function, args = FUNCTIONS[case.function], args or self.upload(case)
        variants = {label: walking(function, **style) for label, style in styles.items()}
        if not self._device.info.is_cpu:  # On a small CPU it saves no time, and costs memory.
            compile_ahead(self._device, [functools.partial(v, *args) for v in variants.values()])
        return self.race(name, function, variants, args, rtol=0, call_every=3, **options)

    def measure_each(
        self, cases: Mapping[str, Any], styles: Styles, suffix: str = "", **options: Any
    ) -> dict[str, Comparison]:
        return {k: self.measure(k + suffix, case, styles, **options) for k, case in cases.items()}

    def by_size(self, styles: Styles, powers: Iterable[int]) -> dict[str, Comparison]:
        """`a + b` in float16, on two to each power of elements."""
        cases = {f"{2**p:,}": self.case("a+b", f"2 * ({2**p},)", "float16") for p in powers}
        return {n: self.measure(f"a+b on {n} elements", case, styles) for n, case in cases.items()}

    def compare_groupings(
        self, cases: Mapping[str, Any], variants: Mapping[str, Any], reference: Any
    ) -> tuple[dict[str, Comparison], dict[str, dict[str, Explanation]]]:
        """By case: the comparison of `grouping`'s variants, and each one's plan."""
        results, plans = {}, {}
        for name, case in cases.items():
            args = self.upload(case)
            plans[name] = {label: fused.explain(*args) for label, fused in variants.items()}
            nbytes = plans[name]["only outputs"].bytes_moved
            results[name] = self._lab.compare(
                name, variants, args, reference=reference, rtol=0, nbytes=nbytes, call_every=3
            )
        return results, plans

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

    def backward(
        self, name: str, variants: Mapping[str, Any], args: Arrays, *, compiled: bool
    ) -> Comparison:
        """Each fused "casts" by its `vjp`, and the peers, on (a, b, dy). Values must be exact."""
        calls = {label: _backward(fused.vjp) for label, fused in variants.items()}
        rivals = backward_peers(self._device, math.prod(args[0].shape), compiled=compiled)
        nbytes = _backward(fuse(FUNCTIONS["casts"]).vjp.explain)(*args).bytes_moved
        return self._lab.compare(
            name, calls | rivals, args, reference=_gradients, rtol=0, nbytes=nbytes, call_every=3
        )

    def epilogue(self, case: Any) -> Any:
        """The function that is generated for a layer's epilogue."""
        args = layers.random_operands(self._device, case, self._seed)
        source = layers.variants_of(case)["an epilogue"].explain(*args).groups[-1].source
        return self._lab.code(_each_elements_function(source))

    def layers(self, cases: Mapping[str, Any], *, compiled: bool) -> dict[str, Comparison]:
        """Each layer with an epilogue, with a pass, as kl.fuse chooses, and by the peers."""
        results = {}
        for name, case in cases.items():
            args = layers.random_operands(self._device, case, self._seed)
            options = layers.meeting(self._device, case, args, compiled=compiled)
            results[name] = self._lab.compare(name, **options)
        return results


def _each_elements_function(source: str) -> str:
    """Of a generated kernel or epilogue."""
    found = re.search(r"INLINE \w+ (element|apply_epilogue)\(.*?\n}", source, re.DOTALL)
    return found[0] if found else source


def _backward(vjp: Any) -> Any:
    return lambda *args: vjp(*args[:-1], cotangent=args[-1])


def _gradients(*args: Any) -> tuple[Any, Any]:
    db = in_slices(lambda *parts: casts_backward(*parts)[1])(*args)
    return in_slices(lambda part: part.astype(args[0].dtype))(db), db


def published_figures(name: str, case: Any) -> tuple[str, str] | None:
    """For `lab.claim`, if the case is one of those that fast divmod was published with."""
    return (f"{name} before", f"{name} after") if "31896" in case.source else None


def _without_out(call: Any) -> Any:
    return lambda *args: call(*args)


def groups_of(variants: Mapping[str, Any], args: Arrays, *, backward: bool = False) -> str:
    """A line for each of `grouping`'s variants, with each kernel's operations in brackets.

    With `backward` they are the gradients' kernels, and the last of `args` is the cotangent.
    """

    def groups(fused: Any) -> Any:
        return (_backward(fused.vjp.explain) if backward else fused.explain)(*args).groups

    width = max(map(len, variants))
    return "\n".join(
        f"{name:{width}}  " + " ".join(f"[{', '.join(g.operations)}]" for g in groups(fused))
        for name, fused in variants.items()
    )


def last_element(plan: Explanation) -> str:
    """The generated function that the last group applies to each element."""
    return _each_elements_function(plan.groups[-1].source)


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
