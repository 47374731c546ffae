"""A simulation in words and tables."""

from collections.abc import Callable
from typing import Any, NamedTuple

import click

from perwatt.facility.result import Result
from perwatt.facility.simulation import Simulation
from perwatt.report.reading import harmless
from perwatt.report.terminal import console, table
from perwatt.units import show


def span(seconds: float) -> str:
    for unit, size, below in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 100)):
        if seconds < below * size:
            return f"{seconds / size:.3g} {unit}"
    days = seconds / 86400
    return f"{days:.3g} d" if days < 999 else f"{days:,.0f} d"


def _energy(joules: float) -> str:
    return show(joules / 3600, "Wh", 4)


def _power(watts: float) -> str:
    return show(watts, "W", 4)


def _node_hours(node_s: float) -> str:
    return f"{node_s / 3600:,.0f}" if node_s >= 36000 else f"{node_s / 3600:.2g}"


def _range(bounds: tuple[float, float]) -> str:
    return " to ".join(show(each / 3600, "Wh") for each in bounds) * (bounds[0] != bounds[1])


class _Row(NamedTuple):
    label: str
    key: str
    form: Callable[[Any], str]
    always: bool = True  # or only where some result has a figure


_ROWS = (
    _Row("Jobs", "jobs", "{:,}".format),
    _Row("Never ran", "never_ran", "{:,}".format, always=False),
    _Row("On a GPU", "jobs_on_gpu", "{:,}".format, always=False),
    _Row("Mean wait", "mean_wait_s", span),
    _Row("Mean wait, weighted by size", "size_weighted_wait_s", span),
    _Row("95th percentile wait", "p95_wait_s", span),
    _Row("Longest wait", "max_wait_s", span),
    _Row("Bounded slowdown", "bounded_slowdown", "{:,.1f}".format),
    _Row("Makespan", "makespan_s", span),
    _Row("Utilisation", "utilization", "{:.1%}".format),
    _Row("Job energy", "job_energy_j", _energy),
    _Row("Its range, as watts are assumed", "job_energy_range_j", _range, always=False),
    _Row("IT energy", "it_energy_j", _energy),
    _Row("Facility energy", "facility_energy_j", _energy),
    _Row("PUE", "pue", "{:.3f}".format),
    _Row("Peak IT power", "peak_power_w", _power),
    _Row("Peak facility power", "peak_facility_power_w", _power),
    _Row("Time over the cap", "time_over_cap_s", span, always=False),
    _Row("Largest overshoot", "peak_overshoot_w", _power, always=False),
    _Row("Energy over the cap", "energy_over_cap_j", _energy, always=False),
    _Row("Throttled node-hours", "throttled_node_s", _node_hours, always=False),
    _Row("Node-hours asleep or off", "sleeping_node_s", _node_hours, always=False),
    _Row("Node boots", "node_boots", "{:,.0f}".format, always=False),
    _Row("Requeues", "requeues", "{:,}".format, always=False),
    _Row("Lost node-hours", "lost_node_s", _node_hours, always=False),
)


def named_results(simulation: Simulation) -> dict[str, Result]:
    named = {}
    for result in simulation.results:
        named[result.policy] = result
        if result.baseline:
            named[f"{result.policy}, no limits"] = result.baseline
    return named


def comparison(simulation: Simulation) -> tuple[list[str], list[list[str]]]:
    """Headers and rows, with a column for each result and one for the log's own waits."""
    columns: dict[str, Any] = dict(named_results(simulation))
    if simulation.recorded and "recorded" not in columns:
        columns["as logged"] = simulation.recorded
    rows = []
    for row in _ROWS:
        values = [getattr(column, row.key, None) for column in columns.values()]
        cells = ["" if value is None else row.form(value) for value in values]
        promised = row.key == "time_over_cap_s" and simulation.limits.capped
        if row.always or promised or (any(values) and any(cells)):
            rows.append([row.label, *cells])
    return ["", *columns], rows


def headline(simulation: Simulation) -> str:
    log, machine, options = simulation.workload.log, simulation.machine, simulation.options
    source = "generated jobs" if log.format == "generated" else f"jobs from {log.name}"
    name = "an assumed generic machine" if machine.name == "generic" else machine.name
    words = f"{len(log.jobs):,} {source} on {name} ({machine.totals().nodes:,} nodes)"
    if simulation.limits.capped:
        caps = " and ".join(cap if isinstance(cap, str) else _power(cap) for cap in options.cap)
        words += (
            f", with {'facility' if simulation.limits.on_facility else 'IT'} power capped by {caps}"
        )
        words += " and throttled to it" * options.throttle
    return harmless(f"{words}.")


def notes(simulation: Simulation) -> list[str]:
    log, lines = simulation.workload.log, list(simulation.notes)
    if log.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in log.left_out.items())
        lines.insert(0, f"Left out of {log.rows:,} rows: {reasons}.")
    return [*map(harmless, lines)]


def calibration_lines(simulation: Simulation) -> list[str]:
    if not (found := simulation.calibration):
        return []
    lines = []
    for each in filter(None, (found, found.facility)):
        fitted, held = each.fitted, each.held_out
        lines.append(
            f"Calibrated on {span(fitted.to_s - fitted.from_s)} of "
            f"{'IT' if each.metered == 'it' else 'facility'} power. On the other "
            f"{span(held.to_s - held.from_s)} the mean error is {held.mape:.2%}, and that of the "
            f"energy {held.bias:+.2%}; by day, {', '.join(f'{d.mape:.1%}' for d in each.days[:14])}"
            f"{', ...' if len(each.days) > 14 else '.'}"
        )
    return [*lines, *map(harmless, found.notes)]


def print_simulation(simulation: Simulation, *, tables: bool) -> None:
    """Notes and warnings go to standard error."""
    if tables:
        headers, rows = comparison(simulation)
        made = table(*headers, right=headers[1:])
        for row in rows:
            made.add_row(*row)
        console().print(headline(simulation), "", made, *calibration_lines(simulation), sep="\n")
    for note in notes(simulation):
        click.echo(f"Note: {note}", err=True)
    for warning in simulation.warnings:
        click.echo(f"Warning: {harmless(warning)}", err=True)
