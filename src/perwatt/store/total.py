"""A project's energy and emissions, from its stored runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from perwatt.errors import InputError
from perwatt.store.claims import UNZONED, Record, read_records
from perwatt.store.overlap import Claim, settle
from perwatt.store.selection import Selection, without_collector
from perwatt.units import parse

SWING = 2.0  # assumed: where a run is cut, no stretch of it drew over twice its mean power

_ZONE_REACH_S = 14 * 3600  # how far a wall clock can be from UTC
_CLOCK_SLACK_S = 60.0  # between a node's clock and the controller's
_MOST_PUE = 10.0
_MOST_KG_PER_J = 3 / 3.6e6  # over twice what lignite emits


@dataclass
class Sum:
    energy_j: float = 0.0
    low_j: float = 0.0
    high_j: float = 0.0
    overlap_j: float = 0.0  # left out, because another run holds it
    measured_by: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    modelled_j: float = 0.0
    extrapolated_j: float = 0.0  # from a sensor, over a span too short for it to measure
    divided_j: float = 0.0  # estimated in cutting a measured run at its mean power

    @property
    def estimated_j(self) -> float:
        return self.modelled_j + self.extrapolated_j + self.divided_j

    def add(self, claim: Claim) -> tuple[bool, bool]:
        """Enter a settled claim, and tell whether any of it counts and whether any does not."""
        counts = cut = False
        for piece, gone in zip(claim.pieces, claim.covered or repeat(0.0), strict=False):
            whole_j, kept = piece.energy_j * claim.fraction, 1 - gone
            least = most = kept
            if 0 < gone < 1:
                least, most = max(0.0, 1 - SWING * gone), min(1.0, SWING * kept)
            self.energy_j += whole_j * kept
            self.overlap_j += whole_j * gone
            self.low_j += piece.low_j * claim.fraction * (0.0 if claim.doubtful else least)
            self.high_j += piece.high_j * claim.fraction * (1.0 if claim.doubtful else most)
            if piece.measured:
                self.divided_j += whole_j * (kept - least)
                if least:
                    self.measured_by[piece.source] += whole_j * least
            elif piece.source == "model":
                self.modelled_j += whole_j * kept
            else:
                self.extrapolated_j += whole_j * kept
            counts, cut = counts or kept > 0, cut or gone > 0
        return counts, cut


@dataclass(frozen=True)
class Total:
    selection: Selection
    pue: float | None
    intensity_kg_per_j: float | None
    sum: Sum
    runs: int
    # Of the runs: "counted", "inside" others, and among those counted "cut", "imported",
    # "incomplete", "failed", "shared", "scattered", "unplaced" and "outweighed" imported jobs.
    counts: Mapping[str, int]
    not_covered: Mapping[str, int]  # name: counted runs that miss it
    hosts: int
    first_s: float | None
    last_s: float | None

    @property
    def estimated_share(self) -> float | None:
        return self.sum.estimated_j / self.sum.energy_j if self.sum.energy_j else None

    @property
    def origin(self) -> str:
        if not self.sum.measured_by:
            return "estimated"
        return "mixed" if self.sum.estimated_j else "measured"

    def scaled(self, *factors: float | None) -> tuple[float, float, float] | None:
        """The energy with its low and high ends times `factors`, if all of them are stated."""
        if None in factors:
            return None
        factor = math.prod(factor for factor in factors if factor is not None)
        return self.sum.energy_j * factor, self.sum.low_j * factor, self.sum.high_j * factor

    @property
    def facility_j(self) -> tuple[float, float, float] | None:
        return self.scaled(self.pue)

    @property
    def carbon_kg(self) -> tuple[float, float, float] | None:
        return self.scaled(self.pue, self.intensity_kg_per_j)

    def to_json(self) -> dict[str, Any]:
        figures = {
            "energy_j low_j high_j": self.scaled(),
            "facility_energy_j facility_low_j facility_high_j": self.facility_j,
            "carbon_kg carbon_low_kg carbon_high_kg": self.carbon_kg,
        }
        share = self.estimated_share
        return {
            **{
                key: value
                for keys, values in figures.items()
                for key, value in zip(keys.split(), values or [None] * 3, strict=True)
            },
            "pue": self.pue,
            "carbon_intensity_kg_per_j": self.intensity_kg_per_j,
            "origin": self.origin,
            "measured_energy_j": sum(self.sum.measured_by.values()),
            "estimated_energy_j": self.sum.estimated_j,
            "measured_share": None if share is None else 1 - share,
            "estimated_share": share,
            "sources": [{"source": s, "energy_j": j} for s, j in self.sum.measured_by.items()],
            "overlap_j": self.sum.overlap_j,
            "runs": self.runs,
            **{f"runs_{mark}": self.counts.get(mark, 0) for mark in _MARKS},
            "hosts": self.hosts,
            "first_start_s": self.first_s,
            "last_end_s": self.last_s,
            "not_covered": [{"name": name, "runs": n} for name, n in self.not_covered.items()],
            "selection": self.selection.to_json(),
        }


_MARKS = (
    "counted inside cut imported outweighed incomplete failed shared scattered unplaced".split()
)


@without_collector()
def total(
    selection: Selection | None = None,
    *,
    pue: float | None = None,
    carbon: str | float | None = None,
) -> Total:
    """Add up the selected runs. `carbon` is an intensity such as "380 g/kWh", or in kg/J.

    What needs a factor that is not given is None.
    """
    selection = selection or Selection()
    intensity = parse(carbon, "kg/J") if isinstance(carbon, str) else carbon
    _check(pue, intensity)
    records = read_records(selection)
    if not records:
        raise InputError("No stored run is selected. 'perwatt runs' lists them.")
    if not any(record.claims for record in records):
        raise InputError("The selected runs hold no energy. 'perwatt runs show ID' says why.")
    repeated, outweighed = _told_twice(records)
    kept = [record for record in records if record.id not in repeated]
    settle(claim for record in kept for claim in record.claims)

    whole = Sum()
    hosts: set[str] = set()
    counts: Counter[str] = Counter(inside=len(repeated), outweighed=outweighed)
    missing: Counter[tuple[str, ...]] = Counter()
    whole.overlap_j = _plain(r for r in records if r.id in repeated)
    for record in kept:
        adds = cut = doubtful = False
        for claim in record.claims:
            some, lost = whole.add(claim)
            adds, cut, doubtful = adds or some, cut or lost, doubtful or claim.doubtful
        if cut and not adds:
            counts["inside"] += 1
        else:
            for mark in ("counted", *record.marks, *["cut"] * cut):
                counts[mark] += 1
            missing[record.missing] += 1
            hosts.update([claim.host.removeprefix(UNZONED) for claim in record.claims])
        counts["scattered"] += doubtful
    not_covered: Counter[str] = Counter()
    for names, count in missing.items():
        not_covered.update(dict.fromkeys(names, count))
    dated = [r.claims[0] for r in records if r.claims and r.claims[0].start_s]
    return Total(
        selection,
        pue,
        intensity,
        whole,
        len(records),
        counts,
        dict(not_covered.most_common()),
        sum(" " not in host for host in hosts),
        min((claim.start_s for claim in dated), default=None),
        max((claim.end_s for claim in dated), default=None),
    )


def _check(pue: float | None, intensity: float | None) -> None:
    if pue is not None and not 1 <= pue <= _MOST_PUE:
        raise InputError(
            f"A PUE of {pue} is not between 1 and {_MOST_PUE:g}. It is the facility's energy over "
            "that of its computers, such as 1.2."
        )
    if intensity is not None and not 0 <= intensity <= _MOST_KG_PER_J:
        raise InputError("The carbon intensity is not between 0 and 3000 g/kWh. Check its unit.")
    if intensity is not None and pue is None:
        raise InputError(
            "Emissions need a PUE as well. Give the site's with --pue, or --pue 1 to leave out "
            "cooling and distribution."
        )


def _plain(records: Iterable[Record]) -> float:
    return sum(p.energy_j * c.fraction for r in records for c in r.claims for p in c.pieces)


def _told_twice(records: Sequence[Record]) -> tuple[set[int], int]:
    """The ids to leave out of jobs both imported and metered, and how many of those are imports.

    Slurm's figure spans the whole job, so it counts. But where the meter measured more, Slurm's
    plugin must have missed some hardware, such as the GPUs, and the metered runs count instead.
    """
    left_out: set[int] = set()
    outweighed = 0
    for job, inside in _metered_jobs(records):
        claims = [claim for record in inside for claim in record.claims]
        settle(claims)
        metered = Sum()
        for claim in claims:
            metered.add(claim)
        if sum(metered.measured_by.values()) > _plain([job]):
            left_out.add(job.id)
            outweighed += 1
        else:
            left_out.update(record.id for record in inside)
    return left_out, outweighed


def _metered_jobs(records: Sequence[Record]) -> Iterator[tuple[Record, list[Record]]]:
    """Each imported attempt that was also metered, with those runs. Slurm reuses its ids."""
    attempts = defaultdict(list)
    for record in records:
        if record.imported:
            attempts[record.jobs[-1]].append(record)  # a job knows itself by its raw id
    inside: dict[int, tuple[Record, list[Record]]] = {}
    for record in records:
        if record.imported or not record.jobs or not record.claims:
            continue
        start_s = record.claims[0].start_s
        near = []
        for job in attempts.get(record.jobs[0], ()):
            span = job.claims[0]
            apart_s = max(span.start_s - start_s, start_s - span.end_s, 0.0)
            if apart_s <= (_CLOCK_SLACK_S if job.zoned else _ZONE_REACH_S):
                near.append((apart_s, job.id, job))
        if near:
            job = min(near)[2]
            inside.setdefault(job.id, (job, []))[1].append(record)
    return iter(inside.values())
