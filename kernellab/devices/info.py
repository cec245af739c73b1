"""The facts about a device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Info:
    """What a device is and can do. Plans are made from these facts."""

    name: str
    runtime: str
    driver: str
    is_cpu: bool
    compute_units: int
    memory_bytes: int
    cache_bytes: int
    shared_bytes: int
    max_threads: int
    """In a work-group of a plain kernel. One that needs many registers may allow fewer."""
    parameter_bytes: int
    flat_addresses: bool
    """A view's offset is its address, and a kernel may follow any address."""
    grid_constant: bool
    """A kernel can index a by-value argument without copying it."""
    indexes_arguments: bool = True
    """A kernel can index one at all, with a number that is known only when it runs."""
    has_float64: bool = True
    instructions: frozenset[str] = frozenset()
    """Which of "mma.sync" (with cp.async), "wgmma" (with TMA and clusters) and "avx512" it has.
    sm_75 has "mma.sync.m16n8k8": smaller shapes, with no bfloat16 and no cp.async."""
    has_images: bool = False
    has_half_functions: bool = False
    """OpenCL's built-in functions take half. NVIDIA's has the operators without them."""
    threads_in_a_vector: int = 1
    """How many of a group's threads a CPU's compiler makes the lanes of one vector, at most."""
    threads_per_unit: int = 0
    """How many a compute unit can hold, where that is known."""
    groups_per_unit: int = 0
    shared_bytes_per_unit: int = 0
    reserved_shared_bytes: int = 0
    """What the runtime takes of that for each work-group. Only CUDA tells these three."""
    tensor_core_speedup: int = 0
    """Their peak rate for 16-bit operands over the float32 FMA rate. It doubles for 8 bits."""
    has_timer: bool = True
    """Whether marks have times at all. `Timer.clock_fault` tells if they can be believed."""
    waits_for_all_streams: bool = False
    largest_array_bytes: int | None = None
    pci_address: str | None = None
    partition: str = ""
    """Tells a MIG slice from the others on its card."""
