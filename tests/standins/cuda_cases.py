"""Checks of the CUDA target that serve a real card and, on tiny grids, the simulator."""

import math

import numpy as np
import pytest

import perwatt as pw
from standins.random_programs import BOUNDARIES, Program


def random_program(seed, longest, radii):
    """Odd seeds keep to what can be fused: near neighbours, and no zero-gradient edge."""
    program = Program(seed, (1, 1, 2), BOUNDARIES[:2]) if seed % 2 else Program(seed, radii)
    rng = program.rng
    thin = rng.random() < 0.2
    shape = [rng.randint(*((1, 6) if thin else (n // 2, n))) for n in longest[program.dimensions]]
    shape[-1] += -shape[-1] % rng.choice([1, 2, 4, 4])
    tile = tuple(rng.randint(-(-n // 3), n) for n in shape)
    tiling = pw.Tiling(rng.randint(2, 4), tile, rng.choice([None, 1, 2, 3]))
    return program, program.fields(tuple(shape)), rng.randint(1, 9), tiling


def positions(shape, boundary, tiling):
    """Indices, colours and a rim that differs between the sweeps of a sequence."""
    step = (1,) + (0,) * (len(shape) - 1)
    along_x = (0,) * (len(shape) - 1) + (-2,)

    @pw.stencil(red_black=True)
    def first(u):
        return 0.5 * u[step] + sum((axis + 1) * pw.index(axis) for axis in range(len(shape)))

    @pw.stencil(updates=["u", "v"])
    def second(u, v):
        return u[along_x] - v, 0.25 * u

    u, v = np.random.default_rng(3).integers(0, 9, (2, *shape))
    program, options = pw.sequence(first, second), {"steps": 3, "boundary": boundary}
    found = program.run(u, v, **options, device="cuda", tiling=tiling)
    np.testing.assert_array_equal(found, program.run(u, v, **options))


def uniform_values():
    """In fp32, `a + b - a` would be 0."""

    @pw.stencil
    def formula(u, a, b):
        return pw.where((a > b) & (b > 0), u * (a + b - a), -u) + math.erf(b), pw.max(a), pw.sum(1)

    u = np.arange(8, dtype=np.float32)
    for b, factor in ((3.0, 3), (-3.0, -1)):
        field, largest, count = formula.run(
            u, 2.0**40, b, device="cuda", tiling=pw.Tiling(tile=(4,))
        )
        assert field == pytest.approx(factor * u + math.erf(b), rel=1e-6)
        assert (field.dtype, largest, count) == (np.float32, 2.0**40, 8)


def reductions_alone():
    totals = pw.stencil(lambda u: (pw.sum(u), pw.min(u), pw.max(u)))
    u = np.array([[2.0**24, 1, 1], [1, 1, -3]], np.float32)
    options = {"device": "cuda", "tiling": pw.Tiling(tile=(1, 3))}
    assert totals.run(u, **options) == (2.0**24 + 1, -3, 2.0**24)
    u[1, 1] = np.nan
    assert np.isnan(totals.run(u, **options)).all()
