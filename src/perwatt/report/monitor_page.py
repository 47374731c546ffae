"""A monitor's page. The browser only places text that is made here."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from perwatt.meter.monitor.totals import Totals
from perwatt.report import monitor
from perwatt.report.page import COLOURS, GREY, chart, render

_POINTS = 900


class Point(NamedTuple):
    time_s: float
    whole_w: float | None
    partial_w: float | None  # while something is missing
    facility_w: float | None


class History:
    """The latest updates, for the chart."""

    def __init__(self) -> None:
        self.points: deque[Point] = deque(maxlen=_POINTS)

    def add(self, totals: Totals) -> None:
        whole_w, partial_w = (totals.power_w, None) if totals.complete else (None, totals.power_w)
        sure = totals.complete or totals.pue_source == "meter"
        self.points.append(
            Point(totals.time_s, whole_w, partial_w, totals.facility_power_w if sure else None)
        )


def view(totals: Totals, points: Sequence[Point]) -> dict[str, Any]:
    """What the page shows. No name goes into the chart, because Plotly reads markup."""
    headers, rows = monitor.rows(totals)
    ago_s = [round(point.time_s - totals.time_s, 1) for point in points]
    series = [
        ("Power", [point.whole_w for point in points], COLOURS[0], "solid"),
        ("Power, with some missing", [point.partial_w for point in points], COLOURS[1], "dot"),
        ("Facility", [point.facility_w for point in points], COLOURS[2], "solid"),
        ("Cap", [totals.cap_w] * len(points), GREY, "dash"),
    ]
    traces = [
        {
            "name": name,
            "x": ago_s,
            "y": [value and round(value, 3) for value in watts],
            "mode": "lines" if len(points) > 1 else "markers",
            "line": {"color": colour, "dash": dash},
        }
        for name, watts, colour, dash in series
        if any(value is not None for value in watts)
    ]
    power = {"ticksuffix": "W", "tickformat": "~s", "rangemode": "tozero"}
    seconds = {"title": "Seconds from the latest update", "zeroline": False}
    return {
        "title": monitor.title(totals),
        "clock": monitor.clock(totals),
        "interval_s": totals.interval_s,
        "figures": [figure._asdict() for figure in monitor.figures(totals)],
        "headers": headers,
        "numbers": [header in monitor.NUMBERS for header in headers],
        "rows": [row._asdict() for row in rows],
        "notes": monitor.notes(totals),
        "chart": chart(
            traces,
            seconds,
            power,
            uirevision=1,
            showlegend=True,
        ),
    }


def page(still: dict[str, Any] | None = None) -> str:
    """The live page, or one that holds the `view` given as `still`."""
    return render("monitor.html", charts={}, still=still)
