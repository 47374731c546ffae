import numpy as np
import pytest

from perwatt.workloads import himeno

# gosa after three sweeps of Himeno's program: with an fp32 field and an fp64 sum, and all in fp64
KNOWN = {
    (32, 32, 64): (6.229796e-03, 6.229342509e-03),
    (64, 64, 128): (3.296794e-03, 3.295447663e-03),
    (65, 65, 129): (3.221259e-03, 3.221907707e-03),
    (128, 128, 256): (1.693459e-03, 1.692173783e-03),
}


@pytest.mark.parametrize("shape", KNOWN)
def test_the_residual_is_the_known_one(shape):
    single, double = (
        himeno.himeno.run(**himeno.arrays(shape, dtype), omega=himeno.OMEGA, steps=3)[1]
        for dtype in (np.float32, np.float64)
    )
    assert double == pytest.approx(KNOWN[shape][1], rel=1e-9)
    # In fp32 it depends on the order of the terms, by about as much as the two columns differ.
    assert single == pytest.approx(KNOWN[shape][0], rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "gosa"), [((64, 64, 128), 3.295447663e-03), ((256, 256, 512), 8.571036076e-04)]
)
def test_the_exact_solution_gives_the_known_residual(shape, gosa):
    assert himeno.exact(shape, 3)[1] == pytest.approx(gosa, rel=1e-9)


def test_a_sweep_has_34_flops_a_point_and_14_arrays():
    work = himeno.himeno.work((10, 10, 10), np.float32)
    assert (work.flops, work.bytes_moved) == ({"fp32": 34 * 8**3}, 14 * 4 * 10**3)
