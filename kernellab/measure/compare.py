"""`kl.compare`: check, time and explain several ways to do the same work."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

from numpy.typing import DTypeLike

from kernellab.arrays.kinds import device_of
from kernellab.devices import discovery
from kernellab.devices.base import SPARE_BYTES, Device
from kernellab.devices.errors import Unavailable
from kernellab.measure.answer import WrongResult, WrongValues
from kernellab.measure.ceilings import fma_flops_per_us
from kernellab.measure.check import Checker
from kernellab.measure.closeness import Tolerance
from kernellab.measure.explain import explain
from kernellab.measure.inputs import arrays_in
from kernellab.measure.own_kernel import Kernel
from kernellab.measure.own_source import is_kernel
from kernellab.measure.rounds import Entry
from kernellab.measure.schedule import is_large_on_a_cpu, time_with_ceilings
from kernellab.measure.timer import timer_of
from kernellab.measure.variant import Case, Variant, VariantWithCase
from kernellab.results.comparison import CEILINGS, Comparison, Conditions, Row, Sample
from kernellab.results.estimates import DEVICE, GPU_BAND, HOST_BAND, tick_of


def compare(
    variants: Mapping[str, Any],
    args: Sequence[Any] = (),
    *,
    reference: Callable[..., Any] | Variant | None,
    nbytes: int | None = None,
    flops: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    out_dtype: DTypeLike | None = None,
    device: str | Device | None = None,
    cache: Literal["cold", "warm"] = "cold",
    band: float | None = None,
    budget: float = 3.0,
    call_every: int = 1,
    peak_gflops: float | None = None,
    instructions: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Comparison:
    """Check each variant against the reference, then time those that are right, interleaved.

    Args:
        variants: Callables, or what `Kernel` takes, by name.
            Each gets `args`, and `out=` if it takes one.
        args: Arrays, lists of arrays and anything else.
        reference: Gets NumPy copies of `args` and returns the right answer. As a `Variant`, it
            gets `args` as they are. With None, results go unchecked and are labelled so.
        nbytes: The bytes that the work must read and write, for the copy ceiling.
        flops: The operations that it must do, for the arithmetic ceiling.
        rtol: The relative error allowed. By default 8 epsilons, at most 2⁻⁶; 0 for integers.
        atol: The absolute error allowed. By default `rtol` times the answer's median size.
        out_dtype: The results' type, where the reference computes in a wider one.
        device: Where to measure. By default where `args` live, else `kl.device()`.
        cache: "cold" flushes the cache before each sample; "warm" does not.
        band: Differences within this fraction count as none. By default 0.01, on a CPU 0.05.
        budget: Seconds of sampling after which to stop, once there are eight rounds.
        call_every: Take call time in only every nth round, if all variants have a device time.
        peak_gflops: The arithmetic ceiling, where that is not the float32 FMA rate.
        instructions: Regular expressions to count in the kernels' PTX, by label.
        seed: Seeds the order of the rounds and the bootstrap.
    """
    check_arguments(variants, args, reference, cache)
    optional = {"nbytes": nbytes, "flops": flops, "rtol": rtol, "atol": atol, "band": band}
    optional["peak_gflops"] = peak_gflops
    check_numbers(budget=budget, seed=seed, **{k: v for k, v in optional.items() if v is not None})
    if not isinstance(call_every, Integral) or call_every < 1:
        raise ValueError(f"call_every must be a whole number, 1 or more, not {call_every!r}")
    homes = (device_of(array) for _, array in arrays_in(args, "args"))
    place = discovery.device(device or next(filter(None, homes), None))
    if band is None:
        band = HOST_BAND if place.info.is_cpu else GPU_BAND

    rows: dict[str, Row] = {}
    entries = []
    moved = int(nbytes or 0)
    if is_large_on_a_cpu(place, moved):
        timer_of(place).flush.release()
    place.release_spare_memory(SPARE_BYTES)
    with place.activate():
        checker_of = functools.cache(functools.partial(Checker, place))
        shared = Case(tuple(args), reference, Tolerance(rtol, atol), out_dtype)
        for name, variant in variants.items():
            checker = checker_of(variant.case if isinstance(variant, VariantWithCase) else shared)
            try:
                checked = checker.check(_as_variant(variant))
            except Exception as error:
                rows[name] = refused(name, error)
                require_working(place, f"the variant {name!r}", rows[name].reason)
                continue
            facts: dict[str, Any] = {"first_call_us": checked.first_call_us}
            if closeness := checked.closeness:
                facts |= {"max_error": closeness.max_error, "inexact": closeness.inexact}
            facts |= explain(checked.launches, instructions or {})
            rows[name] = Row(name, "ok", is_on_host=checked.is_on_host, facts=facts)
            entries.append(Entry.of(name, checked, place))
            del checked
        del checker, checker_of
        place.release_spare_memory(SPARE_BYTES)

        options = {"cold": cache == "cold", "band": band, "budget": budget, "seed": seed}
        outcome, doubts = time_with_ceilings(place, entries, moved, call_every, options)
        rows |= {name: replace(rows[name], reason=why) for name, why in doubts.items()}
        arithmetic = None
        if flops and peak_gflops:
            arithmetic = "peak rate", flops / peak_gflops / 1e3
        elif flops and entries:
            arithmetic = "FMA rate", flops / fma_flops_per_us(place)

    rows |= {entry.name: refused(entry.name, entry.error) for entry in entries if entry.error}
    samples = [
        Sample(entry.name, metric, number, us)
        for entry in entries
        for metric, rounds in entry.samples.items()
        for number, times in rounds.items()
        for us in times
    ]
    conditions = Conditions(
        device=f"{place.name} ({place.info.runtime})",
        is_cpu=place.info.is_cpu,
        cache=cache,
        band=band,
        stop=outcome.stop,
        seed=seed,
        nbytes=nbytes,
        flops=flops,
        arithmetic=arithmetic,
        tick_us=0.0 if place.info.is_cpu else tick_of(s.us for s in samples if s.metric == DEVICE),
    )
    return Comparison(list(rows.values()), samples, outcome.clocks, conditions)


def _as_variant(variant: Any) -> Variant:
    if isinstance(variant, Variant):
        return variant
    return Variant(Kernel(variant) if is_kernel(variant) else variant)


def require_working(device: Device, culprit: str, cause: str) -> None:
    """After an illegal access a GPU refuses everything, and the others would be blamed."""
    try:
        device.synchronize()
    except Exception as error:
        raise RuntimeError(
            f"{culprit} left {device.id} unusable until Python is restarted: {cause}"
        ) from error


def refused(name: str, error: Exception) -> Row:
    if isinstance(error, WrongResult):
        return Row(name, "wrong", str(error), has_wrong_values=isinstance(error, WrongValues))
    if isinstance(error, Unavailable):
        return Row(name, "unavailable", str(error))
    return Row(name, "failed", f"{type(error).__name__}: {error}")


def check_arguments(variants: Any, args: Any, reference: Any, cache: str) -> None:
    if not isinstance(variants, Mapping):
        raise TypeError("variants must be a dict of callables by name")
    if not variants:
        raise ValueError("variants is empty")
    for name, variant in variants.items():
        if not isinstance(name, str) or not (
            callable(variant) or isinstance(variant, Variant) or is_kernel(variant)
        ):
            raise TypeError(f"variants[{name!r}] must be a callable or a kernel, named by a string")
        if name in CEILINGS:
            raise ValueError(f"variants[{name!r}] has the name of one of the ceilings")
    if not isinstance(args, list | tuple):
        raise TypeError("args must be a tuple; for one argument, write args=(x,)")
    if not (reference is None or callable(reference) or isinstance(reference, Variant)):
        raise TypeError(f"reference must be a function of args, not {type(reference).__name__}")
    if cache not in ("cold", "warm"):
        raise ValueError(f"cache must be 'cold' or 'warm', not {cache!r}")


def check_numbers(**numbers: Any) -> None:
    for name, value in numbers.items():
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"{name} must be a finite number, zero or more, not {value!r}")
