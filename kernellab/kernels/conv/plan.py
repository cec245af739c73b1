"""Which kernel runs a convolution, and with what tile."""

from collections.abc import Callable, Iterator

from kernellab.kernels.conv import direct, tensor_cores, tiled, wide_vectors
from kernellab.kernels.conv.problem import Plan, Problem, Target

ROUTES: dict[str, Callable[[Problem, Target], Iterator[Plan]]] = {
    "im2col": tensor_cores.im2col_plans,
    "halo": tensor_cores.halo_plans,
    "wide_vectors": wide_vectors.plans,
    "tiled": tiled.plans,
    "direct": direct.plans,
}
_FEWEST_SHARING_FILTERS = 4


def routes(problem: Problem, target: Target) -> list[str]:
    """Those that the device has and that take this type, best first."""
    found = ["wide_vectors" if target.is_cpu else "tiled", "direct"]
    if tensor_cores.takes(problem):
        needs = {"im2col": "wgmma", "halo": "mma.sync"}
        found[:0] = [route for route in needs if needs[route] in target.instructions]
    return found[::-1] if problem.filters < _FEWEST_SHARING_FILTERS else found


def ranked(route: str, problem: Problem, target: Target) -> list[Plan]:
    """A route's plans, best guess first. There may be none."""
    by_name = {found.name: found for found in ROUTES[route](problem.simplified(), target)}
    return sorted(by_name.values(), key=lambda found: found.cycles)


def default(problem: Problem, target: Target) -> Plan:
    bests = (
        best for route in routes(problem, target) for best in ranked(route, problem, target)[:1]
    )
    return next(bests)
