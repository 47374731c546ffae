"""Random formulas, shapes, boundaries, step counts and tilings against plain NumPy."""

import os
import random

import numpy as np
import pytest
from standins.plain_stencil import sweep

import perwatt as pw

BOUNDARIES = ["fixed", "periodic", "zero-gradient"]
REDUCE = {"sum": (np.sum, 0), "min": (np.min, np.inf), "max": (np.max, -np.inf)}
PROGRAMS = int(os.environ.get("PERWATT_RANDOM_PROGRAMS", "40"))


def expression(rng, dimensions, radius, depth):
    """Source text for a value that stays within [-1, 1] and is continuous in the fields."""
    if depth == 0:
        offset = [rng.choice([0, rng.randint(-radius, radius)]) for _ in range(dimensions)]
        return f"{rng.choice('uuvc')}[{', '.join(map(str, offset))}]"
    a, b, c = (expression(rng, dimensions, radius, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            f"({a} + {b} + {c}) / 3",
            f"(0.2 * ({a} + {b}) + k * ({c} + {a}) / 4)",
            f"({a} - {b}) / (2 + k)",
            f"({a} * {b})",
            f"pw.where({a} > {b}, {a}, {b})",
            f"np.minimum({a}, abs({b}))",
            f"({a} / (2 + {b} ** 2))",
            f"(np.sqrt(2 + {a}) - 1)",
            f"np.{rng.choice(['sin', 'cos', 'tanh'])}({a})",
            f"(np.exp({a}) / 3)",
        ]
    )


class Stage:
    def __init__(self, rng, dimensions):
        radius = rng.choice([1, 1, 2, 4, 9, 18])
        centre = ", ".join("0" * dimensions)
        self.updates = rng.choice([["u"], ["v"], ["u", "v"], ["v", "u"]])
        values = [expression(rng, dimensions, radius, 3) for _ in self.updates]
        if len(values) == 2 and rng.random() < 0.5:  # a leapfrog, in which buffers change hands
            first, second = self.updates
            values = [f"({values[0].replace(second + '[', 'c[')} - {second}[{centre}]) / 2"]
            values.append(f"{first}[{centre}]")
        self.kinds = rng.sample(list(REDUCE), rng.choice([0, 0, 1, 2]))
        extra = [expression(rng, dimensions, 1, 1) for _ in self.kinds]
        reduced = [f"pw.{kind}({value})" for kind, value in zip(self.kinds, extra, strict=True)]
        self.red_black = rng.random() < 0.2
        self.plain, formula = (
            eval(f"lambda u, v, c, k: ({', '.join(values + rest)},)", {"np": np, "pw": pw})
            for rest in (extra, reduced)
        )
        self.stencil = pw.stencil(formula, updates=self.updates, red_black=self.red_black)

    def apply(self, fields, boundary):
        colours = (0, 1) if self.red_black else (None,)
        halves = [sweep(self.plain, fields, boundary, self.updates, colour) for colour in colours]
        return [
            REDUCE[kind][0](np.concatenate(parts).astype(float), initial=REDUCE[kind][1])
            for kind, *parts in zip(self.kinds, *halves, strict=True)
        ]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_equals_numpy_however_it_is_tiled(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    dimensions = rng.choice([1, 2, 3, 3])
    dtype = rng.choice([np.float32, np.float64])
    stages = [Stage(rng, dimensions) for _ in range(rng.choice([1, 1, 2]))]
    program = pw.sequence(*(stage.stencil for stage in stages))
    boundary = tuple(rng.choices(BOUNDARIES, k=dimensions))
    updated = list(dict.fromkeys(name for stage in stages for name in stage.updates))
    block = rng.choice([None, None, 1, 2, 3])

    for trial in range(4):
        longest = {1: [900], 2: [70, 230], 3: [26, 26, 150]}[dimensions]
        shape = tuple(
            rng.randint(*((1, 12) if trial == seed % 12 else (n // 2, n))) for n in longest
        )
        steps = rng.choice([1, 2, 3, rng.randint(4, 13)])
        flat = tuple(rng.choice([n, n, n, 1]) for n in shape)
        start = {
            name: values.uniform(-1, 1, size).astype(dtype)
            for name, size in {"u": shape, "v": shape, "c": flat}.items()
        }
        untouched = {name: field.copy() for name, field in start.items()}
        fields = start | {"k": 0.375}
        for _ in range(steps):
            totals = [total for stage in stages for total in stage.apply(fields, boundary)]

        tile = (*(rng.randint(1, 9) for _ in shape[1:]), rng.choice([1, 40, 1000]))
        tiling = pw.Tiling(rng.randint(1, 9), tile, block, staged=rng.random() < 0.5)
        usual, tiled = (
            program.run(**start, k=0.375, steps=steps, boundary=boundary, **options)
            for options in ({}, {"tiling": tiling, "threads": rng.choice([1, 2, 3, 4, 6, 8])})
        )
        usual, tiled = (each if isinstance(each, tuple) else (each,) for each in (usual, tiled))
        tolerance = 500 * float(np.finfo(dtype).eps)
        for name, first, second in zip(updated, usual, tiled, strict=False):
            assert first.dtype == dtype
            np.testing.assert_allclose(first, fields[name], rtol=0, atol=tolerance)
            np.testing.assert_array_equal(first, second)
        for results in (usual, tiled):
            expected = pytest.approx(totals, rel=tolerance, abs=tolerance * np.prod(shape) ** 0.5)
            assert list(results[len(updated) :]) == expected
        for name, field in start.items():
            np.testing.assert_array_equal(field, untouched[name])
