"""What temporal blocking saves: the same 100 steps of diffusion, with it and without."""

import numpy as np

import perwatt as pw


@pw.stencil
def heat(u, k):
    return u[0, 0] + k * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u[0, 0])


start = np.random.default_rng(0).random((4096, 4096), np.float32)
answers = []
for name, tiling in {"step by step": pw.Tiling(depth=1), "blocked": None}.items():
    heat.run(start, k=0.1, steps=2, tiling=tiling)  # compiles
    with pw.measure(name) as region:
        answers.append(heat.run(start, k=0.1, steps=100, tiling=tiling))
    reading = region.reading
    print(f"{name:13} {reading.time_s:5.2f} s {reading.energy_j:7.2f} J ({reading.origin})")
