"""Which of the sensors that see the same hardware gives the total.

A cover is a set of parts that do not overlap. The innermost is that of processors, memory and
GPUs. A module's, a node's or a wall meter's replaces it, unless it did worse over this span.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perwatt.meter.appraisal import Appraisal
from perwatt.meter.sensors.protocol import Reach, Spec, Unused
from perwatt.meter.span import Span
from perwatt.reading import Missing, Part
from perwatt.units import show

LEAST_OF_CONTENTS = 0.9  # a container that reads less than this of its contents is broken
TOO_SLOW = "too slowly for this span"
_ENOUGH_UPDATES = 5
_BEYOND = {
    Reach.MODULE: (Missing("rest of node", "no sensor for what lies outside the module"),),
}


@dataclass(frozen=True)
class Cover:
    members: Sequence[tuple[Spec | None, Part]]  # an estimate has no spec
    not_covered: Sequence[Missing] = ()
    warnings: Sequence[str] = ()
    remedies: Sequence[str] = ()
    complete: bool = True

    @property
    def name(self) -> str:
        return " + ".join(part.name for _, part in self.members)

    @property
    def sensed(self) -> list[tuple[Spec, Part]]:
        return [(spec, part) for spec, part in self.members if spec]

    @property
    def sensed_j(self) -> float:
        return sum(part.energy_j for _, part in self.sensed)

    @property
    def update_s(self) -> float:
        return max(spec.update_s for spec, _ in self.sensed)

    @property
    def width(self) -> float:
        """The interval as a fraction of the energy."""
        energy_j = sum(part.energy_j for _, part in self.members)
        return sum(part.high_j - part.low_j for _, part in self.members) / (energy_j or 1e-30)


def outermost(
    inner: Cover, outer: Sequence[Appraisal], unused: Sequence[Unused], span: Span
) -> Cover:
    """The best cover, with the others' energies in its details and a warning for each that lost."""
    best, warnings = inner, []
    totals_j: dict[str, float] = {}
    for reach in sorted({one.spec.reach for one in outer}):
        rivals, faults = _covers([one for one in outer if one.spec.reach == reach], unused)
        totals_j |= {rival.name: rival.sensed_j for rival in rivals}
        objections = [_objection(rival, best, span) for rival in rivals]
        warnings += [*faults, *filter(None, objections)]
        if sound := [rival for rival, why in zip(rivals, objections, strict=True) if not why]:
            best = min(sound, key=lambda cover: (not cover.complete, cover.width))
    totals_j.pop(best.name, None)
    if best is not inner:
        best = _holding(best, inner, totals_j, span)
    return replace(best, warnings=(*warnings, *best.warnings))


def _covers(peers: Sequence[Appraisal], unused: Sequence[Unused]) -> tuple[list[Cover], list[str]]:
    """One cover for each lone sensor and each whole team, and what is wrong with the rest."""
    teams: dict[str, list[Appraisal]] = {}
    for one in peers:
        teams.setdefault(one.spec.team or one.spec.name, []).append(one)
    covers, faults = [], []
    for name, team in teams.items():
        failed = [(one.spec.name, one.fault) for one in team if one.part is None]
        failed += [(one.name, one.reason) for one in unused if one.team == name]
        for member, fault in failed:
            others = ", so the rest of its group is not counted either" * (len(team) > 1)
            faults.append(f"{member} gave no reading: {fault}{others}.")
        if not (failed or any(one.part and one.part.energy_j for one in team)):
            faults.append(f"No power was read from the {name}, so they are not counted.")
        elif not failed:
            covers.append(
                Cover(
                    [(one.spec, one.part) for one in team if one.part],
                    not_covered=_BEYOND.get(team[0].spec.reach, ()),
                    warnings=[text for one in team for text in one.warnings],
                    complete=all(one.complete for one in team),
                )
            )
    return covers, faults


def _objection(outer: Cover, inner: Cover, span: Span) -> str | None:
    """Why `outer` should not replace `inner`, if it should not."""
    if not inner.sensed:
        return None
    slow = span.time_s / span.stretches < _ENOUGH_UPDATES * outer.update_s
    less = outer.sensed_j < LEAST_OF_CONTENTS * inner.sensed_j
    if not (less or ((slow or not outer.complete) and outer.width >= inner.width)):
        return None
    if not outer.complete:
        return f"{outer.name} has a gap in its values, so the parts inside it count instead."
    if slow:
        return (
            f"{outer.name} updates every {show(outer.update_s, 's')}, {TOO_SLOW}, so "
            "the parts inside it count instead. It needs a span of "
            f"{show(_ENOUGH_UPDATES * outer.update_s, 's')}."
        )
    return f"{outer.name} reads less than the parts inside it, so they count instead."


def _holding(outer: Cover, inner: Cover, others_j: Mapping[str, float], span: Span) -> Cover:
    """`outer` with the energies inside it, and the job's share: its GPUs, and some of the rest."""
    gpus = [part for spec, part in inner.sensed if spec.kind == "gpu"]
    rest_j = max(outer.sensed_j - sum(part.energy_j for part in gpus), 0.0)
    job_j = sum(part.job_energy_j or 0.0 for part in gpus) + rest_j * span.job_share
    share = min(job_j / outer.sensed_j, 1.0)
    inside_j: dict[str, float] = {}
    for _, part in inner.sensed:
        inside_j |= part.details.get("includes_j", {part.name: part.energy_j})
    # Which GPU sits on which module, or draws from which supply, is not known.
    key = "includes_j" if len(outer.members) == 1 else "group_includes_j"
    notes: dict[str, Any] = {key: inside_j, "other_meters_j": others_j}
    notes = {name: note for name, note in notes.items() if note}
    members = [
        (
            spec,
            replace(
                part,
                job_energy_j=part.job_energy_j if spec.kind == "gpu" else part.energy_j * share,
                details={**part.details, "reach": spec.reach.name.lower(), **notes},
            ),
        )
        for spec, part in outer.sensed
    ]
    return replace(outer, members=members)
