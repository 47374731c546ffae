"""A simulation as a page: power against the cap, the queue, waits by size, and the comparison."""

from typing import Any

import numpy as np

from perwatt.clock import Floats
from perwatt.facility.simulation import Simulation
from perwatt.facility.waits import SizeClass, queue_length
from perwatt.report.page import COLOURS, GREY, Chart, chart, render
from perwatt.report.reading import harmless
from perwatt.report.simulation import (
    calibration_lines,
    comparison,
    headline,
    named_results,
    notes,
    span,
)

_MOST_BINS = 2500
# Each divides the next or a day, so that bins do not straddle a cap's usual edges.
_BIN_SIZES_S = (1, 5, 15, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400)
_CAP = "#111827"
_PARTS = {
    "jobs": "#0072b2",
    "idle": "#9ca3af",
    "boot": "#e69f00",
    "leakage": "#d55e00",
    "network": "#009e73",
    "storage": "#cc79a7",
    "conversion": "#f0e442",
    "cooling": "#56b4e9",
}


def simulation_page(simulation: Simulation) -> str:
    headers, rows = comparison(simulation)
    edges_s, size_s = _edges(simulation)
    charts = {
        "load": _power(simulation, edges_s),
        "queue": _queue(simulation, edges_s),
        "waits": _waits(simulation),
        "energy": _energy(simulation),
    }
    if simulation.calibration:
        charts["meter"] = _meter(simulation)
    return render(
        "simulation.html",
        headline=headline(simulation),
        headers=headers,
        rows=rows,
        notes=notes(simulation),
        warnings=[*map(harmless, simulation.warnings)],
        calibration=calibration_lines(simulation),
        meter="Facility" if simulation.limits.on_facility else "IT",
        capped=simulation.limits.capped,
        interval=span(size_s),
        charts=charts,
    )


