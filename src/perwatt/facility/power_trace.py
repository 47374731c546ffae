"""The nodes' power through a simulation, and what the IT and facility meters make of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perwatt.clock import Floats
from perwatt.facility.limits import Limits

_SLACK = 1e-9  # of a cap, for rounding


@dataclass(frozen=True, eq=False)
class PowerTrace:
    """`node_w` holds from each of `times_s`, which may repeat, to the next or to `end_s`."""

    times_s: Floats
    node_w: Floats
    end_s: float
    limits: Limits

    def table(self) -> pd.DataFrame:
        """One row for each change in power, cap or weather."""
        return pd.DataFrame(self.spans(self.times_s))[["time_s", "it_w", "facility_w", "cap_w"]]

    def binned(self, edges_s: Floats) -> pd.DataFrame:
        """Between successive edges: mean and peak power, and the lowest cap."""
        spans = pd.DataFrame(self.spans(edges_s))
        spans = spans[spans["length_s"] > 0]
        means = ["it_w", "facility_w"]
        spans[means] = spans[means].mul(spans["length_s"], axis=0)
        rules = dict.fromkeys([*means, "length_s"], "sum") | {"time_s": "min", "cap_w": "min"}
        rules |= {"peak_it_w": "max", "peak_facility_w": "max"}
        bins = spans.groupby(np.searchsorted(edges_s, spans["time_s"], "right")).agg(rules)
        bins[means] = bins[means].div(bins["length_s"], axis=0)
        return bins.reset_index(drop=True)

    def spans(self, edges_s: Floats | None = None) -> dict[str, Floats]:
        """Means and peaks between changes of cap or weather, cut further at `edges_s`.

        Within a span each meter is a straight line in the nodes' power, so the means are exact.
        """
        limits, plant = self.limits, self.limits.plant
        now = limits.between(self.times_s[0], self.end_s)
        starts = now.times_s
        if edges_s is not None:
            starts = np.union1d(starts, edges_s[(edges_s > starts[0]) & (edges_s < self.end_s)])
        step = np.searchsorted(now.times_s, starts, "right") - 1
        length_s = np.diff(starts, append=self.end_s)

        after = np.searchsorted(self.times_s, starts, "right")
        node_w = np.insert(self.node_w, after, self.node_w[after - 1])
        held_s = np.diff(np.insert(self.times_s, after, starts), append=self.end_s)
        first = after + np.arange(len(starts))
        node_w[held_s == 0] = 0

        def mean(values: Floats) -> Floats:
            return np.add.reduceat(values * held_s, first) / np.where(length_s, length_s, 1)

        mean_w, peak_w = mean(node_w), np.maximum.reduceat(node_w, first)
        outdoor_c = None if now.outdoor_c is None else now.outdoor_c[step]
        lit, cap_w, node_cap_w = 1 - now.dark[step], now.cap_w[step], now.node_cap_w[step]
        meter = plant.facility_power if limits.on_facility else plant.it_power
        over_s, excess_w, worst_w = np.zeros((3, len(starts)))
        allowed_w = np.where(lit, node_cap_w + _SLACK * np.abs(node_cap_w), np.inf)
        if (broken := peak_w > allowed_w).any():
            counts = np.diff(first, append=len(node_w))
            above_w = node_w - np.append(np.zeros(first[0]), np.repeat(allowed_w, counts))
            over_s = mean((above_w > 0).astype(np.float64)) * length_s
            slope = meter(1.0e6, outdoor_c) / 1e6 - meter(0.0, outdoor_c) / 1e6
            excess_w = slope * mean(np.maximum(above_w, 0))
            worst_w = np.where(broken, meter(peak_w, outdoor_c) - cap_w, 0)
        return {
            "time_s": starts,
            "length_s": length_s,
            "cap_w": cap_w,
            "it_w": lit * plant.it_power(mean_w, outdoor_c),
            "facility_w": lit * plant.facility_power(mean_w, outdoor_c),
            "peak_it_w": lit * plant.it_power(peak_w, outdoor_c),
            "peak_facility_w": lit * plant.facility_power(peak_w, outdoor_c),
            "over_s": over_s,
            "excess_w": excess_w,
            "worst_w": worst_w,
            **{name: lit * watts for name, watts in plant.parts(mean_w, outdoor_c).items()},
        }
