import gc

import numpy as np

import kernellab as kl


def held_bytes(device):
    if device.language == "CUDA":
        import cupy

        return cupy.get_default_memory_pool().total_bytes()
    return device._pool.managed_bytes


def test_cases_of_many_sizes_leave_no_memory_behind(device):
    def measure(columns):
        pieces = [device.asarray(np.ones((1024, columns), np.float32))] * 2
        options = {"reference": np.concatenate, "nbytes": 4 * pieces[0].nbytes, "budget": 0}
        return kl.compare({"ours": lambda pieces: kl.concat(pieces)}, (pieces,), **options)

    gc.collect()
    gc.disable()  # An array that only the collector could free would linger unseen in real use.
    try:
        kept = [measure(1024)]
        device.release_spare_memory(0)
        before = held_bytes(device)
        kept += [measure(columns) for columns in range(1100, 2100, 200)]
        device.release_spare_memory(0)
        assert held_bytes(device) <= before + (1 << 20)
    finally:
        gc.enable()
    assert all(result.rows["ours"].status == "ok" for result in kept)
