"""Templates by name, and dynamic shared memory."""

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl

RMS = """#include <cuda_bf16.h>
#include <stdint.h>
#include <float.h>
template <typename T, int BLOCK>
__global__ void rms(const T* __restrict__ x, T epsilon, uint32_t width, T* out) {
  extern __shared__ float squares[];
  x += blockIdx.x * width, out += blockIdx.x * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += BLOCK) sum += float(x[i]) * float(x[i]);
  squares[threadIdx.x] = sum;
  __syncthreads();
  sum = FLT_MIN;
  for (int i = 0; i < BLOCK; i++) sum += squares[i];
  for (int i = threadIdx.x; i < width; i += BLOCK)
    out[i] = float(x[i]) * rsqrtf(sum / width + float(epsilon));
}
__device__ float relu(float v) { return v; }
extern "C" __global__ void relu(double* out) { *out = relu(1.0f); }
namespace mine { static __global__ void plain(size_t n, float4* out) {} }
"""
REVERSE = {
    "CUDA": """__global__ void reverse(const float* x, float* out) {
      extern __shared__ float tile[];
      tile[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
      __syncthreads();
      out += (gridDim.x - 1 - blockIdx.x) * blockDim.x;
      out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
    }""",
    "OpenCL": """kernel void reverse(global const float* x, local float* tile, global float* out) {
      int t = get_local_id(0), size = get_local_size(0);
      tile[t] = x[get_global_id(0)];
      barrier(CLK_LOCAL_MEM_FENCE);
      out[(get_num_groups(0) - 1 - get_group_id(0)) * size + t] = tile[size - 1 - t];
    }""",
}


def rms_reference(x, epsilon, width):
    return (x / np.sqrt((x.astype("d") ** 2).mean(1, keepdims=True) + epsilon)).astype(x.dtype)


@pytest.mark.parametrize("name", ["rms<__nv_bfloat16, threads>", "rms<T, BLOCK>"])
def test_a_template_is_named_and_tuned(device, name):
    x = np.random.default_rng(0).normal(size=(8, 1000)).astype(ml_dtypes.bfloat16)
    kernel = kl.Kernel(
        RMS,
        name,
        items=lambda x, *_, threads, **defines: len(x) * threads,
        shared_bytes=lambda *_, threads, **defines: 4 * threads,
        defines={"T": "__nv_bfloat16"} if "T" in name else {},
    )
    args = (device.asarray(x), 0.25, 1000)
    if device.language != "CUDA":
        with pytest.raises(kl.Unavailable, match="written in CUDA"):
            kernel(*args, out=args[0])
        return
    space = {"threads": [64, 256]} | ({"BLOCK": [64]} if "BLOCK" in name else {})
    where = (lambda threads, BLOCK: threads == BLOCK) if "BLOCK" in name else None
    options = {"source": RMS, "reference": rms_reference, "remember": False, "where": where}
    best = (tuned := kl.tune(kernel, space, args, **options)).best
    assert set(tuned.frame.status) <= {"ok", "dropped"}
    with pytest.raises(TypeError, match="was given an array of float16"):
        kernel(device.asarray(x.astype("e")), *args[1:], out=args[0], **best)


def test_a_define_in_the_name_is_a_macro_too(device):
    if device.language != "CUDA":
        pytest.skip("for CUDA")
    text = """#ifndef SIZE
    #define SIZE 128
    #endif
    template <typename T, int N> __global__ void k(T* out) { out[0] = N, out[1] = SIZE; }"""
    out = device.asarray(np.zeros(2, np.int32))
    assert kl.Kernel(text, "k<T, SIZE>")(out=out, T="int", SIZE=512).tolist() == [512, 512]


def test_a_raw_kernels_types_are_those_for_this_gpu(device):
    if device.language != "CUDA":
        pytest.skip("for CUDA")
    import cupy

    head = 'extern "C" __global__ void k({} a, float* out) {{ *out = a; }}'.format
    text = f"#if __CUDACC_VER_MAJOR__ >= 11\n{head('REAL')}\n#else\n{head('int')}\n#endif"
    kernel = kl.Kernel(cupy.RawKernel(text, "k", ("--define-macro=REAL=float",)))
    assert kernel(3, out=cupy.zeros(1, "f")).item() == 3


def test_dynamic_shared_memory_is_sized_and_tuned(device):
    host = np.arange(256, dtype=np.float32)
    x, text = device.asarray(host), REVERSE[device.language]
    kernel = kl.Kernel(text, threads=32, shared_bytes=lambda x, out, threads: 4 * threads)
    assert (kl.to_numpy(kernel(x, out=device.asarray(host))) == host[::-1]).all()

    most = device.info.shared_bytes
    space = {"shared_bytes": [128, most - 1024, most + 1]}
    options = {"source": text, "reference": lambda x: x[::-1], "remember": False}
    statuses = kl.tune(kl.Kernel(text, threads=32), space, (x,), **options).frame.status
    assert statuses.replace("dropped", "ok").tolist() == ["ok", "ok", "unavailable"]
    with pytest.raises(ValueError, match="shared_bytes must be a whole number"):
        kernel(x, out=x, shared_bytes=-1)


@pytest.mark.filterwarnings("error")
def test_a_forgotten_size_is_pointed_out(device):
    x = device.asarray(np.zeros(32, np.float32))
    with pytest.raises((TypeError, UserWarning), match="as shared_bytes="):
        kl.Kernel(REVERSE[device.language], threads=32)(x, out=x)
