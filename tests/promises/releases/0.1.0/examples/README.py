import numpy as np
import kernellab as kl

dev = kl.device()
columns = [dev.asarray(np.full((4096, 1), i, np.float32)) for i in range(32)]

result = kl.compare(
    {"ours": kl.concat, "NumPy": kl.Variant(lambda xs, axis: np.concatenate(xs, axis), host=True)},
    args=(columns, 1),
    reference=np.concatenate,
    nbytes=2 * 32 * 4096 * 4,
)
print(result)
print(result.speedup("ours", over="NumPy"))
