"""What GPU kernels compute, rounded where they round, each with its answer in float64."""

import ml_dtypes
import numpy as np

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32


def normal(*shape, seed=0, dtype=F32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def product(k, size=64, block=1, through=F32, lost=0):
    """One float32 accumulator for each element, which takes `block` terms at a time."""
    a, b = normal(k, size), normal(k, size, seed=1)
    left, right = (x.astype(through).astype(float)[: k - lost] for x in (a, b))
    sums = np.zeros((size, size), F32)
    for at in range(0, k - lost, block):
        sums = (sums + left[at : at + block].T @ right[at : at + block]).astype(F32)
    return sums, a.astype(float).T @ b.astype(float)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def softmax_by_exp2(spread, shape=(256, 4096)):
    x = normal(*shape) * F32(spread)
    weights = np.exp2((x - x.max(-1, keepdims=True)) * F32(np.log2(np.e)))
    weights[weights < np.finfo(F32).smallest_normal] = 0
    return weights / weights.sum(-1, keepdims=True), softmax(x.astype(float))


def padded_softmax(dtype, rows=64, columns=4050):
    x = normal(rows, columns, dtype=dtype).astype(float)
    padded = np.pad(x, [(0, 0), (0, 4096 - columns)])
    return softmax(padded)[:, :columns].astype(dtype), softmax(x)


def _scores(q, k, causal, scale):
    scores = q @ k.swapaxes(-1, -2) * q.dtype.type(scale / np.sqrt(q.shape[-1]))
    return np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf) if causal else scores


def _operands(count, dtype, length):
    return [normal(4, length, 64, seed=n, dtype=dtype).astype(F32) for n in range(count)]


def attention(dtype=BF16, causal=False, scale=1.0, length=1024):
    """An online softmax over tiles of keys, whose weights are rounded for the second product."""
    q, k, v = _operands(3, dtype, length)
    scores = _scores(q, k, causal, scale)
    top, total, out = np.full((4, length, 1), -np.inf, F32), 0, 0
    for tile in (slice(at, at + 128) for at in range(0, length, 128)):
        old, top = top, np.maximum(top, scores[..., tile].max(-1, keepdims=True))
        weights, shrink = np.exp(scores[..., tile] - top), np.exp(old - top)
        total = total * shrink + weights.sum(-1, keepdims=True)
        out = out * shrink + weights.astype(dtype).astype(F32) @ v[:, tile]
    exact = softmax(_scores(q.astype(float), k.astype(float), causal, 1)) @ v
    return (out / total).astype(dtype), exact


def attention_gradients(dtype, causal, length=512):
    def gradients(q, k, v, dout, rounded):
        weights = softmax(_scores(q, k, causal, 1))
        offset = (dout * rounded(rounded(weights) @ v)).sum(-1, keepdims=True)
        dscores = rounded(weights * (dout @ v.swapaxes(1, 2) - offset)) / 8
        return dscores @ k, dscores.swapaxes(1, 2) @ q, rounded(weights).swapaxes(1, 2) @ dout

    operands = _operands(4, dtype, length)
    got = gradients(*operands, lambda x: x.astype(dtype).astype(F32))
    exact = gradients(*(x.astype(float) for x in operands), lambda x: x)
    return [(one.astype(dtype), other) for one, other in zip(got, exact, strict=True)]


def truncated(shape=(1000, 1000)):
    x = normal(*shape)
    return (x.view(np.uint32) >> 16).astype(np.uint16).view(BF16), x.astype(float)


def scaled(dtype, factor, shape=(100, 1000)):
    x = normal(*shape, dtype=float)
    return (factor * x).astype(dtype), x


def rms_and_slope(actual, expected):
    """Of the error, relative to the answer, in epsilons of the result's type."""
    error = (actual.astype(float) - expected) / float(ml_dtypes.finfo(actual.dtype).eps)
    power = np.sum(expected**2)
    return np.sqrt(np.sum(error**2) / power), np.sum(error * expected) / power
