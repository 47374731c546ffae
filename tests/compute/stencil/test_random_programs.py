"""Random formulas, shapes, boundaries, step counts and tilings against plain NumPy."""

import os

import pytest
from standins.random_programs import Program

import perwatt as pw

PROGRAMS = int(os.environ.get("PERWATT_RANDOM_PROGRAMS", "40"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_equals_numpy_however_it_is_tiled(seed):
    program = Program(seed)
    rng = program.rng
    block = rng.choice([None, None, 1, 2, 3])
    for trial in range(4):
        longest = {1: [900], 2: [70, 230], 3: [26, 26, 150]}[program.dimensions]
        shape = tuple(
            rng.randint(*((1, 12) if trial == seed % 12 else (n // 2, n))) for n in longest
        )
        steps = rng.choice([1, 2, 3, rng.randint(4, 13)])
        start = program.fields(shape)
        tile = (*(rng.randint(1, 9) for _ in shape[1:]), rng.choice([1, 40, 1000]))
        tiling = pw.Tiling(rng.randint(1, 9), tile, block, staged=rng.random() < 0.5)
        program.check(
            start, steps, {}, {"tiling": tiling, "threads": rng.choice([1, 2, 3, 4, 6, 8])}
        )
