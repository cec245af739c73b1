"""Which kernel runs a convolution, and with what tile."""

from collections.abc import Callable, Iterator

from kernellab.kernels.conv import (
    depthwise,
    direct,
    emulated,
    gathered,
    halo,
    pointwise,
    tensor_cores,
    tiled,
    unfolded,
    wide_vectors,
)
from kernellab.kernels.conv.problem import Plan, Problem, Target
from kernellab.kernels.mma import has_mma_sync

ROUTES: dict[str, Callable[[Problem, Target], Iterator[Plan]]] = {
    "im2col": tensor_cores.im2col_plans,
    "halo": halo.plans,
    "pointwise": pointwise.plans,
    "unfolded": unfolded.plans,
    "wide_vectors": wide_vectors.plans,
    "depthwise": depthwise.plans,
    "emulated": emulated.plans,
    "tiled": tiled.plans,
    "gathered": gathered.plans,
    "direct": direct.plans,
}
_RIVALS = ("tiled", "gathered", "emulated")
"""Their cycles are in the same units, so the model chooses between them."""
_FEWEST_SHARING_FILTERS, _FEWEST_STAGED_CHANNELS = 4, 8
_MOST_CANDIDATES = 16
_WITH_FEW_KINDS = ("gathered", "emulated", "pointwise")


def routes(problem: Problem, target: Target) -> list[str]:
    """Those that the device has and that take this type, best first."""
    has_few_filters = problem.filters < _FEWEST_SHARING_FILTERS
    if target.is_cpu:
        found = ["wide_vectors", "direct", "depthwise"]
        return found[::-1] if has_few_filters else found
    found = [*_on_tensor_cores(problem, target), "tiled", "gathered"]
    if "halo" in found and pointwise.takes(simple := problem.simplified()):
        found.insert(0 if pointwise.suits(simple, target) else 1, "pointwise")
    found += ["emulated"] * emulated.takes(problem, target)
    is_light = has_few_filters and problem.channels < _FEWEST_STAGED_CHANNELS
    has_small_groups = problem.groups > 1 and problem.channels in (2, 4)
    if is_light or (has_small_groups and direct.has_lanes(problem, problem.channels)):
        return ["direct", *found]
    return [*found, "direct"]


def _on_tensor_cores(problem: Problem, target: Target) -> list[str]:
    dtype = "bfloat16" if problem.is_bfloat else "float16"
    if not (tensor_cores.takes(problem) and has_mma_sync(target.instructions, dtype)):
        return []
    if tensor_cores.suits_im2col(problem, target):
        order = "im2col", "halo", "unfolded"
    elif problem.channels >= 2 * tensor_cores.CHUNK:
        order = "halo", "im2col", "unfolded"
    elif problem.taps <= problem.stride[0] * problem.stride[1]:  # Its copy is no larger than x.
        order = "unfolded", "halo", "im2col"
    else:
        order = "halo", "unfolded", "im2col"
    return [route for route in order if route != "im2col" or "wgmma" in target.instructions]


def ranked(route: str, problem: Problem, target: Target) -> list[Plan]:
    """A route's plans, best guess first. There may be none."""
    by_name = {found.name: found for found in ROUTES[route](problem.simplified(), target)}
    return sorted(by_name.values(), key=lambda found: found.cycles)


def default(problem: Problem, target: Target) -> Plan:
    def bests() -> Iterator[Plan]:
        for route in routes(problem, target):
            rivals = _RIVALS if route in _RIVALS else (route,)
            found = [best for each in rivals for best in ranked(each, problem, target)[:1]]
            yield from sorted(found, key=lambda best: best.cycles)

    return _first(bests(), problem)


def named(name: str, problem: Problem, target: Target) -> Plan | None:
    """However the model ranks it today."""
    possible = (route for route in routes(problem, target) if name.startswith(route))
    plans = (each for route in possible for each in ranked(route, problem, target))
    return next((each for each in plans if each.name == name), None)


def plainest(problem: Problem, target: Target) -> Plan:
    return _first(direct.plans(problem.simplified(), target), problem)


def _first(plans: Iterator[Plan], problem: Problem) -> Plan:
    if found := next(plans, None):
        return found
    raise ValueError(f"the result has shape {problem.y.shape}: too many outputs for one image")


def candidates(problem: Problem, target: Target) -> dict[str, Plan]:
    """For a search, by name: the default, then each route's best guesses that are not too alike."""
    found = [default(problem, target)]
    for place, route in enumerate(routes(problem, target)):
        kinds: dict[tuple[int, ...], Plan] = {}
        for each in ranked(route, problem, target):
            kinds.setdefault((*each.tile[:3], *each.tile[-2:], each.slices), each)
        is_fallback = place and route in ("tiled", "direct", "unfolded")
        most = _MOST_CANDIDATES // 4 if route in _WITH_FEW_KINDS else _MOST_CANDIDATES
        found += list(kinds.values())[: 1 if is_fallback else most]
    return {each.name: each for each in found}
