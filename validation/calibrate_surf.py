"""Calibrate on two days of a week at SURF, and predict the metered power of the other five.

    python validation/calibrate_surf.py ../shared/data/jobs-surf

The data are by SURF and AtLarge Research. The claim: with the load sampled every 30 s, the mean
error on the five days is within 2.5%. Coarser loads are reported and not judged.
"""

from pathlib import Path

import click

from perwatt.facility.calibration import calibrate
from perwatt.facility.logs import read_log
from perwatt.machine.draw import node_draw
from perwatt.machine.generic import generic_machine

NODES, CPUS = 277, 16
TOLERANCE = 0.025


def fits(folder):
    tasks, fragments = folder / "tasks.parquet", folder / "fragments.parquet"
    machine = generic_machine(NODES, cpus_per_node=CPUS)

    def fit(log, load=None):
        nodes = log.jobs["cpus"].to_numpy() / CPUS
        return calibrate(log, folder / "consumption.parquet", machine, nodes, fit_days=2, load=load)

    loaded = read_log(tasks, load=fragments)
    return {
        "no load": fit(read_log(tasks)),
        "mean load of each job": fit(loaded),
        "load every 30 s": fit(loaded, fragments),
    }


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder):
    results = fits(folder)
    for name, result in results.items():
        draw = node_draw(result.machine)
        days = ", ".join(f"{day.mape:.2%}" for day in result.days)
        print(
            f"{name}: fitted {result.fitted.mape:.2%}, held out {result.held_out.mape:.2%} "
            f"({days}), energy {result.held_out.bias:+.2%}; idle {draw.idle_w:.1f} W, busy "
            f"{draw.busy_w:.1f} W, typical {draw.typical_w:.1f} W, peak {draw.peak_w:.1f} W"
        )
    finest = results["load every 30 s"]
    print(*finest.notes, sep="\n")
    raise SystemExit(finest.held_out.mape > TOLERANCE)


if __name__ == "__main__":
    main()