def _edges(simulation: Simulation) -> tuple[Floats, float]:
    start_s, clock = simulation.workload.opens_s, simulation.limits.clock
    end_s = max(start_s + 1, *(each.power.end_s for each in named_results(simulation).values()))
    least_s = (end_s - start_s) / _MOST_BINS
    size_s = next((size for size in _BIN_SIZES_S if size >= least_s), -(-least_s // 86400) * 86400)
    first_s = start_s
    if clock.origin is not None:
        opens = clock.instants(np.array([start_s]), "")[0].tz_localize(None)
        first_s -= (opens - opens.floor("D")).total_seconds() % size_s
    inner_s = np.arange(first_s + size_s, end_s, size_s)
    return np.concatenate([[start_s], inner_s, [end_s]]), size_s


def _times(simulation: Simulation, seconds: Any) -> tuple[list[Any], dict[str, Any]]:
    """Values for a time axis, and the axis."""
    clock, seconds = simulation.limits.clock, np.asarray(seconds)
    if clock.origin is None:
        return (seconds / 86400).round(6).tolist(), {"title": "Days"}
    zone = clock.zone or ("UTC" if clock.origin.tz else "as logged")
    times = clock.instants(seconds, "").tz_localize(None).to_numpy().astype("datetime64[s]")
    return times.astype(str).tolist(), {"title": f"Time ({zone})", "type": "date"}


def _steps(name: str, x: list[Any], y: Any, colour: str, **line: Any) -> dict[str, Any]:
    """`y` holds from each of `x` to the next."""
    values = [float(f"{v:.6g}") if np.isfinite(v) else None for v in np.asarray(y).tolist()]
    style = {"color": colour, "width": 1.3, "shape": "hv"} | line
    return {"name": name, "x": x, "y": values + values[-1:], "mode": "lines", "line": style}


def _colours(simulation: Simulation) -> dict[str, str]:
    names = enumerate(named_results(simulation))
    return {name: COLOURS[k % len(COLOURS)] for k, name in names}


def _power(simulation: Simulation, edges_s: Floats) -> Chart:
    limits, colours, traces = simulation.limits, _colours(simulation), []
    meter = "peak_facility_w" if limits.on_facility else "peak_it_w"
    for name, result in reversed(named_results(simulation).items()):
        bins = result.power.binned(edges_s)
        x = _times(simulation, [*bins["time_s"], result.power.end_s])[0]
        traces.append(_steps(name, x, bins[meter], colours[name]))
    x, axis = _times(simulation, edges_s)
    if limits.capped:
        now = limits.between(edges_s[0], edges_s[-1])
        times_s = np.union1d(now.times_s, edges_s[:-1])
        cap_w = now.cap_w[np.searchsorted(now.times_s, times_s, "right") - 1]
        lowest_w = np.minimum.reduceat(cap_w, np.searchsorted(times_s, edges_s[:-1]))
        # Each bin has both its ends, so that a cap that lifts is drawn to its last moment.
        line = _steps("cap", np.repeat(x, 2)[1:-1].tolist(), lowest_w.repeat(2), _CAP, width=2)
        traces.append(line | {"y": line["y"][:-1]})
    watts = {"title": "Power", "ticksuffix": "W", "tickformat": "~s"}
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "reversed"}
    return chart(traces, axis, watts, showlegend=True, legend=legend)


def _queue(simulation: Simulation, edges_s: Floats) -> Chart:
    (x, axis), colours, work = (
        _times(simulation, edges_s),
        _colours(simulation),
        simulation.workload,
    )
    named = named_results(simulation)
    traces = [_steps(name, x, named[name].queue_length(edges_s), colours[name]) for name in named]
    if simulation.recorded and "recorded" not in named:
        logged = queue_length(work.submit_s, work.log.jobs["start_s"].to_numpy(), edges_s)
        traces.append(_steps("as logged", x, logged, GREY, width=1))
    return chart(traces, axis, {"title": "Jobs waiting", "rangemode": "tozero"}, showlegend=True)


def _size_label(size: SizeClass) -> str:
    if size.up_to_nodes - size.above_nodes == 1:
        return f"{size.up_to_nodes}"
    return f"{size.above_nodes + 1:,}–{size.up_to_nodes:,}"


def _waits(simulation: Simulation) -> Chart:
    colours = _colours(simulation)
    sizes = {name: result.waits_by_size for name, result in named_results(simulation).items()}
    if "recorded" not in sizes and (logged := simulation.recorded_waits_by_size):
        sizes["as logged"] = logged
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": [*map(_size_label, classes)],
            "y": [each.mean_wait_s and each.mean_wait_s / 3600 for each in classes],
            "hovertext": [f"{each.jobs:,} jobs" for each in classes],
            "marker": {"color": colours.get(name, GREY)},
        }
        for name, classes in sizes.items()
    ]
    nodes = {"title": "Nodes", "type": "category"}
    return chart(traces, nodes, {"title": "Mean wait (h)", "rangemode": "tozero"}, showlegend=True)


def _energy(simulation: Simulation) -> Chart:
    named = named_results(simulation)
    traces = [
        {"type": "bar", "name": part, "x": [*named], "y": watt_hours, "marker": {"color": colour}}
        for part, colour in _PARTS.items()
        if any(watt_hours := [each.energy_parts_j[part] / 3600 for each in named.values()])
    ]
    energy = {"title": "Energy", "ticksuffix": "Wh", "tickformat": "~s"}
    return chart(traces, {"type": "category"}, energy, barmode="relative", showlegend=True)


def _meter(simulation: Simulation) -> Chart:
    found = simulation.calibration
    assert found
    first = np.arange(0, len(found.times_s), -(-len(found.times_s) // _MOST_BINS))
    counts = np.diff(first, append=len(found.times_s))
    x, axis = _times(simulation, np.append(found.times_s[first], found.times_s[-1]))
    traces = [
        _steps(name, x, np.add.reduceat(watts, first) / counts, colour)
        for name, watts, colour in (
            ("measured", found.measured_w, GREY),
            ("predicted", found.predicted_w, COLOURS[0]),
        )
    ]
    since, until = _times(simulation, [found.fitted.from_s, found.fitted.to_s])[0]
    fitted = {"type": "rect", "x0": since, "x1": until, "yref": "paper", "y0": 0, "y1": 1}
    fitted |= {"fillcolor": "#e5e7eb", "line": {"width": 0}, "layer": "below"}
    watts_axis = {"title": "Power", "ticksuffix": "W", "tickformat": "~s"}
    return chart(traces, axis, watts_axis, shapes=[fitted])
