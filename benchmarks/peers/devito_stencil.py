"""Devito, with OpenMP, its advanced optimisations, and the block sizes that its tuner finds."""

import devito
import numpy as np

from benchmarks.harness import Contender

devito.configuration["language"] = "openmp"
devito.configuration["log-level"] = "ERROR"


class _Offsets:
    """A Devito function, read as `u[1, 0]`."""

    def __init__(self, function, grid):
        self.function, self.axes = function, grid.dimensions

    def __getitem__(self, offset):
        moved = {axis: axis + n * axis.spacing for axis, n in zip(self.axes, offset, strict=True)}
        return self.function.subs(moved)


def contenders(setup, arrays, scalars, threads):
    # The fixed rim lies in Devito's halo, so that its loops cover a whole grid.
    order = setup.radius
    grid = devito.Grid(tuple(n - 2 * order for n in setup.shape), dtype=np.dtype(setup.dtype).type)
    (name, field), *coefficients = arrays.items()
    leapfrog = "previous" in arrays
    u = devito.TimeFunction(name="u", grid=grid, space_order=order, time_order=1 + leapfrog)
    terms = {name: u}
    for name, values in coefficients:
        if name == "previous":
            terms[name] = u.backward
        else:
            terms[name] = devito.Function(name=name, grid=grid, space_order=order)
            terms[name].data_with_halo[...] = values
    value = setup.formula(**{name: _Offsets(term, grid) for name, term in terms.items()}, **scalars)
    operator = devito.Operator(devito.Eq(u.forward, value[0] if leapfrog else value))

    def reset():
        u.data_with_halo[...] = field

    reset()
    tuned = operator.arguments(time_m=0, time_M=20, nthreads=threads, autotune="aggressive")
    blocks = {name: size for name, size in tuned.items() if "_blk" in name}
    for label, options in {"Devito": {}, "Devito, tuned": blocks}.items():
        if options or label == "Devito":
            yield Contender(
                label,
                lambda options=options: operator.apply(
                    time_m=0, time_M=setup.steps - 1, nthreads=threads, **options
                ),
                lambda: np.asarray(u.data_with_halo[setup.steps % u.time_size]),
                reset,
            )
