"""Stencils on a GPU: bandwidth against a plain copy, the gain from fusing steps, and joules.

    python -m benchmarks.stencils_cuda [--seconds 2] [--only NAME]

Exits with 1 if a target is missed. Nothing else may be using the card.
"""

import statistics
import time
from typing import Any, NamedTuple

import click
import cupy
import numpy as np

import perwatt as pw
from benchmarks import formulas
from perwatt.workloads import himeno

BANDWIDTH_TARGET = 0.85  # of a copy's
FUSING_TARGET = 1.5  # for the 7-point stencil
STEPS = 120
CUBE = (512, 512, 512)


class Case(NamedTuple):
    formula: Any
    shape: tuple[int, ...]
    ranges: list[float]  # each array is random between 0 and this
    scalars: list[float]

    def arguments(self, dtype, shape=None):
        random = cupy.random.default_rng(0).random
        return [random(shape or self.shape, dtype) * top for top in self.ranges] + self.scalars

    @property
    def streams(self):
        """The fewest arrays that a step can move: each is read, and one is written."""
        return len(self.ranges) + 1


CASES = {
    "5-point": Case(formulas.five_point, (16384, 8192), [1], [0.1]),
    "7-point": Case(formulas.seven_point, CUBE, [1], [0.1]),
    "27-point": Case(formulas.twenty_seven_point, CUBE, [1], [0.1]),
    "wave": Case(formulas.wave, CUBE, [1, 1, 0.1], []),
    "variable diffusion": Case(formulas.variable_diffusion, CUBE, [1, 0.1, 0.1, 0.1], []),
    "Himeno": Case(himeno.jacobi, (257, 257, 513), [1, *[0.1] * 3, 1, *[0.1] * 6, 1, 1], [0.8]),
}


def measured(action, seconds):
    """The median time of `action` and its mean energy, from the GPU's own sensor."""
    wait, times_s = cupy.cuda.get_current_stream().synchronize, []
    action()
    with pw.measure(store=False) as region:
        while sum(times_s) < seconds:
            began = time.perf_counter()
            action()
            wait()
            times_s.append(time.perf_counter() - began)
    boards = [part for part in region.reading.parts if part.source == "nvml"]
    energy_j = max((part.energy_j for part in boards), default=np.nan)
    return statistics.median(times_s), energy_j / len(times_s)


def copy_bandwidth(seconds):
    """Bytes read plus bytes written per second, in the driver's copy of 1 GiB."""
    source = cupy.random.default_rng(0).random(1 << 28, np.float32)
    target = cupy.empty_like(source)

    def copies():
        for _ in range(STEPS):
            target.data.copy_from_device_async(source.data, source.nbytes)

    return 2 * source.nbytes * STEPS / measured(copies, seconds)[0]


def rate_and_energy(case, dtype, tiling, seconds):
    """Updates per second and joules per update, after a check against the CPU on a smaller grid."""
    stencil, arguments = pw.stencil(case.formula), case.arguments(dtype)
    small = case.arguments(dtype, (*(n // 8 for n in case.shape[:-1]), case.shape[-1]))
    on_card = stencil.run(*small, steps=9, tiling=tiling)
    on_cpu = stencil.run(*(cupy.asnumpy(each) for each in small), steps=9)
    found, expected = (each[0] if isinstance(each, tuple) else each for each in (on_card, on_cpu))
    np.testing.assert_allclose(found.get(), expected, rtol=0, atol=1e3 * np.finfo(dtype).eps)
    time_s, energy_j = measured(
        lambda: stencil.run(*arguments, steps=STEPS, tiling=tiling), seconds
    )
    updates = np.prod(case.shape) * STEPS
    return updates / time_s, energy_j / updates


@click.command(help=__doc__.splitlines()[0])
@click.option("--seconds", type=click.FloatRange(min=1), default=2.0, help="For each figure.")
@click.option("--only", default="", help="Run only the cases whose name contains this.")
def main(seconds, only):
    copy = copy_bandwidth(seconds)
    model = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{model}: a copy moves {copy / 1e9:.0f} GB/s. {STEPS} steps a run.")
    print(f"{'':26}{'one step a pass':>28}{'default':>28}")
    print(f"{'':26}{'G/s':>8}{'of copy':>10}{'nJ each':>10}{'G/s':>8}{'gain':>10}{'nJ each':>10}")
    met = True
    for name, case in CASES.items():
        for dtype in (np.dtype(np.float32), np.dtype(np.float64)) if only in name else ():
            (single, single_j), (usual, usual_j) = (
                rate_and_energy(case, dtype, tiling, seconds) for tiling in (pw.Tiling(1), None)
            )
            share, gain = single * case.streams * dtype.itemsize / copy, usual / single
            print(
                f"{f'{name} fp{8 * dtype.itemsize}':26}{single / 1e9:8.1f}{share:10.0%}"
                f"{single_j * 1e9:10.2f}{usual / 1e9:8.1f}{gain:9.2f}x{usual_j * 1e9:10.2f}",
                flush=True,
            )
            met &= share >= BANDWIDTH_TARGET and (name != "7-point" or gain >= FUSING_TARGET)
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
