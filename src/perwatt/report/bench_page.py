"""`perwatt bench` as a page: power over time, a roofline, and flops per watt."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

from perwatt.reading import Reading
from perwatt.report.bench import HEADERS, NUMBERS, bench_notes, bench_row, giga
from perwatt.report.page import COLOURS, GREY, Chart, chart, render
from perwatt.report.reading import origin
from perwatt.studies.bench import Bench, Result
from perwatt.units import show

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_GIGA = 1e9


class _Shown(NamedTuple):
    result: Result
    span: Reading
    facts: dict[str, Any]
    colour: str


def bench_page(bench: Bench) -> str:
    shown = [
        _Shown(result, result.span, result.facts(), colour)
        for result, colour in zip(bench.results, cycle(COLOURS))
        if result.span
    ]
    charts = {}
    if shown:
        charts = {
            "power": _power(shown),
            "roofline": _roofline(bench, shown),
            "efficiency": _efficiency(shown),
        }
    return render(
        "bench.html",
        bench=bench,
        processor=bench.machine.processors["cpu"].name,
        headers=HEADERS,
        numbers=NUMBERS,
        rows=[(bench_row(result), result) for result in bench.results],
        notes=bench_notes(bench),
        origin=" or ".join(dict.fromkeys(origin(each.span) for each in shown)),
        has_bandwidth=_bandwidth(shown) is not None,
        charts=charts,
    )


def _power(shown: list[_Shown]) -> Chart:
    traces, start = [], 0.0
    for each in shown:
        for part, dash in zip(each.span.parts, cycle(_DASHES)):
            watts = part.trace.power_w or (part.energy_j / each.span.time_s,)
            ends = part.trace.time_s or (each.span.time_s,)
            several = len(each.span.parts) > 1
            traces.append(
                {
                    "x": [start + end for end in (0, *ends)],
                    "y": [watts[0], *watts],
                    "mode": "lines",
                    "line": {"shape": "vh", "color": each.colour, "dash": dash},
                    "fill": "none" if several else "tozeroy",
                    "name": each.result.workload + (f": {part.name}" if several else ""),
                    "hovertemplate": f"%{{y:.3r}} W, {part.origin}",
                }
            )
        start += each.span.time_s
    return chart(
        traces, {"title": "Metered time (s)"}, {"title": "Power (W)", "rangemode": "tozero"}
    )


def _bandwidth(shown: list[_Shown]) -> float | None:
    rates = (each.facts["bytes_per_s"] for each in shown if each.result.workload == "stream")
    return next(rates, None)


def _roofs(bench: Bench, shown: list[_Shown]) -> Iterator[tuple[str, float]]:
    """The flop/s that the cores in use can reach, by precision."""
    cpu, cores = bench.machine.processors["cpu"], bench.machine.node().cpu_cores
    gemm = [each.facts["flops_per_s"] for each in shown if each.result.workload == "gemm"]
    yield from ((f"fp64, gemm: {giga(rate)} Gflop/s", rate) for rate in gemm)
    for precision, peak in cpu.peak_flops_per_s.items():
        if peak and cpu.cores and cores and not (gemm and precision == "fp64"):
            rate = peak / cpu.cores * min(bench.threads, cores)
            yield f"{precision}, nominal: {giga(rate)} Gflop/s", rate


def _roofline(bench: Bench, shown: list[_Shown]) -> Chart:
    points = [(each, each.result.work.intensity) for each in shown]
    intensities = [intensity for _, intensity in points if intensity] or [1.0]
    left, right = min(*intensities, 0.1) / 3, max(*intensities, 10) * 4
    traces: list[dict[str, Any]] = []

    def line(name: str, ends: list[tuple[float, float]], dash: str) -> None:
        x, y = [x for x, _ in ends], [y / _GIGA for _, y in ends]
        style = {"color": GREY, "dash": dash, "width": 1.5}
        traces.append({"x": x, "y": y, "mode": "lines", "line": style, "name": name})

    roofs, bandwidth = dict(_roofs(bench, shown)), _bandwidth(shown)
    if bandwidth:
        ridge = max(roofs.values(), default=bandwidth * right) / bandwidth
        ends = [(x, x * bandwidth) for x in (left, ridge)]
        line(f"memory, stream: {show(bandwidth, 'B/s')}", ends, "solid")
    for (name, rate), dash in zip(roofs.items(), cycle(_DASHES[1:])):
        line(name, [(rate / bandwidth if bandwidth else left, rate), (right, rate)], dash)
    traces += [
        {
            "x": [intensity],
            "y": [each.facts["flops_per_s"] / _GIGA],
            "mode": "markers+text",
            "marker": {"color": each.colour, "size": 11},
            "text": [each.result.workload],
            "textposition": "middle left" if each.result.workload == "heat" else "bottom right",
            "showlegend": False,
            "hovertemplate": "%{x:.3r} flop/B, %{y:.3r} Gflop/s<extra></extra>",
        }
        for each, intensity in points
        if intensity
    ]
    span = [math.log10(left), math.log10(right)]
    x = {"title": "Flops per byte", "type": "log", "range": span, "dtick": 1}
    return chart(traces, x, {"title": "Gflop/s", "type": "log", "dtick": 1})


def _efficiency(shown: list[_Shown]) -> Chart:
    shown = [each for each in shown if each.facts["flops_per_joule"]]
    values = [each.facts["flops_per_joule"] / _GIGA for each in shown]
    spans = list(zip(values, (each.span for each in shown), strict=True))
    bars = {
        "type": "bar",
        "x": [f"{each.result.workload}<br>{'+'.join(each.result.work.flops)}" for each in shown],
        "y": values,
        "marker": {"color": [each.colour for each in shown]},
        "error_y": {
            "array": [v * (s.energy_j / s.low_j - 1) if s.low_j else None for v, s in spans],
            "arrayminus": [v * (1 - s.energy_j / s.high_j) for v, s in spans],
            "symmetric": False,
            "color": GREY,
        },
        "hovertemplate": "%{y:.3r} Gflop/s/W<extra></extra>",
    }
    return chart([bars], {}, {"title": "Gflop/s per watt"})
