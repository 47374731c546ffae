"""The CUDA target on a real card."""

import os

import numpy as np
import pytest
from standins import cuda_cases
from standins.command import python

import perwatt as pw
from perwatt.compute.stencil.operations import OPERATIONS
from perwatt.errors import InputError
from perwatt.runtime.cuda.card import CudaError, card

pytestmark = pytest.mark.gpu

PROGRAMS = int(os.environ.get("PERWATT_RANDOM_PROGRAMS", "16"))


@pw.stencil
def heat(u, k):
    return u[0, 0] + k * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])


@pytest.fixture(autouse=True)
def cupy():
    try:
        return card().arrays
    except CudaError:
        pytest.skip("no NVIDIA GPU, or no CuPy")


@pytest.fixture
def u():
    return np.random.default_rng(0).random((60, 200), np.float32)


def assert_diffused(found, u, steps=3):
    found = found if isinstance(found, np.ndarray) else found.get()
    np.testing.assert_allclose(found, heat.run(u, 0.1, steps=steps), rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_equals_numpy_however_it_is_tiled(seed):
    longest = {1: [3000], 2: [70, 700], 3: [26, 40, 150]}
    program, start, steps, tiling = cuda_cases.random_program(seed, longest, (1, 1, 2, 4, 9, 18))
    program.check(start, steps, {"device": "cuda"}, {"device": "cuda", "tiling": tiling})


@pytest.mark.parametrize(
    ("shape", "boundary"),
    [((21, 45, 132), "periodic"), ((45, 531), ("periodic", "fixed")), ((999,), "zero-gradient")],
)
@pytest.mark.parametrize("depth", [1, 3])
def test_indices_and_colours(shape, boundary, depth):
    cuda_cases.positions(shape, boundary, pw.Tiling(depth))


def test_uniform_values_are_worked_out_in_fp64():
    cuda_cases.uniform_values()


def test_reductions_add_in_fp64_and_pass_on_nan():
    cuda_cases.reductions_alone()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_equals_numpy(dtype):
    special = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, np.inf, -np.inf, np.nan]
    random = np.random.default_rng(2).uniform(-20, 20, (2, 5001)) * np.geomspace(1e-3, 1, 5001)
    x, y = np.hstack([random, np.reshape(np.meshgrid(special, special), (2, -1))]).astype(dtype)
    names = [name for name in OPERATIONS if not name.startswith(("bitwise", "invert"))]
    functions = [f for name in names if isinstance(f := getattr(np, name, None), np.ufunc)]
    outputs = ", ".join(f"f{number}" for number in range(len(functions)))
    formula = eval(
        f"lambda {outputs}, x, y: [f(*(x, y)[: f.nin]) for f in all]", {"all": functions}
    )
    results = pw.stencil(formula).run(*[x] * len(functions), x, y, device="cuda")
    for function, found in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(*np.longdouble([x, y][: function.nin])).astype(dtype)
        tolerance = {"rtol": 5 * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
        np.testing.assert_allclose(found, exact, **tolerance, err_msg=function.__name__)


@pytest.mark.parametrize("boundary", ["fixed", "periodic"])
@pytest.mark.parametrize("shape", [(2100, 2500), (150, 170, 260)])
def test_the_default_fusing_of_a_large_grid_changes_no_bit(shape, boundary):
    offsets = [tuple(row) for sign in (1, -1) for row in sign * np.eye(len(shape), dtype=int)]
    smooth = pw.stencil(lambda u: 0.4 * u + 0.1 * sum(u[offset] for offset in offsets))
    u = np.random.default_rng(1).random(shape, np.float32)
    options = {"steps": 19, "boundary": boundary}
    fused = smooth.run(u, **options, device="cuda")
    np.testing.assert_array_equal(
        fused, smooth.run(u, **options, device="cuda", tiling=pw.Tiling(1))
    )
    np.testing.assert_allclose(fused, smooth.run(u, **options), rtol=1e-5)


def test_numpy_in_gives_numpy_out(u):
    for steps in (0, 3):
        found = heat.run(u, k=0.1, steps=steps, device="cuda:0")
        assert type(found) is np.ndarray
        assert_diffused(found, u, steps)


def test_a_cupy_array_is_used_where_it_is(cupy, u):
    given, pool = cupy.asarray(u), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        found = heat.run(given, cupy.asarray(0.1))
    assert type(found) is cupy.ndarray
    assert pool.total_bytes() < 1.5 * u.nbytes
    assert_diffused(found, u, 1)
    np.testing.assert_array_equal(given.get(), u)
    assert heat.run(given, 0.1, steps=0).data.ptr != given.data.ptr


def test_views_that_are_strided_or_unaligned(cupy, u):
    assert_diffused(heat.run(cupy.asarray(u).T[::2], 0.1, steps=3), u.T[::2])
    shifted = cupy.asarray(np.append(u[0, 0], u))[1:].reshape(u.shape)
    assert_diffused(heat.run(shifted, 0.1, steps=3), u)


def test_host_and_card_arrays_mix(cupy, u):
    scaled = pw.stencil(lambda u, c: u * c).run(cupy.asarray(u), np.arange(60)[:, None])
    np.testing.assert_array_equal(scaled.get(), u * np.arange(60, dtype=np.float32)[:, None])


@pytest.mark.parametrize("protocol", ["current stream", "interface", "dlpack"])
def test_a_run_waits_for_the_stream_that_fills_its_array(cupy, u, protocol):
    source, given, busy = cupy.asarray(u), cupy.zeros_like(u), cupy.ones((8192, 8192), "float32")
    heat.run(source, 0.1, steps=3).get()  # compiling would give the stream time to finish
    stream = cupy.cuda.Stream(non_blocking=True)

    class Interface:
        __cuda_array_interface__ = given.__cuda_array_interface__ | {"stream": stream.ptr}

    class Dlpack:
        __dlpack_device__ = given.__dlpack_device__

        def __dlpack__(self, **options):
            with stream:
                return given.__dlpack__(**options)

    with stream:
        busy @ busy @ busy
        given[...] = source
    with stream if protocol == "current stream" else cupy.cuda.Stream(non_blocking=True):
        passed = {"interface": Interface(), "dlpack": Dlpack()}.get(protocol, given)
        assert_diffused(heat.run(passed, 0.1, steps=3), u)


def test_a_torch_tensor(u):
    torch = pytest.importorskip("torch")
    found = torch.from_dlpack(heat.run(torch.from_numpy(u).cuda(), 0.1, steps=3))
    assert_diffused(found.cpu().numpy(), u)
    with pytest.raises(InputError, match="u cannot be used as a CUDA array"):
        heat.run(torch.ones(5, 5, device="cuda", requires_grad=True), 0.1)


def test_bad_input_is_refused(cupy, u):
    with pytest.raises(InputError, match="no cuda:99"):
        heat.run(u, 0.1, device="cuda:99")
    with pytest.raises(InputError, match="u cuda:0, device= cuda:1"):
        heat.run(cupy.asarray(u), 0.1, device="cuda:1")
    with pytest.raises(InputError, match="real numbers"):
        heat.run(cupy.asarray(u, complex), 0.1)
    with pytest.raises(InputError, match="positive whole"):
        heat.run(u, 0.1, device="cuda", tiling=pw.Tiling(0))


def test_kernels_are_kept_and_a_damaged_one_is_rebuilt(tmp_path):
    script = """
import sys, numpy as np, perwatt as pw
doubled = pw.stencil(lambda u: 2 * u).run(np.arange(4), device="cuda")
print(doubled.sum(), "perwatt.runtime.cuda.compiler" in sys.modules)
"""

    def output():
        return python(script, env=os.environ | {"PERWATT_CACHE": str(tmp_path / "cache")}).stdout

    assert [output(), output()] == ["12.0 True\n", "12.0 False\n"]
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert output() == "12.0 True\n"
