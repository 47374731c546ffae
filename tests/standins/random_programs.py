"""Random formulas, boundaries and fields, with the results that plain NumPy gives."""

import random

import numpy as np
import pytest

import perwatt as pw
from standins.plain_stencil import sweep

BOUNDARIES = ["fixed", "periodic", "zero-gradient"]
REDUCE = {"sum": (np.sum, 0), "min": (np.min, np.inf), "max": (np.max, -np.inf)}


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
    def __init__(self, rng, dimensions, radii):
        radius = rng.choice(radii)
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


class Program:
    def __init__(self, seed, radii=(1, 1, 2, 4, 9, 18), boundaries=BOUNDARIES):
        rng = self.rng = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.dimensions = rng.choice([1, 2, 3, 3])
        self.dtype = rng.choice([np.float32, np.float64])
        self.stages = [Stage(rng, self.dimensions, radii) for _ in range(rng.choice([1, 1, 2]))]
        self.stencil = pw.sequence(*(stage.stencil for stage in self.stages))
        self.boundary = tuple(rng.choices(boundaries, k=self.dimensions))
        self.updated = list(dict.fromkeys(name for stage in self.stages for name in stage.updates))

    def fields(self, shape):
        """`c` is broadcast along some axes."""
        flat = tuple(self.rng.choice([n, n, n, 1]) for n in shape)
        return {
            name: self.values.uniform(-1, 1, size).astype(self.dtype)
            for name, size in {"u": shape, "v": shape, "c": flat}.items()
        }

    def check(self, start, steps, *ways):
        """Each way, a set of options, gives NumPy's results, and all give the very same fields."""
        untouched = {name: field.copy() for name, field in start.items()}
        fields = start | {"k": 0.375}
        for _ in range(steps):
            totals = [
                total for stage in self.stages for total in stage.apply(fields, self.boundary)
            ]

        tolerance = 500 * float(np.finfo(self.dtype).eps)
        expected = pytest.approx(totals, rel=tolerance, abs=tolerance * start["u"].size ** 0.5)
        first = {}
        for way in ways:
            results = self.stencil.run(**start, k=0.375, steps=steps, boundary=self.boundary, **way)
            results = results if isinstance(results, tuple) else (results,)
            for name, field in zip(self.updated, results, strict=False):
                assert field.dtype == self.dtype
                np.testing.assert_allclose(field, fields[name], rtol=0, atol=tolerance)
                np.testing.assert_array_equal(field, first.setdefault(name, field))
            found = list(results[len(self.updated) :])
            assert found == expected, f"{found} != {totals}"
        for name, field in start.items():
            np.testing.assert_array_equal(field, untouched[name])
