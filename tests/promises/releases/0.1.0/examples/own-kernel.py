import numpy as np
import kernellab as kl

cuda = """__global__ void twice(const float* x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * x[i];
}"""
opencl = """__kernel void twice(__global const float* x, __global float* out, int n) {
  int i = get_global_id(0);
  if (i < n) out[i] = 2 * x[i];
}"""
x = kl.device().asarray(np.random.default_rng(0).random(1 << 20, np.float32))
mine = cuda if kl.device().id.startswith("cuda") else opencl
result = kl.compare(
    {"mine": mine, "kl.fuse": kl.fuse(lambda x: 2 * x)}, (x,), reference=lambda x: 2 * x
)
print(result)
