"""Libraries with no adapter of their own."""

import numpy as np
import pytest

import kernellab as kl


class Foreign:
    """The least that DLPack asks for."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture(autouse=True)
def default(device, monkeypatch):
    monkeypatch.setenv("KERNELLAB_DEVICE", device.id)


def test_any_producer_is_an_operand_or_an_out(device):
    host = np.arange(6, dtype=np.float32).reshape(2, 3)
    for move in [np.array, *[device.asarray] * (device.language == "CUDA")]:
        x, out = Foreign(move(host).T), Foreign(move(np.zeros((3, 3), np.float32)))
        assert (kl.to_numpy(kl.concat([x, x])) == np.concatenate([host.T] * 2)).all()
        assert kl.matmul(x, host, out=out) is out
        assert (kl.to_numpy(out.array) == host.T @ host).all()


def test_jax_arrays_come_back_as_such(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    for place in {jax.devices("cpu")[0], jax.devices()[0]}:
        for dtype in ("float32", "bfloat16"):
            x = jax.device_put(jax.numpy.arange(6, dtype=dtype).reshape(2, 3), place)
            result = kl.matmul(x, x.T)
            assert isinstance(result, jax.Array) and result.device == place
            assert result.tolist() == [[5, 14], [14, 50]] and result.dtype == dtype
    with pytest.raises(TypeError, match="JAX array, which cannot be changed"):
        kl.relu(x, out=x)


def test_numba_arrays_come_back_as_such(device):
    cuda = pytest.importorskip("numba.cuda")
    if device.language != "CUDA" or not cuda.is_available():
        pytest.skip("for CUDA")
    x = cuda.to_device(np.float32([-1, 2]))
    assert kl.relu(x).copy_to_host().tolist() == [0, 2]
    assert kl.relu(x, out=x) is x and x.copy_to_host().tolist() == [0, 2]
