"""How long jobs waited."""

from dataclasses import dataclass

import numpy as np

from perwatt.clock import Floats

_SHORTEST_RUN_S = 10.0  # in the bounded slowdown
_MOST_SIZE_CLASSES = 10


@dataclass(frozen=True, kw_only=True)
class Waits:
    """Over the jobs that started. With none, each figure is None."""

    jobs: int
    mean_wait_s: float | None = None
    median_wait_s: float | None = None
    p95_wait_s: float | None = None
    max_wait_s: float | None = None
    size_weighted_wait_s: float | None = None
    bounded_slowdown: float | None = None


@dataclass(frozen=True)
class SizeClass:
    above_nodes: int
    up_to_nodes: int
    jobs: int
    mean_wait_s: float | None


def waits_of(wait_s: Floats, stay_s: Floats, run_s: Floats, nodes: Floats) -> Waits:
    """`stay_s` is from submission to end. A wait of NaN is a job that never started."""
    if (never := np.isnan(wait_s)).any():
        wait_s, stay_s, run_s, nodes = (each[~never] for each in (wait_s, stay_s, run_s, nodes))
    if not len(wait_s):
        return Waits(jobs=0)
    ordered = np.sort(wait_s)
    return Waits(
        jobs=len(wait_s),
        mean_wait_s=float(wait_s.mean()),
        median_wait_s=float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2,
        p95_wait_s=float(ordered[-1 - len(ordered) // 20]),
        max_wait_s=float(ordered[-1]),
        size_weighted_wait_s=float((wait_s * nodes).sum() / nodes.sum()),
        bounded_slowdown=float(np.maximum(stay_s / np.maximum(run_s, _SHORTEST_RUN_S), 1).mean()),
    )


def by_size(wait_s: Floats, nodes: Floats) -> list[SizeClass]:
    """Classes end at powers of two, or of four on a large machine. Empty ones are left out."""
    doublings = np.ceil(np.log2(np.maximum(nodes, 1))).astype(np.intp)
    bits = 1 if doublings.max() < _MOST_SIZE_CLASSES else 2
    kind, ran = -(-doublings // bits), ~np.isnan(wait_s)
    present = np.bincount(kind)
    counts = np.bincount(kind, ran)
    totals = np.bincount(kind, np.where(ran, wait_s, 0))
    return [
        SizeClass(
            (1 << bits * k) >> bits,
            1 << bits * k,
            int(counts[k]),
            float(totals[k] / counts[k]) if counts[k] else None,
        )
        for k in np.flatnonzero(present).tolist()
    ]


def queue_length(submit_s: Floats, start_s: Floats, edges_s: Floats) -> Floats:
    """The mean number waiting between successive edges, of the jobs that ever start."""
    ran = ~np.isnan(start_s)

    def passed(times_s: Floats) -> Floats:
        """Job-seconds since each of `times_s`, at each edge."""
        place = np.searchsorted(edges_s, times_s[ran])
        count = np.bincount(place, minlength=len(edges_s))[: len(edges_s)].cumsum()
        total = np.bincount(place, times_s[ran] - edges_s[0], len(edges_s))[: len(edges_s)].cumsum()
        return np.asarray(count * (edges_s - edges_s[0]) - total)

    return np.maximum(np.diff(passed(submit_s) - passed(start_s)) / np.diff(edges_s), 0)
