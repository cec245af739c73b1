"""Plan the tensor-core kernels."""

from kernellab._arithmetic import ceil_div
from kernellab.devices.errors import Unavailable
from kernellab.kernels.gemm.problem import (
    ALIGNMENT,
    TENSOR_TYPES,
    Order,
    Plan,
    Problem,
    Target,
    with_operands,
)

HOPPER_RUNGS = ("wgmma_tma", "producer_consumer", "persistent", "clusters")
RUNGS = ("mma_sync", *HOPPER_RUNGS)
LINE = 128
"""Bytes of k in a step."""
TILES = ((128, 256), (128, 192), (128, 128), (64, 256), (64, 192), (64, 128), (64, 64))
_MOST_STAGES = 12
_MOST_DEFERRED_PARTS = 4  # Each takes 16 registers.
_BANDS = {2: 16, 4: 8}  # Tiles, by the size of a result; see tile_corner in tensor.h.


def plan(rung: str, problem: Problem, target: Target) -> Plan:
    needed = "mma.sync" if rung == "mma_sync" else "wgmma"
    if needed not in target.instructions:
        gpus = "sm_80 or later" if rung == "mma_sync" else "sm_90"
        raise Unavailable(f"{needed} needs CUDA on {gpus}")
    if problem.dtype not in TENSOR_TYPES:
        raise Unavailable(f"the tensor-core kernels take {', '.join(TENSOR_TYPES)}")

    # K-major comes first: it is all that 8-bit instructions take.
    is_int8 = problem.dtype == "int8"
    a_orders: tuple[Order, ...] = ("C",) if is_int8 or rung == "mma_sync" else ("C", "F")
    b_orders: tuple[Order, ...] = ("F",) if is_int8 else ("F", "C")
    # cp.async can stop inside 16 bytes, but compute-sanitizer takes that for a read of them all.
    problem = with_operands(problem, a_orders, b_orders, ALIGNMENT, whole_lines=rung == "mma_sync")
    defines: dict[str, int | str] = {
        "ELEMENT": problem.dtype.upper(),
        "A_K_MAJOR": problem.a.order(ALIGNMENT, a_orders) == "C",
        "B_K_MAJOR": problem.b.order(ALIGNMENT, b_orders) == "F",
    }
    return (_plan_mma_sync if rung == "mma_sync" else plan_hopper)(rung, problem, target, defines)


def _plan_mma_sync(
    rung: str, problem: Problem, target: Target, defines: dict[str, int | str]
) -> Plan:
    m, n, _ = problem.sizes
    stages, c = 3, problem.c
    defines |= {
        "THREADS": 128,
        "TILE_M": 128,
        "TILE_N": 128,
        "STAGES": stages,
        "BAND": _BANDS[c.itemsize],
    }
    defines["C_PAIRS"] = n % 2 == 0 and c.pitch("C", 2 * c.itemsize) is not None
    return Plan(rung, problem, defines, ceil_div(m, 128) * ceil_div(n, 128), stages * 256 * LINE)


def plan_hopper(
    rung: str,
    problem: Problem,
    target: Target,
    defines: dict[str, int | str],
    tile: tuple[int, int] | None = None,
) -> Plan:
    (m, n, k), c = problem.sizes, problem.c
    cluster = 2 if rung == "clusters" else 1
    tile_m, tile_n = tile or best_tile(problem, target, cluster)
    groups = ceil_div(m, tile_m * cluster) * ceil_div(n, tile_n) * cluster
    deferred = 0
    waves = ceil_div(groups, max(target.compute_units // cluster, 1) * cluster)
    if rung in ("persistent", "clusters") and waves > 1:
        # No more blocks than that many waves need: the rest would only contend with them.
        groups = ceil_div(groups, waves * cluster) * cluster
        parts, steps = tile_n * c.itemsize // LINE, ceil_div(k * problem.a.itemsize, LINE)
        deferred = min(parts, steps, _MOST_DEFERRED_PARTS)
    boxes = 1 if deferred else 2  # Deferred parts are steps apart, so one box is free in time.
    stage_bytes, box_bytes = (tile_m + tile_n) * LINE + 16, boxes * tile_m * LINE
    stages = min(_MOST_STAGES, (target.shared_bytes - box_bytes) // stage_bytes)
    shared_bytes = stages * stage_bytes + box_bytes
    producers = 0 if rung == "wgmma_tma" else 128 if deferred and tile_m == 128 else 32
    defines |= {
        "THREADS": 2 * tile_m + producers,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "STAGES": stages,
        "BOXES": boxes,
        "DEFERRED": deferred,
        "CLUSTER": cluster,
        "BAND": _BANDS[c.itemsize] // cluster,
        "SHARED_BYTES": shared_bytes,
        # Rows of whole 16 bytes only, so that no store is clipped inside one.
        "C_BY_TMA": c.pitch("C", ALIGNMENT) is not None and n * c.itemsize % ALIGNMENT == 0,
    }
    return Plan(rung, problem, defines, groups, shared_bytes)


def best_tile(problem: Problem, target: Target, cluster: int = 1) -> tuple[int, int]:
    return min(TILES, key=lambda tile: cycles(problem, target, tile, cluster))


def cycles(problem: Problem, target: Target, tile: tuple[int, int], cluster: int = 1) -> float:
    """A rough model of the busiest multiprocessor, fitted on an H100."""
    (m, n, k), (height, width) = problem.sizes, tile
    steps = ceil_div(k * problem.a.itemsize, LINE)
    tiles = ceil_div(m, height * cluster) * cluster * ceil_div(n, width)
    multiplying, loading = height * width / 32, (height + width) * LINE / 64
    # Loads overlap with products, but both draw on the same power.
    step = max(multiplying, loading) + loading / 2 + 50
    storing = height * width * problem.c.itemsize / 64
    return ceil_div(tiles, target.compute_units) * (steps * step + storing)
