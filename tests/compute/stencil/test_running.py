"""Arguments, results, and known solutions."""

import numpy as np
import pytest
from standins.plain_stencil import evaluate, sweep

import perwatt as pw
from perwatt.compute.stencil import tiling
from perwatt.errors import InputError

RNG = np.random.default_rng(0)
GRID = RNG.random((21, 40))


def diffuse(u, k=0.1):
    return u[0, 0] + k * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])


def leapfrog(u, previous, c):
    ring = u[4, 0, 0] + u[-4, 0, 0] + u[0, 4, 0] + u[0, -4, 0] + u[0, 0, 4] + u[0, 0, -4]
    return 2 * u[0, 0, 0] - previous[0, 0, 0] + c[0, 0, 0] * (ring - 6 * u[0, 0, 0]), u[0, 0, 0]


heat = pw.stencil(diffuse)


@pytest.mark.parametrize(
    "u",
    [
        GRID.tolist(),
        np.asfortranarray(GRID),
        GRID[::-1, ::2],
        GRID.astype(">f8"),
        (GRID * 100).astype(int),
        GRID > 0.5,
        np.broadcast_to(GRID[0], GRID.shape),
        GRID[:2, :2],
    ],
)
def test_arrays_as_users_hold_them(u):
    expected = evaluate(diffuse, u=np.array(u, float), k=0.1, steps=3)
    np.testing.assert_allclose(heat.run(u, steps=3), expected, rtol=1e-14)


def test_a_coefficient_may_be_a_number_or_any_array_that_broadcasts():
    single = GRID.astype(np.float32)
    expected = heat.run(single, 0.125)
    for k in (
        np.float32(0.125),
        np.array(0.125),
        [0.125],
        np.full((21, 1), 0.125),
        0 * GRID + 0.125,
    ):
        result = heat.run(single, k)
        assert result.dtype == np.float32
        np.testing.assert_array_equal(result, expected)


def test_no_steps_give_a_copy():
    result = heat.run(GRID, steps=0)
    assert np.array_equal(result, GRID)
    assert not np.shares_memory(result, GRID)


def test_a_run_in_pieces_equals_an_unbroken_one():
    u = RNG.random((90, 333))
    np.testing.assert_array_equal(heat.run(heat.run(u, steps=1), steps=36), heat.run(u, steps=37))


@pytest.mark.parametrize("length", [24, 43, 64])
@pytest.mark.parametrize("steps", [1, 2, 13])
def test_each_field_of_a_leapfrog_keeps_its_own_rim(length, steps):
    fields = dict(zip(("u", "previous", "c"), 0.1 * RNG.random((3, 19, 14, length)), strict=True))
    u, previous = pw.stencil(leapfrog).run(**fields, steps=steps)
    for _ in range(steps):
        sweep(leapfrog, fields, "fixed")
    np.testing.assert_allclose([u, previous], [fields["u"], fields["previous"]], atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "steps"),
    [((3_000_001,), 30), ((1 << 21,), 1), ((40, 70_000), 9), ((70, 200, 256), 12)],
)
def test_grids_beyond_the_caches_with_the_default_tiles(shape, steps):
    offsets = [
        tuple(row) for row in np.vstack([np.eye(len(shape)), -np.eye(len(shape))]).astype(int)
    ]

    def mean(u):
        return sum(u[offset] for offset in offsets) / len(offsets)

    u = RNG.random(shape)
    expected = u
    for _ in range(steps):
        rolled = (np.roll(expected, shift, axis) for axis in range(u.ndim) for shift in (1, -1))
        expected = sum(rolled) / len(offsets)
    result = pw.stencil(mean).run(u, steps=steps, boundary="periodic")
    assert np.abs(result - expected).max() < 1e-14


@pytest.mark.parametrize("boundary", ["periodic", "zero-gradient"])
def test_closed_boundaries_conserve_heat(boundary):
    assert heat.run(GRID, steps=500, boundary=boundary).sum() == pytest.approx(GRID.sum(), 1e-13)


