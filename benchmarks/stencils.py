"""Stencils against Devito and pystencils.

perwatt is timed through `run`, from plain NumPy arrays to new ones. Each peer is timed on data that
is already in its own best layout, and computes no reduction. Every contender touches its buffers
just before it is timed, so that none waits for the system to supply pages.
"""

import functools
import inspect
import math
from dataclasses import dataclass, replace

import numpy as np

import perwatt as pw
from benchmarks import formulas
from benchmarks.harness import Case, Contender
from perwatt.workloads import himeno

SCALARS = {"k": 0.1, "omega": 0.8}


@dataclass(frozen=True)
class Setup:
    name: str
    formula: object
    shape: tuple[int, ...]
    radius: int = 1
    dtype: str = "float32"
    steps: int = 100
    ours: object = None  # the formula for perwatt, where it does more than the peers'

    def arguments(self):
        """Random fields, and coefficients with which every scheme is stable."""
        rng = np.random.default_rng(0)
        names = list(inspect.signature(self.formula).parameters)
        field = rng.random(self.shape, self.dtype)
        arrays = {names[0]: field}
        for name in names[1:]:
            if name == "previous":
                arrays[name] = field.copy()
            elif name not in SCALARS:
                arrays[name] = 0.05 + 0.05 * rng.random(self.shape, self.dtype)
        return arrays, {name: SCALARS[name] for name in names if name in SCALARS}

    def contenders(self, threads):
        from benchmarks.peers import devito_stencil, pystencils_stencil

        arrays, scalars = self.arguments()
        stencil, latest = pw.stencil(self.ours or self.formula), []

        def run(steps=self.steps):
            latest.clear()
            latest.append(stencil.run(**arrays, **scalars, steps=steps, threads=threads))

        def answer():
            return latest[0][0] if isinstance(latest[0], tuple) else latest[0]

        yield Contender("perwatt", run, answer, reset=lambda: run(min(self.steps, 10)))
        yield from devito_stencil.contenders(self, arrays, scalars, threads)
        yield from pystencils_stencil.contenders(self, arrays, scalars, threads)

    def case(self):
        size = "x".join(map(str, self.shape))
        name = f"{self.name} {size} fp{np.dtype(self.dtype).itemsize * 8} x{self.steps}"
        updates = math.prod(n - 2 * self.radius for n in self.shape) * self.steps
        return Case(name, updates, "update", 2000 * np.finfo(self.dtype).eps, self.contenders)


@functools.wraps(himeno.relax)
def himeno_field(*args, **named):
    return himeno.relax(*args, **named)[0]


LARGE = [
    Setup("5-point", formulas.five_point, (8192, 8192)),
    Setup("7-point", formulas.seven_point, (512, 512, 512)),
    Setup("27-point", formulas.twenty_seven_point, (512, 512, 512)),
    Setup("wave", formulas.wave, (384, 384, 512), radius=4),
    Setup("variable", formulas.variable_diffusion, (384, 384, 384)),
    Setup("himeno", himeno_field, (256, 256, 512), ours=himeno.jacobi),
]


def resized(flat, solid, **changes):
    return [
        replace(each, shape=flat if len(each.shape) == 2 else solid, **changes) for each in LARGE
    ]


_SETUPS = {
    "stencils": LARGE,
    "stencils-fp64": resized((6000, 6000), (300, 300, 300), dtype="float64"),
    "stencils-odd": resized((7001, 6007), (331, 317, 349)),
    "stencils-one-step": [replace(each, steps=1) for each in LARGE]
    + resized((7001, 6007), (331, 317, 349), steps=1),
    "stencils-small": resized((64, 64), (24, 24, 24)) + resized((500, 500), (64, 64, 64)),
    "stencils-small-one-step": resized((64, 64), (24, 24, 24), steps=1)
    + resized((500, 500), (64, 64, 64), steps=1),
}
SUITES = {
    name: lambda setups=setups: [each.case() for each in setups] for name, setups in _SETUPS.items()
}
