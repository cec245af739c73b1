"""How many threads share a row: part of a warp, a block, a cluster, or many blocks in two stages.

The numbers here were chosen on an H100.
"""

from typing import NamedTuple

from kernellab._arithmetic import ceil_div
from kernellab.devices.view import Shape

WARP = 32
MOST_COLUMNS_SUMMED = 16
"""By any thread, where a kernel that goes by rows also sums down its columns."""
MOST_STAGED_BYTES = 24 << 10
_MOST_MAIL_BYTES = 24 << 10  # Of the states that a cluster's blocks send each other.
_CPU_LANES = 256


class Target(NamedTuple):
    """What a schedule needs to know of the device."""

    compute_units: int
    max_threads: int = 1024
    most_cluster: int = 1
    is_cpu: bool = False
    threads_in_a_vector: int = 1


class Needs(NamedTuple):
    """What a schedule needs to know of the step."""

    passes: int
    state_bytes: tuple[int, ...]
    partial_rows: int = 0
    """If it also sums down its columns: into how many rows of partial sums."""
    calls_built_ins: bool = False


class Sharing(NamedTuple):
    team: int
    """The threads of one block that share a row."""
    slots: int
    threads: int
    parts: int = 1
    """The blocks that share it."""
    is_cluster: bool = False
    """They are a cluster. Otherwise each pass is a launch, and leaves its states in memory."""


def _power_above(number: int) -> int:
    return 1 << (max(number, 1) - 1).bit_length()


def team_for(members: int) -> int:
    return _power_above(members) if members <= WARP else ceil_div(members, WARP) * WARP


def by_rows(
    rows: int, vectors: int, lanes: int, slot_bytes: int, needs: Needs, target: Target
) -> Sharing:
    """`slot_bytes` is the registers that one vector of every held operand takes."""
    block, units = min(256, target.max_threads), target.compute_units
    usual, most = max(1, min(8, 64 // slot_bytes)), max(1, min(16, 128 // slot_bytes))

    def sharing(slots: int, parts: int = 1) -> Sharing:
        span = ceil_div(vectors, parts)
        team = min(team_for(max(ceil_div(span, slots), min(span, 8))), target.max_threads)
        threads = team * max(1, min(128, block) // team)
        return Sharing(team, ceil_div(span, team), threads, parts, parts > 1)

    if needs.partial_rows:
        # The sums take registers too, so more work for each thread keeps more blocks resident.
        columns = MOST_COLUMNS_SUMMED * (2 if slot_bytes <= 4 * lanes and vectors > 512 else 1)
        return sharing(max(columns // lanes, 1))
    if vectors <= usual * block and (rows >= units or vectors <= 2 * block):
        if rows * vectors < usual * 1024 * units:
            return sharing(1)
        return sharing(max(usual // 2, 1) if vectors * 2 <= usual * WARP else usual)
    clusters = [2**power for power in range(target.most_cluster.bit_length())]
    if sum(needs.state_bytes) * target.most_cluster > _MOST_MAIL_BYTES:
        clusters = [1]
    if needs.passes > 1 or rows < units:
        # Small blocks first: while one waits for its team, the others on its unit load.
        filling = [parts for parts in clusters if rows * parts >= units] or clusters[-1:]
        for slots, threads in ((usual, 256), (usual, 512), (most, 512), (most, 1024)):
            for parts in filling:
                if vectors <= slots * min(threads, target.max_threads) * parts:
                    return sharing(slots, parts)
    if rows < 4 * units and vectors >= 2 * usual * block and 2 * block <= target.max_threads:
        block *= 2
    # Short-lived blocks even out the units' speeds, if merging their states costs little.
    waves = 16 if max(needs.state_bytes) <= 8 else 1
    alone = Sharing(block, max(1, 64 // slot_bytes), block)
    return _streamed(alone, rows, vectors, clusters[-1], target, waves)


def through_shared_memory(vectors: int, slot_bytes: int, target: Target) -> Sharing | None:
    """For rows so short that they are best loaded a block's worth at a time."""
    threads = min(128, target.max_threads)
    slots = min(16, MOST_STAGED_BYTES // (threads * slot_bytes))
    team = _power_above(ceil_div(vectors, max(slots, 1)))
    return Sharing(team, ceil_div(vectors, team), threads) if threads >= 16 * team else None


def by_columns(
    across: int, length: int, lanes: int, slot_bytes: int, needs: Needs, target: Target
) -> Sharing:
    threads = 1 << min(256, target.max_threads).bit_length() - 1
    slots = max(1, min(64 // slot_bytes, length))
    teams = min(_power_above(across), 16 if lanes > 1 else WARP, threads)
    team = min(threads // teams, _power_above(ceil_div(length, slots)))
    mail = sum(needs.state_bytes) * lanes * (threads // team) * target.most_cluster
    cluster = target.most_cluster if mail <= _MOST_MAIL_BYTES else 1
    blocks = ceil_div(across, threads // team)
    # Narrow loads need every thread that a unit can hold, to have enough bytes in flight.
    crowded = target._replace(compute_units=target.compute_units * (2 if lanes == 1 else 1))
    return _streamed(Sharing(team, slots, threads), blocks, length, cluster, crowded)


def _streamed(
    alone: Sharing, blocks: int, vectors: int, cluster: int, target: Target, waves: int = 1
) -> Sharing:
    """With each row cut into enough parts to fill the device."""
    turns = vectors // (alone.team * alone.slots)
    wanted = min(1024 * target.compute_units // (alone.threads * blocks), turns)
    if wanted < 2:
        return alone
    if cluster > 1 and (wanted < 2 * cluster or blocks * cluster >= 1.5 * target.compute_units):
        return alone._replace(parts=min(cluster, 1 << wanted.bit_length() - 1), is_cluster=True)
    return alone._replace(parts=min(wanted * waves, turns))


def suits_work_items(rows: int, reduced: Shape, needs: Needs, target: Target) -> bool:
    """Intel's compiler vectorises a call of a built-in function only across work-items."""
    is_long = 1 < target.threads_in_a_vector <= reduced[-1] // 8
    return needs.calls_built_ins and is_long and rows >= target.compute_units


def cpu_lanes(kept: Shape, reduced: Shape, by_columns: bool) -> int:
    """Each has a state. Merging those at a row's end is too dear for a short row."""
    if by_columns:
        return min(_CPU_LANES, _power_above(kept[-1]))
    return 32 if reduced[-1] >= 256 else 16 if reduced[-1] >= 48 else 8 if reduced[-1] >= 8 else 1


def on_a_cpu(across: int, elements: int, is_a_loop: bool, target: Target) -> Sharing:
    """A work-group for each row, and parts only to give every core some work."""
    if not is_a_loop:
        return Sharing(target.threads_in_a_vector, 1, target.threads_in_a_vector)
    return Sharing(1, 1, 1, max(min(4 * target.compute_units // across, elements >> 16), 1))
