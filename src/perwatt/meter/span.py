"""Running totals at an instant, and what they gained between two instants."""

import operator
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Tally(NamedTuple):
    """One sensor's totals, as `Counter` and `Integral` keep them."""

    counted_j: float
    counter_blind_s: float
    hidden_j: float
    impossible_j: float
    drops: float
    integrated_j: float
    variance_j2: float
    power_blind_s: float
    sparse_s: float
    # These two describe the present. Over a span, they hold the largest value at its ends.
    power_w: float  # 0 while unknown
    still_s: float  # how long the counter has not moved


_TOTALS = Tally._fields.index("power_w")
_THREADS = os.cpu_count() or 1


class Snapshot(NamedTuple):
    time_s: float
    node_cpu_s: float
    own_cpu_s: float
    children_cpu_s: float
    tallies: Sequence[Tally]


class Span(NamedTuple):
    """The gains over one stretch of time, or over several added together."""

    time_s: float
    node_cpu_s: float
    job_cpu_s: float
    tallies: Sequence[Tally]
    stretches: int = 1
    steady: bool = False  # the same load ran before each stretch, and began at a random phase

    @classmethod
    def between(cls, start: Snapshot, end: Snapshot, *, children_only: bool = False) -> "Span":
        own_s = 0.0 if children_only else end.own_cpu_s - start.own_cpu_s
        time_s = end.time_s - start.time_s
        return cls(
            time_s,
            # A whole tick may fall into a span that is much shorter.
            min(max(end.node_cpu_s - start.node_cpu_s, 0.0), time_s * _THREADS),
            # A fork restarts both clocks.
            max(own_s, 0.0) + max(end.children_cpu_s - start.children_cpu_s, 0.0),
            [
                _combine(operator.sub, last, first, last.still_s)
                for first, last in zip(start.tallies, end.tallies, strict=True)
            ],
        )

    @classmethod
    def over(cls, starts: Sequence[Snapshot], ends: Sequence[Snapshot]) -> "Span":
        """The sum of the spans between each start and its end, taken a column at a time."""
        *first, first_tallies = zip(*starts, strict=True)
        *last, last_tallies = zip(*ends, strict=True)
        time_s, node_s, own_s, children_s = map(_gain, first, last)
        tallies = []
        for place in range(len(starts[0].tallies)):
            pick = operator.itemgetter(place)
            *before, first_w, _ = zip(*map(pick, first_tallies), strict=True)
            *after, last_w, still_s = zip(*map(pick, last_tallies), strict=True)
            totals = map(_gain, before, after)
            tallies.append(Tally._make([*totals, max(first_w + last_w), min(still_s)]))
        node_s = min(max(node_s, 0.0), time_s * _THREADS)
        return cls(time_s, node_s, max(own_s, 0.0) + max(children_s, 0.0), tallies, len(starts))

    def plus(self, other: "Span") -> "Span":
        return Span(
            self.time_s + other.time_s,
            self.node_cpu_s + other.node_cpu_s,
            self.job_cpu_s + other.job_cpu_s,
            [
                _combine(operator.add, mine, theirs, min(mine.still_s, theirs.still_s))
                for mine, theirs in zip(self.tallies, other.tallies, strict=True)
            ],
            self.stretches + other.stretches,
            self.steady and other.steady,
        )

    @property
    def busy_cpu_s(self) -> float:
        """The node's CPU time. The kernel counts that in coarse ticks, and the job's finely."""
        return max(self.node_cpu_s, self.job_cpu_s)

    @property
    def job_share(self) -> float:
        """The job's fraction of the CPU time used on the node."""
        return self.job_cpu_s / self.busy_cpu_s if self.busy_cpu_s else 1.0


def _gain(first: Sequence[float], last: Sequence[float]) -> float:
    return 0.0 if first == last else sum(map(operator.sub, last, first))


def _combine(how: Callable[[float, float], float], a: Tally, b: Tally, still_s: float) -> Tally:
    return Tally._make([*map(how, a[:_TOTALS], b), max(a.power_w, b.power_w), still_s])


def steps(points: Sequence[Snapshot], shortest_s: float) -> list[tuple[float, Span]]:
    """Consecutive spans of at least `shortest_s`, each with its end's time from the first point."""
    kept = list(points[:1])
    for point in points[1:-1]:
        if min(point.time_s - kept[-1].time_s, points[-1].time_s - point.time_s) >= shortest_s:
            kept.append(point)
    return [
        (end.time_s - points[0].time_s, Span.between(start, end))
        for start, end in zip(kept, [*kept[1:], *points[-1:]], strict=True)
        if end.time_s > start.time_s
    ]
