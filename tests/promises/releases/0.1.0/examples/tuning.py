import numpy as np
import kernellab as kl

dev = kl.device()
x = dev.asarray(np.ones((1, 4, 16, 16), np.float32))
with kl.tuning():
    y = kl.conv2d(x, np.ones((4, 4, 1, 1), np.float32))
assert (kl.to_numpy(y) == 4).all()

def repeated(x, out, parts):
    kl.concat([kl.concat([x] * parts)] * (8 // parts), out=out)


x = dev.asarray(np.random.default_rng(0).random(1 << 16, np.float32))
tuned = kl.tune(repeated, {"parts": [8, 3, 1]}, (x,), source=[], reference=lambda x: np.tile(x, 8))
print(tuned.best, tuned.frame, sep="\n")
assert tuned.frame.status[1] == "failed"  # 3 does not divide 8.
