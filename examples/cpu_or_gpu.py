"""Placing a batch of tasks on the cores and GPUs of four TSUBAME 2.0 nodes, over ten seeds."""

import statistics
from dataclasses import replace

import perwatt as pw
from perwatt.facility.logs.synthetic import synthetic_tasks

PLACEMENTS = {
    "first-free": {"placement": "first-free", "ignore_contention": True},
    "cpu": {"placement": "cpu", "ignore_contention": True},
    "gpu": {"placement": "gpu", "ignore_contention": True},
    "ect, ignoring contention": {"placement": "ect", "ignore_contention": True},
    "ect": {"placement": "ect"},
    "edp": {"placement": "edp"},
}
logs = [synthetic_tasks(48, tasks=2000, seed=seed) for seed in range(10)]
batches = [replace(log, jobs=log.jobs.assign(submit_s=0.0)) for log in logs]
results = {
    name: [pw.simulate(batch, machine="tsubame2", nodes=4, **options) for batch in batches]
    for name, options in PLACEMENTS.items()
}


def ratio(name, figure, to="first-free"):
    pairs = zip(results[name], results[to], strict=True)
    return statistics.geometric_mean(getattr(a, figure) / getattr(b, figure) for a, b in pairs)


if __name__ == "__main__":
    for name in results:
        print(
            f"{name:26} makespan {ratio(name, 'makespan_s'):.3f}, "
            f"energy {ratio(name, 'it_energy_j'):.3f}, EDP {ratio(name, 'energy_delay_js'):.3f}"
        )
