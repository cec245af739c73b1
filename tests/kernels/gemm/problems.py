from kernellab.devices.view import dense_strides
from kernellab.kernels.gemm.problem import Matrix, Problem, Target

ITEMSIZES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}

VOLTA = Target(80, shared_bytes=96 << 10, has_cublas=True)
TURING = Target(
    40, shared_bytes=64 << 10, instructions=frozenset({"mma.sync.m16n8k8"}), has_cublas=True
)
AMPERE = Target(108, shared_bytes=99 << 10, instructions=frozenset({"mma.sync"}), has_cublas=True)
HOPPER = Target(
    132, shared_bytes=227 << 10, instructions=frozenset({"mma.sync", "wgmma"}), has_cublas=True
)


def float8_problem(m, n, k, b_dtype="", batch=()):
    given = problem(m, n, k, "int8", "CF", batch)
    types = {"dtype": "float8_e4m3fn", "b_dtype": b_dtype, "out_dtype": "bfloat16"}
    return given._replace(c=given.c._replace(itemsize=2), **types)


def problem(m, n, k, dtype, orders="CC", batch=()):
    def dense(rows, columns, order, itemsize):
        strides = (columns, 1) if order == "C" else (1, rows)
        return Matrix(rows, columns, *strides, itemsize, 0, dense_strides(batch, rows * columns))

    size = ITEMSIZES[dtype]
    a, b = dense(m, k, orders[0], size), dense(k, n, orders[1], size)
    return Problem(a, b, dense(m, n, "C", 4 if dtype == "int8" else size), dtype, batch)
