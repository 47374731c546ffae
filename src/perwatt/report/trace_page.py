"""Meters' logs as a page: power over time with the spans of interest, and the tables."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from perwatt.clock import Floats
from perwatt.meter.green500.rating import Rating
from perwatt.meter.logs.analysis import LogEnergy
from perwatt.meter.logs.channel import Channel
from perwatt.meter.logs.log import MeterLog
from perwatt.report import green500, trace
from perwatt.report.page import COLOURS, GREY, Chart, chart, render
from perwatt.report.reading import harmless
from perwatt.units import show

_MOST_BINS = 2000
_MOST_SHADES = 40

Shade = tuple[str, float, float]


def trace_page(result: LogEnergy) -> str:
    shades = [(row["name"], row["start_s"], row["end_s"]) for row in result.regions]
    start_s, end_s = result.start_s, result.end_s
    margin_s = (end_s - start_s) / 10
    if result.run:
        shades.insert(0, (f"run {result.run.id}", start_s, end_s))
        if result.alignment and result.alignment.meter:
            markers = [("marker", m["start_s"], m["end_s"]) for m in result.run.details["markers"]]
            shades, start_s, end_s = shades + markers, markers[0][1], markers[-1][2]
    elif not shades and (start_s, end_s) != (result.log.start_s, result.log.end_s):
        shades = [("counted", start_s, end_s)]
    return _page(
        "Energy from meter logs",
        trace.facts(result),
        trace.listings(result),
        result.reading.warnings,
        _power(result.log, start_s - margin_s, end_s + margin_s, shades),
    )


def rating_page(rating: Rating) -> str:
    core, shown = rating.core, rating.job or rating.core
    margin_s, shades = shown.time_s / 3, [("core phase", core.start_s, core.end_s)]
    return _page(
        "Green500 rating",
        green500.facts(rating),
        green500.listings(rating),
        rating.warnings,
        _power(rating.log, shown.start_s - margin_s, shown.end_s + margin_s, shades),
    )


def _page(
    title: str,
    facts: Sequence[tuple[str, str]],
    listings: Sequence[trace.Listing],
    warnings: Sequence[str],
    power: tuple[Chart, float],
) -> str:
    return render(
        "trace.html",
        title=title,
        facts=facts,
        listings=listings,
        warnings=[*map(harmless, warnings)],
        charts={"load": power[0]},
        interval=show(power[1], "s", 2),
    )


def _power(
    log: MeterLog, start_s: float, end_s: float, shades: Sequence[Shade]
) -> tuple[Chart, float]:
    """The chart, and the length of its bins."""
    start_s, end_s = max(start_s, log.start_s), min(end_s, log.end_s)
    period_s = max(each.period_s for each in log.channels)
    bins = int(np.clip((end_s - start_s) / period_s, 1, _MOST_BINS))
    edges_s = np.linspace(start_s, end_s, bins + 1)
    watts = {each.name: _means(each, edges_s) for each in log.channels}
    lines = [*zip(watts.items(), COLOURS, strict=False)] if len(watts) <= len(COLOURS) else []
    if len(watts) > 1:
        lines.append((("total", np.sum(list(watts.values()), axis=0)), "#111827"))
    x = _times(log, edges_s)
    traces = [
        {
            "name": _plain(name),
            "x": x,
            "y": [float(f"{w:.6g}") if np.isfinite(w) else None for w in (*values, values[-1])],
            "mode": "lines",
            "line": {"color": colour, "width": 1.3, "shape": "hv"},
        }
        for (name, values), colour in lines
    ]
    boxes = [
        dict(zip(("x0", "x1"), _times(log, np.clip(span, start_s, end_s)), strict=True))
        | {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        | {"fillcolor": "rgba(0,114,178,0.08)", "line": {"width": 0.5, "color": GREY}}
        | {"label": {"text": _plain(name[:30]), "textposition": "bottom center"}}
        for name, *span in shades[:_MOST_SHADES]
        if span[0] < end_s and span[1] > start_s
    ]
    origin = log.clock.origin
    zone = log.clock.zone or ("UTC" if origin and origin.tz else "as logged")
    x_axis = {"title": "Seconds"} if origin is None else {"title": f"Time ({zone})", "type": "date"}
    y_axis = {"title": "Power (W)", "rangemode": "tozero"}
    return chart(traces, x_axis, y_axis, shapes=boxes), (end_s - start_s) / bins


def _means(channel: Channel, edges_s: Floats) -> Floats:
    """NaN where most of a bin was not read, which breaks the line."""
    energies, lengths_s = channel.between(edges_s[:-1], edges_s[1:]), np.diff(edges_s)
    read_s = np.diff(np.clip(edges_s, *channel.times_s[[0, -1]]))
    seen = (energies.unseen_s < lengths_s / 2) & (read_s > 0)
    return np.asarray(energies.energy_j / np.where(seen, read_s, np.nan))


def _times(log: MeterLog, times_s: Floats) -> list[Any]:
    if log.clock.origin is None:
        return list(times_s.round(6).tolist())
    shown = log.clock.instants(times_s, "").tz_localize(None).to_numpy()
    return list(shown.astype("datetime64[ms]").astype(str).tolist())


def _plain(text: str) -> str:
    """Plotly reads some markup in names."""
    return html.escape(harmless(text), quote=False)
