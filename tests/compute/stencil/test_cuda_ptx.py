"""What can be checked of the CUDA target without a card: its PTX, its choices and its messages."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from standins.command import python

import perwatt as pw
from perwatt.compute.stencil.cuda import visit
from perwatt.errors import InputError
from perwatt.runtime.cuda import card
from perwatt.runtime.libm import LIBRARY

CAPABILITY = (8, 0)
SMALL, LARGE = (8, 16, 32), (256, 256, 256)


@pw.stencil
def heat(u, k):
    around = u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0] + u[0, 0, 1] + u[0, 0, -1]
    return u + k / 3 * (around - 6 * u)


class Recorder(card.Card):
    """A card that keeps the source of each launch, and neither allocates nor runs."""

    def __init__(self):
        self.processors, self.shared_bytes, self.launched = 100, 227 << 10, []

    def selected(self):
        return np.errstate()

    def empty(self, shape, dtype):
        return np.broadcast_to(np.zeros((), dtype), shape)

    def take(self, array, dtype):
        return array

    def to_host(self, array):
        return array

    def kernel(self, source):
        return lambda blocks, arguments: self.launched.append(source)


@pytest.fixture
def launches(monkeypatch):
    def run(stencil, *shapes, dtype=np.float32, **options):
        recorder = Recorder()
        monkeypatch.setattr(visit, "card", lambda number: recorder)
        stencil.run(*(recorder.empty(shape, dtype) for shape in shapes), device="cuda", **options)
        return recorder.launched

    return run


@pytest.fixture
def ptx(monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba.cuda import dispatcher

    from perwatt.runtime.cuda.compiler import to_ptx

    device = SimpleNamespace(compute_capability=CAPABILITY)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    return lambda source: to_ptx(source, CAPABILITY)


def test_a_single_step_in_fp32_moves_whole_vectors_and_has_no_fp64(launches, ptx):
    (text,) = map(ptx, launches(heat, SMALL, k=0.1))
    assert re.search(r"ld\.global\.v4\.[bf]32", text)
    assert re.search(r"st\.global\.v4\.[bf]32", text)
    assert not re.search(r"\.f64|\bcall\b|\.local|\.shared", text)


def test_fused_steps_in_fp32_have_one_barrier_and_no_fp64(launches, ptx):
    (text,) = map(ptx, launches(heat, SMALL, k=0.1, steps=2, tiling=pw.Tiling(2, block=1)))
    assert text.count("bar.sync") == text.count("st.global") > 0
    assert not re.search(r"\.f64|\bcall\b|\.local", text)


def test_no_operation_takes_fp32_to_fp64(launches, ptx):
    # libdevice reduces a large angle with one product in fp64.
    names = set(LIBRARY) - {"sin", "cos", "tan", "erf", "erfc"}
    names |= {"sqrt", "floor", "ceil", "trunc", "rint", "sign", "copysign", "minimum", "remainder"}
    functions = [getattr(np, name) for name in sorted(names)]

    @pw.stencil(red_black=True)
    def formula(u, k):
        total = sum(f(*(u[0], u[1])[: f.nin]) for f in functions)
        return pw.where(~(u > 0.1) & (k < 2) | (u == 3) ^ (u <= k), total / u, -pw.index(0) * k)

    assert ".f64" not in ptx(launches(formula, (9,), k=0.1, boundary="periodic")[0])


def test_reductions_and_angles_compile_in_fp64(launches, ptx):
    @pw.stencil
    def formula(u, v):
        return np.sin(v[1, 0]) + np.tan(v[0, -1]), pw.sum(u), pw.min(v)

    (source,) = launches(formula, (6, 8), (1, 8), dtype=np.float64, boundary="zero-gradient")
    assert re.search(r"st\.global\.v2\.[bf]64", ptx(source))


@pytest.mark.parametrize(
    ("shape", "options", "count"),
    [
        (SMALL, {}, 13),
        (LARGE, {}, 5),
        (LARGE, {"tiling": pw.Tiling(1)}, 13),
        (LARGE, {"boundary": "zero-gradient"}, 13),
        (SMALL, {"tiling": pw.Tiling(2)}, 7),
    ],
)
def test_steps_are_fused_where_that_pays_or_is_asked_for(launches, shape, options, count):
    assert len(launches(heat, shape, k=0.1, steps=13, **options)) == count


def test_a_missing_extra_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(pw.PerwattError, match=r"pip install 'perwatt\[cuda\]'"):
        card._cupy.__wrapped__()


def test_a_missing_card_is_explained(monkeypatch):
    def count():
        raise RuntimeError("cudaErrorNoDevice")

    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(pw.PerwattError, match=r"No NVIDIA GPU.*NoDevice.*perwatt\[cuda\]"):
        card._cupy.__wrapped__()


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", 0])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(InputError, match="is none of 'cpu', 'cuda'"):
        heat.run(np.zeros(SMALL), 0.1, device=device)


def test_the_cpu_refuses_an_array_that_is_on_a_card():
    with pytest.raises(InputError, match="u is on a GPU"):
        heat.run(SimpleNamespace(__cuda_array_interface__={}), 0.1, device="cpu")


def test_a_run_on_the_cpu_loads_no_cuda_module():
    done = python("""
import sys, perwatt as pw
pw.stencil(lambda u: 2 * u).run([1.0, 2.0], device="cpu", steps=0)
print([name for name in sys.modules if "cuda" in name.split(".") or name == "cupy"])
""")
    assert done.stdout == "[]\n", done.stderr
