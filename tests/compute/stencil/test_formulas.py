"""What a formula may contain, and how the rest is refused."""

import math
from math import sqrt

import numpy as np
import pytest
from standins.plain_stencil import evaluate

import perwatt as pw

LINE = np.random.default_rng(0).uniform(-1, 1, 67)
GAIN = 2.0


def point_by_point(formula):
    class Near(int):
        def __getitem__(self, offset):
            return float(LINE[(self + offset) % len(LINE)])

    return [formula(Near(i)) for i in range(len(LINE))]


def limiter(a, b):
    if a * b <= 0:
        return 0
    return math.copysign(min(abs(a), abs(b)), a)


def branching(u):
    slope = limiter(u[1] - u[0], u[0] - u[-1])
    if -0.5 < u[0] < 0.5 and not u[2] > 0:
        slope += math.exp(u[0]) * math.pi
    elif u[1] > 0 or u[-1] > 0:
        slope -= sqrt(2 + u[0]) if u[-2] > 0 else math.erf(u[1])
    return slope + max(u[i] for i in range(-9, 10)) + (u[0] > 0) * math.atan2(u[1], u[0])


def test_branches_helpers_and_math_mean_what_they_do_in_python():
    result = pw.stencil(branching).run(LINE, boundary="periodic")
    np.testing.assert_allclose(result, point_by_point(branching), rtol=1e-14)


def test_math_functions_with_more_arguments():
    def formula(u):
        return math.hypot(u[0], u[1], 2) + math.log(2 + u[0], 3) + ((u[0] > 0) & (u[1] > 0))

    result = pw.stencil(formula).run(LINE, boundary="periodic")
    np.testing.assert_allclose(result, point_by_point(formula), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_of_exact_powers_are_exact(dtype):
    n = np.arange(11, dtype=dtype)
    logs = pw.stencil(lambda a, b: (np.log2(a), np.log10(b)))
    np.testing.assert_array_equal(logs.run(8**n, 10**n), [3 * n, n])


def test_a_tie_in_a_comparison_falls_as_in_numpy():
    x = np.arange(300.0)
    result = pw.stencil(lambda u: np.floor(u / 49) + pw.where(u * 0.1 - 0.1 * 3 == 0, 9, 0)).run(x)
    np.testing.assert_array_equal(result, np.floor(x / 49) + 9 * (x == 3))


def test_values_from_outside_the_formula_are_never_stale(monkeypatch):
    weights, offset = [1.0], 0
    from_global = pw.stencil(lambda u: GAIN * u + offset)
    from_list = pw.stencil(lambda u: weights[0] * u)
    ones = np.ones(8)
    assert (from_global.run(ones)[0], from_list.run(ones)[0]) == (2, 1)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    weights[0] = 7
    assert (from_global.run(ones)[0], from_list.run(ones)[0]) == (5, 7)
    offset = 1
    assert from_global.run(ones)[0] == 6


def test_scalars_are_combined_in_double_precision():
    step = pw.stencil(lambda u, dt, dx: u * (dt / dx**2))
    assert step.run(np.ones(8, np.float32), 1e-50, 1e-25) == pytest.approx(1)


def test_index_gives_each_axis():
    where = pw.stencil(
        lambda u: 1e4 * pw.index(0) + 100 * pw.index(1) + pw.index(2) + 0 * u[1, 0, 1]
    )
    z, y, x = np.indices((5, 6, 37))
    result = where.run(np.zeros(z.shape), boundary="periodic")
    np.testing.assert_array_equal(result, 1e4 * z + 100 * y + x)


def test_a_sum_of_many_terms():
    def box(u):
        return sum(u[i, j] for i in range(-12, 13) for j in range(-2, 3)) / 125

    u = np.random.default_rng(1).random((40, 40))
    np.testing.assert_allclose(pw.stencil(box).run(u), evaluate(box, u=u), rtol=1e-14)


def assigns(u):
    u[0] = 1


def shifts_by_a_scalar(u, n):
    return u[n]


def loops_on_data(u):
    x = u[0]
    while x > 1:
        x = x / 2
    return x


def mixes_dimensions(u):
    first = u[0]
    return first + u[0, 1]


def calls_a_bad_helper(u):
    return 2 * bad_helper(u)


def bad_helper(u):
    return np.fft.fft(u[0])


def forgets_to_return(u):
    u[0] + u[1]


def returns_too_much(u):
    return u[0], u[1]


@pytest.mark.parametrize(
    ("formula", "line", "reason"),
    [
        (assigns, "u[0] = 1", "Return the new value"),
        (shifts_by_a_scalar, "return u[n]", "must be constants"),
        (loops_on_data, "while x > 1:", "depends on the data"),
        (mixes_dimensions, "return first + u[0, 1]", "2 offsets here"),
        (calls_a_bad_helper, "return np.fft.fft(u[0])", "fft is not among"),
        (forgets_to_return, "u[0] + u[1]", "returns nothing"),
        (returns_too_much, "return u[0], u[1]", "2 new values for 1"),
        (lambda u: u[0.5], "u[0.5]", "whole numbers"),
        (lambda u: u[1:], "u[1:]", "whole numbers"),
        (lambda u: u[0] * LINE, "u[0] * LINE", "Pass arrays as arguments"),
        (lambda u: u[0] * 1j, "u[0] * 1j", "not complex"),
        (lambda u: np.sum(u), "np.sum(u)", "use pw.sum"),
        (lambda u: u.shape, "u.shape", "AttributeError"),
        (lambda u: int(u[0]), "int(u[0])", "plain number"),
        (lambda u: pw.index(0) & 1, "& 1", "not the bits"),
        (lambda u: math.remainder(u[0], 4), "math.remainder", "not available"),
        (lambda u: math.sqrt(u[0], 4), "math.sqrt", "one argument"),
        (lambda u: u[0] + np.random.normal(), "np.random", "Pass noise as an array"),
        (lambda u, steps: u, "lambda u, steps", "reserved"),
    ],
)
def test_a_refusal_quotes_the_line(formula, line, reason):
    with pytest.raises(pw.StencilError) as caught:
        pw.stencil(formula).run(*[LINE, 1.0][: formula.__code__.co_argcount])
    message, place, quoted = str(caught.value).splitlines()
    assert reason in message
    assert __file__ in place
    assert line in quoted
