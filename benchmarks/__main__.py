"""`python -m benchmarks [SUITE...]`. A suite is a function that returns its cases."""

import os
import statistics

import click

# These are set on some hosts for old OpenBLAS builds, and would slow a peer unfairly.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

from benchmarks import scheduling, stencils  # noqa: E402
from benchmarks.harness import race  # noqa: E402
from perwatt.machine.cpu import host_cpu  # noqa: E402
from perwatt.report.output import write_json  # noqa: E402
from perwatt.runtime.threads import default_threads  # noqa: E402
from perwatt.units import show  # noqa: E402

SUITES = {**stencils.SUITES, **scheduling.SUITES}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--only", default="", help="Run only the cases whose name contains this.")
@click.option("--threads", type=click.IntRange(min=1), default=default_threads())
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--json", "json_file", metavar="FILE", help="Write every contender's time.")
def main(suites, only, threads, rounds, json_file):
    """Time perwatt against its peers. Run nothing else meanwhile."""
    print(f"{host_cpu().name}, {threads} threads, median of {rounds}")
    rows = []
    for suite in suites or SUITES:
        print(f"\n{suite}")
        ratios = []
        for case in (case for case in SUITES[suite]() if only in case.name):
            outcome = race(case, threads, rounds)
            peer = outcome.fastest_peer
            ours, theirs = (
                show(case.amount / seconds, f"{case.unit}/s")
                for seconds in (outcome.ours_s, outcome.times_s[peer])
            )
            print(
                f"{case.name:44} {ours:>16} {theirs:>16} {outcome.ratio:6.2f}x  {peer}", flush=True
            )
            ratios.append(outcome.ratio)
            rows.append({"suite": suite, "case": case.name, "times_s": outcome.times_s})
        if ratios:
            print(f"{'geometric mean':78} {statistics.geometric_mean(ratios):6.2f}x")
    if json_file:
        write_json({"threads": threads, "results": rows}, json_file)


main()
