"""From every sensor's totals to one reading in which nothing counts twice."""

from collections.abc import Sequence
from dataclasses import replace

from perwatt.meter.appraisal import Appraisal
from perwatt.meter.bank import Bank
from perwatt.meter.cover import LEAST_OF_CONTENTS, Cover, outermost
from perwatt.meter.sensors.protocol import Reach, Spec, Unused
from perwatt.meter.span import Snapshot, Span
from perwatt.reading import Missing, Part, Reading

_BELIEVABLE = 3.0  # sampling a pulsed load's power can be wrong by nearly this factor

_MEMORY = Missing("memory", "the processor has no DRAM counter")
_REST = Missing("rest of node", "no sensor for fans, disks, network and supply loss")
_BEYOND_PLATFORM = Missing("rest of node", "whatever the platform zone leaves out")


def account(
    bank: Bank, span: Span, points: Sequence[Snapshot] = (), started_at: float | None = None
) -> Reading:
    """The reading for `span`, with traces through `points`."""
    span = span._replace(time_s=max(span.time_s, 1e-9))
    appraisals = appraise(bank, span, points)
    inner = _innermost(bank, [a for a in appraisals if a.spec.reach == Reach.PART], span, points)
    outer = [a for a in appraisals if a.spec.reach > Reach.PART]
    cover = outermost(inner, outer, bank.survey.unused, span) if outer else inner
    beside = [a for a in appraisals if a.spec.reach == Reach.BESIDE]
    lost = [Missing(a.spec.name, a.fault) for a in beside if a.part is None]
    left_out = [Missing(u.name, u.reason) for u in bank.survey.unused if u.reach == Reach.BESIDE]
    asked = [u.remedy for u in bank.survey.unused if u.kind == "platform" and u.source != "rapl"]
    return Reading(
        time_s=span.time_s,
        parts=(*(part for _, part in cover.members), *(a.part for a in beside if a.part)),
        not_covered=(*left_out, *lost, *cover.not_covered),
        warnings=(
            *bank.survey.warnings,
            *cover.warnings,
            *(f"{missing.name} gave no reading: {missing.reason}." for missing in lost),
            *(text for a in beside for text in a.warnings),
        ),
        remedies=tuple(dict.fromkeys(filter(None, [*asked, *cover.remedies]))),
        complete=cover.complete and not (left_out or lost) and all(a.complete for a in beside),
        started_at=started_at,
    )


def every_part(bank: Bank, span: Span) -> list[Part]:
    """Each part that some reading might count, although they overlap. None has a gap."""
    appraisals = appraise(bank, span)
    inner = _innermost(bank, [a for a in appraisals if a.spec.reach == Reach.PART], span, ())
    estimates = [part for spec, part in inner.members if spec is None]
    return [*estimates, *(a.part for a in appraisals if a.part and a.complete)]


def appraise(bank: Bank, span: Span, points: Sequence[Snapshot] = ()) -> list[Appraisal]:
    """One appraisal for each part. Of two sensors for one, as through a monitor, the better."""
    mirrors = bank.mirrors()
    best: dict[str, Appraisal] = {}
    for index, spec in enumerate(bank.specs):
        if spec.name in mirrors:
            continue
        new = Appraisal(spec, index, _vetted(span, spec, index), points)
        if new.part is None:
            new.fault = getattr(bank.survey.sensors[index], "fault", "") or new.fault
        old = best.setdefault(spec.name, new)
        if new.part and (old.part is None or new.complete > old.complete):
            best[spec.name] = new
    return list(best.values())


def _vetted(span: Span, spec: Spec, index: int) -> Span:
    """The span without the gain of a doubtful counter that the power does not bear out."""
    tally = span.tallies[index]
    if not (spec.doubtful_counter and tally.integrated_j > 0 and tally.counted_j > 0):
        return span
    edges_j = 2 * span.stretches * tally.power_w * max(spec.update_s, spec.window_s)
    most_j = (tally.integrated_j + edges_j + tally.power_w * tally.power_blind_s) * _BELIEVABLE
    if (tally.integrated_j - edges_j) / _BELIEVABLE <= tally.counted_j <= most_j:
        return span
    tallies = [*span.tallies]
    tallies[index] = tally._replace(counted_j=0.0)
    return span._replace(tallies=tallies)


