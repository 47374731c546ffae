"""A monitor's totals as Prometheus metrics. An unknown value has no sample."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from perwatt.meter.monitor.totals import Totals

# A name that ends in _total is a counter, and any other a gauge.
_HELP = {
    "energy_joules_total": "Energy of one part since the node's monitor started.",
    "power_watts": "Power of one part. The parts of a node do not overlap.",
    "node_up": "1 if the node reports, and 0 if it is missing.",
    "node_complete": "1 if the node reports and none of its sensors has a gap.",
    "nodes_missing": "Number of nodes that do not report.",
    "total_power_watts": 'Sum over the nodes that report. Too low where complete="false".',
    "facility_power_watts": "Power of the facility, from its meter or from the stated PUE.",
    "pue_ratio": "Power of the facility over that of the nodes.",
    "cap_watts": "The cap.",
    "headroom_watts": "The cap less the power. Absent while any power is missing.",
    "updated_timestamp_seconds": "When these values were taken.",
}


class _Metrics(Collector):
    def __init__(self, totals: Totals) -> None:
        self._families = {
            name: Metric(
                "perwatt_" + name.removesuffix("_total"),
                text,
                "counter" if name.endswith("_total") else "gauge",
            )
            for name, text in _HELP.items()
        }
        for node in totals.nodes:
            where = {"node": node.name} | ({"address": node.address} if node.address else {})
            self._add("node_up", node.fault is None, **where)
            self._add("node_complete", node.complete, **where)
            for part in node.parts:
                which = where | {"part": part.name, "origin": part.origin}
                self._add("energy_joules_total", part.energy_j, **which)
                self._add("power_watts", part.power_w, **which)
        origin, source = str(totals.origin), str(totals.pue_source)
        complete = str(totals.complete).lower()
        self._add("nodes_missing", len(totals.missing))
        self._add("total_power_watts", totals.power_w, origin=origin, complete=complete)
        if totals.complete or source == "meter":
            self._add("facility_power_watts", totals.facility_power_w, source=source)
        self._add("pue_ratio", totals.pue, source=source)
        self._add("cap_watts", totals.cap_w, applies_to=totals.cap_applies_to)
        drawn = {"meter": "measured", "stated": "estimated"}.get(source, origin)
        self._add("headroom_watts", totals.headroom_w, origin=drawn)
        self._add("updated_timestamp_seconds", totals.time_s)

    def _add(self, name: str, value: float | None, **labels: str) -> None:
        if value is not None:
            self._families[name].add_sample(f"perwatt_{name}", labels, float(value))

    def collect(self) -> Iterable[Metric]:
        return [family for family in self._families.values() if family.samples]


def metrics(totals: Totals, accept: str = "") -> tuple[bytes, str]:
    """The metrics and their content type, in the format that an Accept header prefers."""
    encode, content_type = choose_encoder(accept)
    return encode(_Metrics(totals)), content_type
