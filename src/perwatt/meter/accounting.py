"""From every sensor's totals to one reading in which nothing counts twice."""

from collections.abc import Sequence
from dataclasses import replace

from perwatt.meter.appraisal import Appraisal
from perwatt.meter.bank import Bank
from perwatt.meter.sensors.protocol import Spec, Unused
from perwatt.meter.span import Snapshot, Span
from perwatt.reading import Missing, Part, Reading

_LEAST_OF_CONTENTS = 0.9  # a container that reads less than this of its contents is broken

_MEMORY = Missing("memory", "the processor has no DRAM counter")
_REST = Missing("rest of node", "no sensor for fans, disks, network and supply loss")
_BEYOND_PLATFORM = Missing("rest of node", "whatever the platform zone leaves out")


def account(
    bank: Bank, span: Span, points: Sequence[Snapshot] = (), started_at: float | None = None
) -> Reading:
    """The reading for `span`, with traces through `points`."""
    span = span._replace(time_s=max(span.time_s, 1e-9))
    mirrors = bank.mirrors()
    appraisals = [
        Appraisal(spec, index, span, points)
        for index, spec in enumerate(bank.specs)
        if spec.name not in mirrors
    ]
    usable = {a.spec.name: (a.spec, a.part) for a in appraisals if a.part}
    warnings = [*bank.survey.warnings, *_keep_disjoint(usable)]
    for copy, original in mirrors.items():
        if original in usable:
            _note(usable, original, mirrored_by=copy)

    failed = [
        Unused(a.spec.name, a.spec.kind, a.spec.source, "unreadable", a.fault, None, a.spec.socket)
        for a in appraisals
        if a.part is None
    ]
    warnings += [f"{f.name} gave no reading: {f.reason}." for f in failed if f.kind != "platform"]
    lacking = [
        unused
        for unused in [*bank.survey.unused, *failed]
        if unused.kind != "platform"
        and (unused.status == "unreadable" or (unused.status == "absent" and unused.kind == "cpu"))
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
        uncounted = [unused for unused in lacking if not estimated(unused)]
        estimates = [bank.host.part(span, points, missing, sockets)] if missing else []
        not_covered = []
        if len(missing) < sockets:
            kinds = {spec.kind for spec in bank.specs} | {unused.kind for unused in lacking}
            not_covered = [_REST] if "memory" in kinds else [_MEMORY, _REST]

    counted = [a for a in appraisals if a.spec.name in usable]
    return Reading(
        time_s=span.time_s,
        parts=(*estimates, *(part for _, part in usable.values())),
        not_covered=(*(Missing(unused.name, unused.reason) for unused in uncounted), *not_covered),
        warnings=(*warnings, *(text for a in counted for text in a.warnings)),
        remedies=tuple(dict.fromkeys(unused.remedy for unused in lacking if unused.remedy)),
        complete=all(a.complete for a in counted),
        started_at=started_at,
    )


def _keep_disjoint(usable: dict[str, tuple[Spec, Part]]) -> list[str]:
    """Of each container and its contents, remove one or the other. Returns warnings."""
    warnings = []
    for name in [name for name in usable if any(s.within == name for s, _ in usable.values())]:
        contents = {p.name: p.energy_j for spec, p in usable.values() if spec.within == name}
        if name not in usable:
            continue
        if usable[name][1].energy_j < _LEAST_OF_CONTENTS * sum(contents.values()):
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
    return sorted(sockets - measured), len(sockets)
