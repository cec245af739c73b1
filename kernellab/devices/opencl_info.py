"""What an OpenCL device can do, with corrections where its runtime misreports that."""

from typing import Any

import pyopencl as cl

from kernellab.devices.host_cache import host_cache_bytes
from kernellab.devices.info import Info


def is_intels_cpu_runtime(device: Any) -> bool:
    return bool(device.type & cl.device_type.CPU) and "Intel" in device.platform.name


def read_info(queue: Any) -> Info:
    device = queue.device
    is_llvmpipe = "llvmpipe" in device.name
    # llvmpipe silently ends a work-item's loops after 65,535 iterations. A CPU's plans need more.
    is_cpu = bool(device.type & cl.device_type.CPU) and not is_llvmpipe
    is_intels_runtime = is_intels_cpu_runtime(device)
    # Intel's runtime reports the hardware's width even where it emits narrower code, so the width
    # is believed only on Intel's own CPUs.
    has_avx512 = is_cpu and device.native_vector_width_float >= 16 and "Intel" in device.name
    return Info(
        name=device.name.strip(),
        runtime=f"{device.platform.name}, {' '.join(device.version.split()[:2])}",
        driver=device.driver_version,
        is_cpu=is_cpu,
        compute_units=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        cache_bytes=max(device.global_mem_cache_size, host_cache_bytes() if is_cpu else 0),
        shared_bytes=device.local_mem_size,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        parameter_bytes=device.max_parameter_size,
        flat_addresses=False,
        grid_constant=False,
        indexes_arguments=not is_llvmpipe,  # It takes the process down.
        has_float64="cl_khr_fp64" in device.extensions,
        instructions=frozenset({"avx512"} if has_avx512 else ()),
        has_images=bool(device.image_support),
        has_half_functions="cl_khr_fp16" in device.extensions,
        threads_in_a_vector=device.native_vector_width_float if is_intels_runtime else 1,
        threads_per_unit=_nvidia_threads_per_unit(device),
        largest_array_bytes=device.max_mem_alloc_size,
        has_timer=bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE),
        pci_address=_nvidia_pci_address(device),
    )


def _nvidia_threads_per_unit(device: Any) -> int:
    """From the CUDA programming guide, since OpenCL has no query for it."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return 0
    capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    if capability == (7, 5):
        return 1024
    return 1536 if (8, 0) < capability < (9, 0) or capability >= (11, 0) else 2048


def _nvidia_pci_address(device: Any) -> str | None:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    try:
        domain, bus, slot = device.pci_domain_id_nv, device.pci_bus_id_nv, device.pci_slot_id_nv
    except (AttributeError, cl.Error):
        return None
    return f"{domain:04X}:{bus:02X}:{slot:02X}.0"
