"""Which kernel runs a convolution, and with what tile."""

from collections.abc import Callable, Iterator

from kernellab.kernels.conv import depthwise, direct, tensor_cores, tiled, wide_vectors
from kernellab.kernels.conv.problem import Plan, Problem, Target

ROUTES: dict[str, Callable[[Problem, Target], Iterator[Plan]]] = {
    "im2col": tensor_cores.im2col_plans,
    "halo": tensor_cores.halo_plans,
    "wide_vectors": wide_vectors.plans,
    "depthwise": depthwise.plans,
    "tiled": tiled.plans,
    "direct": direct.plans,
}
_FEWEST_SHARING_FILTERS = 4
_MOST_CANDIDATES = 16


def routes(problem: Problem, target: Target) -> list[str]:
    """Those that the device has and that take this type, best first."""
    found = ["wide_vectors" if target.is_cpu else "tiled", "direct"]
    if tensor_cores.takes(problem):
        needs = {"im2col": "wgmma", "halo": "mma.sync"}
        usable = [route for route in needs if needs[route] in target.instructions]
        found[:0] = usable if tensor_cores.suits_im2col(problem) else usable[::-1]
    found += ["depthwise"] * target.is_cpu
    return found[::-1] if problem.filters < _FEWEST_SHARING_FILTERS else found


def ranked(route: str, problem: Problem, target: Target) -> list[Plan]:
    """A route's plans, best guess first. There may be none."""
    by_name = {found.name: found for found in ROUTES[route](problem.simplified(), target)}
    return sorted(by_name.values(), key=lambda found: found.cycles)


def default(problem: Problem, target: Target) -> Plan:
    bests = (
        best for route in routes(problem, target) for best in ranked(route, problem, target)[:1]
    )
    return _first(bests, problem)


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
            kinds.setdefault((*each.tile[:3], *each.tile[-2:]), each)
        is_fallback = place and route in ("tiled", "direct")
        found += list(kinds.values())[: 1 if is_fallback else _MOST_CANDIDATES]
    return {each.name: each for each in found}
