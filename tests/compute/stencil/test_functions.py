import math

import numpy as np
import pytest

import perwatt as pw

UNARY = """exp expm1 log log1p log2 log10 sin cos tan tanh sinh cosh arcsin arccos arctan arcsinh
arccosh arctanh cbrt sqrt absolute sign floor ceil trunc rint square reciprocal negative isnan
isfinite""".split()
BINARY = "power arctan2 hypot fmod remainder floor_divide minimum maximum copysign".split()
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, np.inf, -np.inf, np.nan]


def apply_all(names, *arguments):
    """Each function's result, from one kernel."""
    outputs = ", ".join(f"f{n}" for n in range(len(names)))
    operands = ", ".join("xy"[: len(arguments)])
    calls = ", ".join(f"np.{name}({operands})" for name in names)
    formula = eval(f"lambda {outputs}, {operands}: ({calls})", {"np": np})
    return pw.stencil(formula).run(*[arguments[0]] * len(names), *arguments)


def assert_within_ulps(name, result, *arguments):
    dtype = arguments[0].dtype
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(each.astype(np.longdouble) for each in arguments)).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(result, exact, rtol=3 * info.eps, atol=info.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_one_argument_are_right_over_the_whole_range(dtype):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    magnitudes = np.exp(rng.uniform(np.log(info.tiny), np.log(info.max) - 1, 5000))
    edge = math.log(info.max)
    x = np.concatenate(
        [
            *(rng.uniform(-limit, limit, 5000) for limit in (1, 10, 1.2 * edge, 1e4, 1e7)),
            magnitudes * rng.choice([-1, 1], 5000),
            np.arange(1, 5000) * np.pi / 2,
            [*SPECIAL, edge - 0.01, edge + 0.01, info.tiny],
        ]
    ).astype(dtype)
    for name, result in zip(UNARY, apply_all(UNARY, x), strict=True):
        assert_within_ulps(name, result, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_arguments(dtype):
    random = np.random.default_rng(2).uniform(-20, 20, (2, 5000))
    x, y = np.hstack([random, np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))]).astype(dtype)
    for name, result in zip(BINARY, apply_all(BINARY, x, y), strict=True):
        assert_within_ulps(name, result, x, y)


def test_constant_powers():
    x, exponents = np.linspace(0.1, 3, 50), (0, 1, 2, 3, 7, -2, 0.5, 1.5, -2.5, 1 / 3, 40)
    total = pw.stencil(lambda u: sum(u**n / 3.0**n for n in exponents) + 2**u)
    np.testing.assert_allclose(total.run(x), sum(x**n / 3.0**n for n in exponents) + 2**x, 1e-14)


def test_the_log_of_a_subnormal_input():
    x = np.full(16, 1e-310)
    np.testing.assert_allclose(pw.stencil(lambda u: np.log(u)).run(x), np.log(x), 1e-15)


def test_subnormals_are_flushed_only_inside_the_kernel():
    tiny = np.full(16, 1e-300)
    assert pw.stencil(lambda u: u * 1e-10).run(tiny) == pytest.approx(0, abs=1e-307)
    assert (tiny * 1e-10 > 0).all()
