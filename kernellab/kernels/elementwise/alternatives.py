"""The other ways to run a step that are worth timing, by name. The planner's own comes first."""

from collections.abc import Callable, Iterator

from kernellab._arithmetic import ceil_div
from kernellab.kernels.elementwise.plan import Plan, Style
from kernellab.kernels.elementwise.schedule import Schedule
from kernellab.kernels.elementwise.sharing import Needs, Sharing, Target, team_for

_THREADS = (128, 256, 512)
_MOST_SCHEDULES = 14
_SMALL_TEAM = 8  # The rules go below this only for rows that are tiny or staged.


def styles(usual: Style, planned: Callable[[Style], Plan], target: Target) -> dict[str, Style]:
    """For a step with no reduction."""
    if target.is_cpu:
        others = [usual._replace(stretch_threads=n) for n in (1, target.threads_in_a_vector)]
    else:
        lanes = planned(usual).form.lanes
        others = [
            usual._replace(most_lanes=max(lanes // fewer, 1), threads=threads)
            for fewer in (1, 2, 4)
            for threads in (*[64, 1024] * (fewer == 1), *_THREADS, usual.threads)
            if threads <= target.max_threads
        ]
    found: dict[str, Style] = {}
    for style in (usual, *others):
        plan = planned(style)
        lanes_each = "" if target.is_cpu else f", lanes={plan.form.lanes}"
        found.setdefault(f"threads={plan.threads}{lanes_each}", style)
    return found


def sharing_of(found: Schedule) -> Sharing:
    form = found.form
    return Sharing(form.team, form.slots, form.threads, found.parts, form.cluster > 1)


def sharings(
    scheduled: Callable[[Target], Schedule], needs: Needs, target: Target
) -> dict[str, Sharing]:
    """For a step with reductions."""
    usual = scheduled(target)
    found = [sharing_of(usual)]
    # What the rules choose for other devices is valid here too, and often another kind of schedule.
    for other in _other_targets(target):
        if (each := scheduled(other)).form.is_a_loop == usual.form.is_a_loop:
            found.append(sharing_of(each))
    if not target.is_cpu:
        found += _other_loads(usual, needs, target)
    return {_name(each): each for each in [*dict.fromkeys(found)][:_MOST_SCHEDULES]}


def _other_targets(target: Target) -> Iterator[Target]:
    for units in (target.compute_units * 4, ceil_div(target.compute_units, 4), 1):
        yield target._replace(compute_units=units)
    if not target.is_cpu:
        yield target._replace(most_cluster=1)
        yield from (target._replace(max_threads=n) for n in _THREADS if n < target.max_threads)


def _other_loads(usual: Schedule, needs: Needs, target: Target) -> Iterator[Sharing]:
    """More or less work for each thread."""
    form, own = usual.form, sharing_of(usual)
    if form.is_held and not form.by_columns:
        for slots in sorted((1, 2, 4, 8, 16), key=lambda n: max(n / form.slots, form.slots / n)):
            team = team_for(max(ceil_div(usual.span, slots), min(form.team, _SMALL_TEAM)))
            for block in _THREADS[: 1 if own.is_cluster else 2]:
                threads = team * max(1, min(block, target.max_threads) // team)
                if threads <= target.max_threads and (threads == team or not own.is_cluster):
                    held = ceil_div(usual.span, team)
                    yield own._replace(team=team, slots=held, threads=threads)
    elif not needs.partial_rows:
        yield from (own._replace(slots=n) for n in (ceil_div(form.slots, 2), form.slots * 2))


def _name(sharing: Sharing) -> str:
    team, slots, threads, parts, is_cluster = sharing
    blocks = f", {'cluster' if is_cluster else 'parts'}={parts}" * (parts > 1)
    return f"team={team}, slots={slots}, threads={threads}{blocks}"
