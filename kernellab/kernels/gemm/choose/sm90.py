"""The narrow types on Hopper.

A product with a few rows needs no kernel of its own. A 64-row wgmma goes through a weight about
four times as fast as device memory delivers it, so what counts is that every multiprocessor loads.
"""

from kernellab._arithmetic import ceil_div
from kernellab.kernels.gemm import tensor_cores
from kernellab.kernels.gemm.choose.workspace import moving_cycles
from kernellab.kernels.gemm.problem import (
    ALIGNMENT,
    BFLOAT16_TRIPLES,
    HALF_PAIRS,
    PROMOTED_TYPES,
    Choice,
    Matrix,
    Problem,
    Target,
    slice_counts,
    split,
)
from kernellab.kernels.gemm.tensor_cores import LINE, fitted, step_of, sum_registers, tile_lines

CLUSTER_SLICES = (2, 3, 4, 8)
RESIDENTS = {(64, 128): 2, (64, 64): 3}
"""How many blocks share a multiprocessor when k is short. Wider tiles gain nothing by it."""
_SHARING = tuple(Choice("persistent", tile, 1, most) for tile, most in RESIDENTS.items())
_MEMORY_BYTES_A_CYCLE = 11.3  # For each multiprocessor.
_EMULATION_LAUNCHES = 35_000
_PROMOTION_WAIT, _SECOND_PROMOTION = 200, 80
_CLUSTER_MEETINGS = 1200
_CLUSTER_BYTES_A_CYCLE = 10
_TALL_IN_CLUSTERS = 1.1  # split_k's steps are this much longer with two warpgroups.
_EARLY_LAUNCH, _SLICE_LATENCY = 4000, 30  # Of add_slices.
_WORKSPACE_FACTOR = 2  # The partial sums' trip overlaps with nothing.
_SECTOR = 32
_ACROSS_CACHE_LINES, _ACROSS_SECTORS = 0.25, 1.2  # What fetching such a line costs extra.
_PAIRING = 1000
# With this many slices few blocks read each line, so L2 seldom has it for the second of a pair.
_MANY_SLICES, _PAIRED_IN_MANY_SLICES = 7, 0.85
_MOSTLY_BUSY = 0.7
_TRIM_DOUBT = 1.04
_SMALL_MULTIPLY_ADDS, _SMALL_BYTES = 2**32, 16 << 20  # Some 15 µs.
# A cluster must fit in one group of multiprocessors, and the groups' sizes differ by chip.
SHARE_IN_LARGE_CLUSTERS = 8 / 9  # An H100 has room for only 39 clusters of three.


def has_registers_for(choice: Choice, problem: Problem) -> bool:
    height, width = choice.tile
    # Wider sums are promoted in two halves, and a lone warpgroup would pause twice in each step.
    if problem.dtype in PROMOTED_TYPES and width > 192 and choice.tile != (128, 256):
        return False
    # split_k's two warpgroups get no registers from the producer.
    return choice.rung != "split_k" or height == 64 or sum_registers(problem, width) <= 128


def _tiles(problem: Problem, rung: str = "persistent") -> list[tuple[int, int]]:
    return [tile for tile in tensor_cores.TILES if has_registers_for(Choice(rung, tile), problem)]


def _is_short_batch(problem: Problem, target: Target) -> bool:
    """Its tiles are mostly waiting and storing, which the cost model does not price well."""
    is_short = problem.a.columns <= tensor_cores.SHORT_STEPS * step_of(problem)
    has_room = problem.dtype not in PROMOTED_TYPES  # For two blocks' sums.
    has_waves = problem.tiles((128, 256)) > 2 * target.compute_units
    return bool(problem.batch) and is_short and has_room and has_waves


def _with_long_rows(problem: Problem, height: int) -> Choice:
    """As few tiles across as can be, and no wider than that needs: an overlap is stored twice."""
    n = problem.b.columns
    tile = tensor_cores.untrimmed((height, ceil_div(n, ceil_div(n, 256))))
    pairs_up = tile == (128, 256) and problem.a.rows % (2 * height) == 0  # Then B is fetched once.
    return Choice("clusters" if pairs_up else "persistent", tile)