def _innermost(
    bank: Bank, appraisals: Sequence[Appraisal], span: Span, points: Sequence[Snapshot]
) -> Cover:
    """The processors, memory and GPUs, with an estimate for the sockets that have no sensor."""
    usable = {a.spec.name: (a.spec, a.part) for a in appraisals if a.part}
    fine = {spec.kind for spec, _ in usable.values() if not spec.fallback}
    usable = {
        name: (spec, part)
        for name, (spec, part) in usable.items()
        if not (spec.fallback and spec.kind in fine)
    }
    warnings = _keep_disjoint(usable)
    for copy, original in bank.mirrors().items():
        if original in usable:
            _note(usable, original, mirrored_by=copy)

    failed = [
        Unused(a.spec.name, a.spec.kind, a.spec.source, "unreadable", a.fault, None, a.spec.socket)
        for a in appraisals
        if a.part is None
    ]
    warnings += [f"{f.name} gave no reading: {f.reason}." for f in failed if f.kind != "platform"]
    standing_in = {spec.kind for spec, _ in usable.values() if spec.fallback}
    lacking = [
        unused
        for unused in [*bank.survey.unused, *failed]
        if unused.kind != "platform"
        and (unused.status == "unreadable" or (unused.status == "absent" and unused.kind == "cpu"))
        and (unused in failed or unused.kind not in standing_in)
    ]

    estimates: list[Part] = []
    if any(spec.kind == "platform" for spec, _ in usable.values()):
        lacking = [unused for unused in lacking if unused.kind == "gpu"]
        not_covered = [_BEYOND_PLATFORM]
        uncounted = lacking
    else:
        missing, sockets = _unmeasured_sockets(bank, [spec for spec, _ in usable.values()])

        def estimated(part: Spec | Unused) -> bool:
            """The estimate for a socket includes its memory."""
            return part.kind != "gpu" and (part.socket in missing or len(missing) == sockets)

        usable = {name: entry for name, entry in usable.items() if not estimated(entry[0])}
        lacking = [u for u in lacking if missing or u.status != "absent"]
        uncounted = [unused for unused in lacking if not estimated(unused)]
        estimates = [bank.host.part(span, points, missing, sockets)] if missing else []
        not_covered = []
        if len(missing) < sockets:
            kinds = {spec.kind for spec in bank.specs} | {unused.kind for unused in lacking}
            memory = "memory" in kinds or any(spec.with_memory for spec in bank.specs)
            not_covered = [_REST] if memory else [_MEMORY, _REST]

    counted = [a for a in appraisals if a.spec.name in usable]
    return Cover(
        [*((None, estimate) for estimate in estimates), *usable.values()],
        not_covered=[*(Missing(unused.name, unused.reason) for unused in uncounted), *not_covered],
        warnings=[*warnings, *(text for a in counted for text in a.warnings)],
        remedies=[unused.remedy for unused in lacking if unused.remedy],
        complete=all(a.complete for a in counted),
    )


def _keep_disjoint(usable: dict[str, tuple[Spec, Part]]) -> list[str]:
    """Of each container and its contents, remove one or the other. Returns warnings."""
    warnings = []
    for name in [name for name in usable if any(s.within == name for s, _ in usable.values())]:
        contents = {p.name: p.energy_j for spec, p in usable.values() if spec.within == name}
        if name not in usable:
            continue
        if usable[name][1].energy_j < LEAST_OF_CONTENTS * sum(contents.values()):
            del usable[name]
            warnings.append(f"{name} reads less than the parts inside it, so they count instead.")
            continue
        _note(usable, name, includes_j=contents)
        for inner in contents:
            del usable[inner]
    return warnings


def _note(usable: dict[str, tuple[Spec, Part]], name: str, **details: object) -> None:
    spec, part = usable[name]
    usable[name] = spec, replace(part, details={**part.details, **details})


def _unmeasured_sockets(bank: Bank, usable: Sequence[Spec]) -> tuple[list[int], int]:
    """The sockets that have no usable sensor, and the number of all sockets."""
    parts: list[Spec | Unused] = [*bank.specs, *bank.survey.unused]
    known = {part.socket for part in parts if part.kind == "cpu" and part.socket is not None}
    listed = bank.host.cpu.sockets
    sockets = known if len(known) >= listed else known | set(range(listed))
    measured = {spec.socket for spec in usable if spec.kind == "cpu"}
    return [] if None in measured else sorted(sockets - measured), len(sockets)  # None is all
