"""pystencils on aligned arrays of fixed shape, in each of the ways that it can vectorise."""

import math

import pystencils as ps
import sympy
from pystencils.alignedarray import aligned_empty

from benchmarks.harness import Contender

_WORTH_TRYING_SERIAL = 1 << 19


def contenders(setup, arrays, scalars, threads):
    def aligned(values):
        copy = aligned_empty(values.shape, 64, values.dtype.type, setup.radius * values.itemsize)
        copy[...] = values
        return copy

    first, start = next(iter(arrays.items()))
    # A leapfrog overwrites its previous level, which saves a third of the traffic.
    other = "previous" if "previous" in arrays else "following"
    data = {name: aligned(values) for name, values in (arrays | {other: start}).items()}
    fields = {name: ps.Field.create_from_numpy_array(name, values) for name, values in data.items()}
    symbols = {name: sympy.Symbol(name) for name in scalars}
    value = setup.formula(**{name: fields[name] for name in arrays}, **symbols)
    update = ps.Assignment(fields[other].center, value[0] if isinstance(value, tuple) else value)
    turns = (data | scalars, data | scalars | {first: data[other], other: data[first]})

    def reset():
        data[first][...] = data[other][...] = start

    def contender(label, count, vectors=False, streaming=False):
        config = ps.CreateKernelConfig(target=ps.Target.CurrentCPU, default_dtype=setup.dtype)
        config.cpu.openmp.enable, config.cpu.openmp.num_threads = count > 1, count
        options = config.cpu.vectorize
        options.enable = options.assume_aligned = options.assume_inner_stride_one = vectors
        options.use_nontemporal_stores = streaming
        kernel = ps.create_kernel(update, config).compile()

        def run():
            for step in range(setup.steps):
                kernel(**turns[step % 2])

        return Contender(label, run, lambda: turns[setup.steps % 2][first], reset)

    yield contender("pystencils", threads)
    yield contender("pystencils, intrinsics", threads, vectors=True)
    if math.prod(setup.shape) < _WORTH_TRYING_SERIAL:
        yield contender("pystencils, serial", 1)
        yield contender("pystencils, serial intrinsics", 1, vectors=True)
    else:
        yield contender("pystencils, streaming", threads, vectors=True, streaming=True)
