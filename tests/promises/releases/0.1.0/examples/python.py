import numpy as np
import kernellab as kl

dev = kl.device()  # or kl.device("cuda:0"), kl.device("opencl:1")
x = dev.asarray(np.arange(6.0).reshape(2, 3).T)  # keeps the memory order
assert kl.to_numpy(x[::-1]).tolist() == [[2, 5], [1, 4], [0, 3]]  # any strides

left, right = kl.split(x, [1], axis=1)
assert kl.to_numpy(kl.concat([right, left], axis=1)).tolist() == [[3, 0], [4, 1], [5, 2]]

a = dev.asarray(np.full((1, 5), 127, np.int8))
assert kl.to_numpy(kl.matmul(a, a.T)).tolist() == [[80645]]

image, filters = dev.asarray(np.ones((1, 5, 5, 5), np.float32)), np.ones((3, 5, 3, 3), np.float32)
assert (kl.to_numpy(kl.conv2d(image, filters)) == 45).all()

@kl.fuse
def layer(x, bias, scale):
    return kl.relu(x.astype(np.float16) * scale + bias).astype(np.float32)


x, bias = np.float32([[1, -2], [3, 2049]]), np.float16([0, 1])
assert kl.to_numpy(layer(dev.asarray(x), bias, 2.0)).tolist() == [[2, 0], [6, 4096]]
assert (layer(x, bias, 0.3) == layer.__wrapped__(x, bias, 0.3)).all()  # NumPy itself
print(layer.explain(x, bias, 2.0))

def at_once(x, out):
    kl.concat([x, x, x], out=out)


def in_two_steps(x):
    return kl.concat([kl.concat([x, x]), x])


x = dev.asarray(np.random.default_rng(0).random(1 << 18, np.float32))
variants = {"before": in_two_steps, "after": at_once}
result = kl.compare(variants, (x,), reference=lambda x: np.tile(x, 3), nbytes=4 * x.nbytes)
print(result.speedup("after", over="before"))
