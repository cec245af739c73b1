import numpy as np
import pytest

import kernellab as kl
from tests.arrays import assert_same_bits, mirror, random_bits

BASE = random_bits((4, 5, 6, 3), np.float32)
HOSTS = {
    "contiguous": BASE,
    "channels-last": BASE.transpose(0, 3, 1, 2),
    "Fortran": BASE.T,
    "reversed": BASE[::-1, :, ::-1],
    "stepped": BASE[::2, :, 1::3],
    "offset": BASE[1:],
    "broadcast": np.broadcast_to(BASE[0, 0, 0], (7, 3)),
    "empty": BASE[:, :0],
    "zero-dimensional": BASE[1, 2, 3, 1, ...],
}


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_any_strides_survive_the_round_trip(device, host):
    assert_same_bits(device.asarray(host), host)
    assert_same_bits(mirror(device, host), host)


@pytest.mark.parametrize("name", ["contiguous", "channels-last", "Fortran"])
def test_memory_order_is_kept(device, name):
    array = device.asarray(HOSTS[name])
    assert array.strides == kl.to_numpy(array).strides == HOSTS[name].strides


def test_arrays_are_the_back_ends_own(device):
    array = device.asarray(BASE)
    assert type(array).__module__.split(".")[0] in ("cupy", "pyopencl")
    assert_same_bits(array.get(), BASE)
    assert_same_bits(array[1:, ::-2], BASE[1:, ::-2])


def test_an_upload_is_done_with_the_host_array_when_it_returns(device):
    for size in (10, 1 << 20):
        host = np.ones(size, np.int32)
        array = device.asarray(host)
        host[:] = 2
        assert (kl.to_numpy(array) == 1).all()


def test_too_large_an_array_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        device.empty((4 * device.info.memory_bytes,), np.uint8)


def test_a_users_own_opencl_queue(device):
    if not device.id.startswith("opencl"):
        pytest.skip("for OpenCL")
    import pyopencl as cl

    context = cl.Context([device.queue.device])
    queue = cl.CommandQueue(context)
    mine = cl.array.to_device(queue, BASE)
    joined = kl.concat([mine, mine])
    assert joined.queue == queue
    assert_same_bits(joined, np.concatenate([BASE, BASE]))
    with pytest.raises(ValueError, match=r"arrays\[1\] and arrays\[0\] are on different"):
        kl.concat([mine, device.asarray(BASE)])

    # That queue has no profiling, so no device time.
    copy = {"copy": lambda x: kl.concat([x])}
    result = kl.compare(copy, (mine,), reference=lambda x: x, budget=0, cache="warm")
    assert result.frame[["status", "metric"]].values.tolist() == [["ok", "call time"]]


@pytest.mark.small
@pytest.mark.parametrize(("start", "stop"), [(0, 256), (3, 9), (100, 400), (128, 129)])
def test_a_fill_sets_its_own_bytes_only(device, start, stop):
    whole, expected = device.put(np.zeros(400, np.uint8)), np.zeros(400, np.uint8)
    device.fill(whole._replace(offset=whole.offset + start, shape=(stop - start,)), 7)
    expected[start:stop] = 7
    assert (device.get(whole) == expected).all()