def passed_over(problem: Problem, target: Target) -> list[Choice]:
    """What `choices` leaves out by a rule of thumb, for tuning to try."""
    if not (_is_short_batch(problem, target) and tensor_cores.is_mostly_stores(problem)):
        return []
    return [_with_long_rows(problem, 64), Choice("persistent", (128, 128)), *_SHARING]


def choices(problem: Problem, target: Target) -> list[Choice]:
    problem, _ = fitted("persistent", problem, target)
    step, units = step_of(problem), target.compute_units
    if _is_short_batch(problem, target):
        if tensor_cores.is_mostly_stores(problem):  # Long rows of C suit the memory best.
            return [_with_long_rows(problem, 128)]
        return [*_SHARING]  # One block's waits and stores overlap with another's work.
    found = []
    for tile in _tiles(problem):
        counts = slice_counts(problem, tile, step, [units])
        found += [Choice("persistent", tile, slices) for slices in sorted(counts)]
        if problem.a.rows > 64:
            counts = slice_counts(problem, (2 * tile[0], tile[1]), step, [units // 2])
            found += [Choice("clusters", tile, slices) for slices in sorted(counts)]
    if tensor_cores.can_trim(problem):
        trimmed = (Choice("persistent", tile) for tile in tensor_cores.trimmed(tensor_cores.TILES))
        found += [choice for choice in trimmed if has_registers_for(choice, problem)]
    # A narrower tile that keeps most multiprocessors busy is cheaper than a cluster's exchange.
    is_busy = any(_MOSTLY_BUSY * units <= problem.tiles(t) <= units for t in _tiles(problem))
    # Each promoted step has a pause, so fewer steps pay.
    if is_busy and problem.dtype not in PROMOTED_TYPES:
        return found
    return found + [
        each for each in _in_clusters(problem) if problem.tiles(each.tile) * each.slices <= units
    ]


def _in_clusters(problem: Problem) -> list[Choice]:
    counts = [n for n in CLUSTER_SLICES if split(problem, n, step_of(problem)).slices == n]
    return [Choice("split_k", tile, n) for tile in _tiles(problem, "split_k") for n in counts]


def best_for(rung: str, problem: Problem, target: Target) -> Choice:
    """split_k splits wherever k has two steps, and no other rung does."""
    found = _in_clusters(problem) if rung == "split_k" else []
    found = found or [Choice(rung, tile) for tile in _tiles(problem)]
    return min(found, key=lambda choice: cycles(choice, problem, target))


def cycles(choice: Choice, problem: Problem, target: Target) -> float:
    problem, _ = fitted("persistent", problem, target)
    (m, n, _), (height, width), (a, b) = problem.sizes, choice.tile, problem[:2]
    sharing_b = 2 if choice.rung == "clusters" else 1
    lines = _lines(m, height, a.nearest_order == "C") * _line_cost(a)
    lines += _lines(n, width, b.nearest_order == "F") * _line_cost(b, sharing_b)
    busy = block_cycles(choice, problem, target, lines)
    if choice.rung == "split_k" and height == 128:
        busy *= _TALL_IN_CLUSTERS
    if choice.rung == "clusters" and choice.slices >= _MANY_SLICES:
        busy *= _PAIRED_IN_MANY_SLICES
    streaming = problem.nbytes / (_MEMORY_BYTES_A_CYCLE * target.compute_units)
    # Whichever is shorter still shows, as the two never overlap perfectly.
    return max(busy, streaming) + 0.15 * min(busy, streaming) + _meeting(choice, problem, target)


def _lines(length: int, tile_length: int, is_k_major: bool) -> int:
    """What a step fetches of an operand. A line past its edge takes TMA twice as long."""
    fetched = tile_lines(length, tile_length, is_k_major)
    return fetched + max(fetched - length, 0) * is_k_major


def _line_cost(operand: Matrix, sharers: int = 1) -> float:
    """A line costs more where it straddles cache lines, and most where it straddles sectors."""
    across_lines, across_sectors = (not operand.order(size) for size in (LINE, _SECTOR))
    return 1 + _ACROSS_CACHE_LINES * across_lines + _ACROSS_SECTORS * across_sectors / sharers


def _meeting(choice: Choice, problem: Problem, target: Target) -> float:
    """What it costs that blocks share a load or a sum."""
    if choice.rung != "split_k":
        moving = _WORKSPACE_FACTOR * moving_cycles(choice.slices, problem, target)
        adding = _EARLY_LAUNCH + moving + _SLICE_LATENCY * choice.slices
        return _PAIRING * (choice.rung == "clusters") + adding * (choice.slices > 1)
    rows = min(choice.tile[0], problem.a.rows)
    finishers = min(ceil_div(rows, 16), choice.slices)
    received = rows * choice.tile[1] * problem.sum_bytes * (choice.slices - 1) / finishers
    return _CLUSTER_MEETINGS + received / _CLUSTER_BYTES_A_CYCLE


def block_cycles(choice: Choice, problem: Problem, target: Target, lines: float) -> float:
    """A rough model of the busiest multiprocessor, fitted on an H100. A step fetches `lines`."""
    k, (height, width) = problem.a.columns, choice.tile
    cluster, units = 2 if choice.rung == "clusters" else 1, target.compute_units
    if choice.rung == "split_k" and choice.slices > 2:
        units = max(round(units * SHARE_IN_LARGE_CLUSTERS), 1)
    steps = ceil_div(k, step_of(problem) * choice.slices)
    tiles = problem.tiles((height * cluster, width)) * cluster * choice.slices
    multiplying, loading = height * width / 32, lines * LINE / 64
    if problem.dtype in (HALF_PAIRS, BFLOAT16_TRIPLES):
        multiplying *= 1.5  # Six instructions, not four.
    if problem.dtype in PROMOTED_TYPES and height == 64:  # No second warpgroup fills the pause.
        multiplying += _PROMOTION_WAIT + width
    if problem.dtype in PROMOTED_TYPES and width == 256:  # Each step is two passes.
        multiplying += _SECOND_PROMOTION
    # Loads overlap with products, but both draw on the same power.
    step = max(multiplying, loading) + loading / 2 + 50
    storing = height * width * problem.c.itemsize / 64
    return ceil_div(tiles, units) * (steps * step + storing) * (_TRIM_DOUBT if width % 64 else 1)


def splitting_cycles(problem: Problem, target: Target) -> float:
    """What an emulated product spends outside the pipeline: three passes over the operands."""
    operands = problem._replace(c=problem.c._replace(rows=0)).nbytes
    return _EMULATION_LAUNCHES + 3 * operands / (_MEMORY_BYTES_A_CYCLE * target.compute_units)


def fetches_ahead(problem: Problem) -> bool:
    """A thin product streams its other operand once, and longer bursts from memory pay."""
    m, n, k = problem.sizes
    return min(m, n) <= 64 and k > tensor_cores.SHORT_STEPS * step_of(problem)


def beats_cublas(problem: Problem, target: Target) -> bool:
    """By what was seen on an H100."""
    m, n, k = problem.sizes
    if problem.dtype == "int8":
        return True
    if all(matrix.order(ALIGNMENT) for matrix in problem[:3]):
        # These take the device about as long either way, and ours takes the host 4 µs less.
        is_small = m * n * k <= _SMALL_MULTIPLY_ADDS and problem.nbytes <= _SMALL_BYTES
        if not problem.batch and (m <= 16 or (is_small and k <= 16 * step_of(problem))):
            return True
        if problem.batch and max(m, n, k) <= 64:  # Several of our blocks share a multiprocessor.
            return True
        # Ours hides a tile's stores behind the next, so it wins where a block has three or more.
        is_widest = best_for("persistent", problem, target).tile == (128, 256)
        has_waves = problem.products * m * n > 2 * 128 * 256 * target.compute_units
        return is_widest and has_waves and min(m, n, k) >= 256
    # Misaligned rows leave cuBLAS an older kernel. Ours repacks them, which must be worth a pass.
    return min(m, n) >= 128 and problem.products * m * n * k >= 2**30