def test_diffusion_converges_at_second_order():
    def error(n):
        u = np.outer(*[np.sin(np.linspace(0, np.pi, n + 1))] * 2)
        return np.abs(heat.run(u, 0.1, steps=n * n // 4) - u * np.exp(-0.05 * np.pi**2)).max()

    assert error(32) / error(64) == pytest.approx(4, rel=0.01)


def test_red_black_converges_twice_as_fast_as_jacobi():
    def relax(u):
        new = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
        return new, pw.max(abs(new - u[0, 0]))

    u = np.outer(*[np.sin(np.linspace(0, np.pi, 33))] * 2)
    for red_black, power in ((False, 1), (True, 2)):
        solver = pw.stencil(relax, red_black=red_black)
        rate = solver.run(u, steps=31)[1] / solver.run(u, steps=30)[1]
        assert rate == pytest.approx(np.cos(np.pi / 32) ** power, rel=1e-10)


def test_a_staggered_pair_carries_a_pulse_once_round():
    magnetic = pw.stencil(lambda h, e: h[0] + e[1] - e[0])
    electric = pw.stencil(lambda e, h: e[0] + h[0] - h[-1])
    e = np.exp(-(np.linspace(-5, 5, 200) ** 2))
    _, after = pw.sequence(magnetic, electric).run(h=-e, e=e, steps=200, boundary="periodic")
    np.testing.assert_allclose(after, e, atol=1e-12)


def test_reductions_alone_are_summed_in_fp64_and_show_a_nan():
    totals = pw.stencil(lambda u: (pw.sum(u), pw.min(u), pw.max(u)))
    u = np.full(3_000_001, 0.1, np.float32)
    assert totals.run(u) == pytest.approx((u.size * float(u[0]), u[0], u[0]), rel=1e-10)
    u[-3] = np.nan
    assert np.isnan(totals.run(u)).all()


@pytest.mark.parametrize("options", [{"tile": (0, 8)}, {"tile": 4}, {"depth": 1.5}])
def test_a_tiling_takes_only_positive_whole_numbers(options):
    with pytest.raises(InputError, match="positive"):
        pw.Tiling(**options)


@pytest.mark.parametrize(("shape", "steps"), [((48, 64), 1), ((30, 40, 64), 1), ((30, 40, 67), 9)])
def test_the_paths_for_large_grids_on_a_processor_with_tiny_caches(shape, steps, monkeypatch):
    """Streaming stores and both kinds of prefetch."""
    monkeypatch.setattr(tiling, "cache_sizes", lambda: (1 << 10, 1 << 12, steps**2 << 12))
    ones = (1,) * len(shape)

    def formula(u):
        return (u[ones] + u[tuple(-n for n in ones)]) / 2

    u = RNG.random(shape)
    results = [pw.stencil(formula).run(u, steps=steps) for _ in range(8)]  # at several addresses
    np.testing.assert_allclose(results, [evaluate(formula, u=u, steps=steps)] * 8, rtol=1e-14)


def test_work_follows_from_the_formula():
    assert heat.work((12, 22), "float32", steps=5) == pw.Work({"fp32": 7 * 200 * 5}, 8 * 264 * 5)
    wrapped = heat.work((10**6, 10**6), boundary="periodic", scalars=())
    assert wrapped == pw.Work({"fp64": 7 * 10**12}, 24 * 10**12)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([GRID[0]], {}, "reads in 2 dimensions"),
        ([GRID[:0]], {}, "none of them empty"),
        ([GRID, GRID.T], {}, r"k has shape \(40, 21\)"),
        ([GRID * 1j], {}, "real numbers"),
        ([np.ma.masked_less(GRID, 0.5)], {}, "masked array"),
        ([GRID, "0.1"], {}, "not str"),
        ([1.0], {}, "must be an array"),
        ([], {}, "u is missing"),
        ([GRID], {"kappa": 1}, "kappa is not expected"),
        ([GRID], {"steps": -1}, "steps must be"),
        ([GRID], {"steps": 2.5}, "steps must be"),
        ([GRID], {"boundary": "wrap"}, "'periodic'"),
        ([GRID], {"boundary": ["fixed"]}, "each of the 2 axes"),
        ([GRID], {"threads": "2"}, "threads must be"),
        ([GRID], {"threads": 0}, "threads must be"),
        ([GRID], {"tiling": pw.Tiling(tile=[8])}, "each axis"),
        ([np.broadcast_to(1.0, (10**6, 10**6))], {}, "of memory"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        heat.run(*arguments, **options)
