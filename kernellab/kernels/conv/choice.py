import functools
from kernellab.kernels.conv.plan import default
from kernellab.kernels.conv.run import bind, target_of


@functools.cache
def chosen(device, problem):
    return bind(device, problem, default(problem, target_of(device)))
