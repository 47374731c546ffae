"""Self-contained pages: a template, with Plotly's script inside it."""

from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from perwatt import __version__

Chart = dict[str, Any]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#6b7280"


def chart(
    traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> Chart:
    """A Plotly figure in the house style. `x` and `y` are its axes, with `title` as plain text."""
    axes = {
        name: axis | {"title": {"text": axis.get("title"), "standoff": 12}, "automargin": True}
        for name, axis in (("xaxis", x), ("yaxis", y))
    }
    style = {
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
    }
    return {"data": traces, "layout": style | axes | layout}


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perwatt.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template(template)
    return page.render(plotly=get_plotlyjs(), version=__version__, **values)
