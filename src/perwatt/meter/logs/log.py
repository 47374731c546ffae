"""The meters of one or more files, on one clock, each counted once."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from perwatt import tables
from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.meter.logs import tegrastats, totals
from perwatt.meter.logs.channel import Channel, Energies
from perwatt.meter.logs.options import LogOptions
from perwatt.meter.logs.samples import Samples, channel, joined
from perwatt.meter.logs.table import read_table_log
from perwatt.reading import Missing
from perwatt.units import show

Paths = tables.FilePath | Sequence[tables.FilePath]

_KINDS = {"number": "elapsed time", "wall": "dates without a zone", "instant": "dates with a zone"}


@dataclass(frozen=True)
class MeterLog:
    """Times are seconds since 1970 on `clock`, or elapsed seconds if it has no origin."""

    channels: tuple[Channel, ...]
    clock: Clock
    left_out: tuple[Missing, ...] = ()  # already in the total, or not asked for
    silent: tuple[Missing, ...] = ()  # meters without readings, whose energy is unknown
    warnings: tuple[str, ...] = ()

    @property
    def start_s(self) -> float:
        return float(min(each.times_s[0] for each in self.channels))

    @property
    def end_s(self) -> float:
        return float(max(each.times_s[-1] for each in self.channels))

    @property
    def extent(self) -> str:
        return f"{self.clock.show(self.start_s)} to {self.clock.show(self.end_s)}"

    def between(self, start_s: Floats, end_s: Floats) -> Energies:
        return Energies.total(each.between(start_s, end_s) for each in self.channels)


def read_logs(paths: Paths, options: LogOptions) -> MeterLog:
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise InputError("No meter log was given. Name one or more.")
    gain, found = options.gain, list[Samples]()
    left_out: list[Missing] = []
    for path in files:
        found += _one_quantity(_read(path, options), options, left_out)
    clock = _clock(found, options.timezone)
    meters = _told_apart(_continued(found))
    if options.only:
        wanted = _matching([each.name for each in meters], options.only, "--only")
        left_out += [Missing(m.name, "not in --only") for m in meters if m.name not in wanted]
        meters = [each for each in meters if each.name in wanted]
    made = {each.name: channel(each, options.energy) for each in meters}
    silent = [Missing(name, "has under two readings") for name, c in made.items() if c is None]
    channels = [each for each in made.values() if each]
    if not channels:
        names = ", ".join(map(str, files))
        raise InputError(
            f"No meter in {names} has two readings of power or energy that are not empty or "
            "negative. Log for longer, or choose another column with --column."
        )
    if all(each.quantity == "counter" and not each.values.any() for each in channels):
        raise InputError(
            f"{channels[0].file}: the energy never changes. If each row holds the energy since the "
            "row before, give '--energy interval'; otherwise check the meter."
        )
    _refuse_copies(channels)
    inside = _contained(channels)
    left_out += [Missing(part, f"part of {whole}") for part, whole in inside.items()]
    channels = [each for each in channels if each.name not in inside]
    doubled = _matching([each.name for each in channels], options.twice, "--twice")
    channels = [replace(each, weight=2) if each.name in doubled else each for each in channels]
    if gain is not None:
        channels = [
            replace(each, instrument=each.instrument._replace(gain=gain, basis="stated"))
            for each in channels
        ]
    return MeterLog(tuple(channels), clock, tuple(left_out), tuple(silent), _warnings(channels))


def _read(path: tables.FilePath, options: LogOptions) -> list[Samples]:
    with tables.open_source(path) as source:
        if tegrastats.is_tegrastats(source):
            return tegrastats.read_tegrastats(source, options)
        return read_table_log(source, options)


def _one_quantity(
    meters: list[Samples], options: LogOptions, left_out: list[Missing]
) -> list[Samples]:
    """A file with both watts and energy tells the same thing twice. Counters miss nothing."""
    energies = [each for each in meters if each.is_energy]
    powers = [each for each in meters if not each.is_energy]
    if not energies or not powers or options.column:
        return meters
    try:
        counted = [channel(each, options.energy) for each in energies]
    except InputError:
        counted = []
    moving = sum(bool(each and each.values[-1]) for each in counted)
    kept, dropped = (energies, powers) if moving >= len(powers) else (powers, energies)
    reason = f"{'energy' if kept is energies else 'power'} is used instead; --column chooses"
    told = {totals.numbers_in(each.name) for each in kept}
    # "pdu3_wh" does not repeat "pdu1_w" and "pdu2_w".
    apart = [m for m in dropped if () not in told and totals.numbers_in(m.name) not in {(), *told}]
    left_out += [Missing(each.name, reason) for each in dropped if each not in apart]
    return kept + apart


def _clock(meters: Sequence[Samples], zone: str | None) -> Clock:
    files = {each.kind: each.file for each in meters}
    if len(files) > 1:
        held = ", and ".join(f"{file} holds {_KINDS[kind]}" for kind, file in files.items())
        remedy = "Analyse them apart" if "number" in files else "Give --timezone"
        raise InputError(f"The logs cannot be lined up: {held}. {remedy}.")
    if "number" in files:
        return Clock()
    return Clock(pd.Timestamp(0, unit="s", tz="UTC" if "instant" in files else None), zone)


def _continued(meters: Iterable[Samples]) -> list[Samples]:
    """Join a meter's pieces from files that follow each other, as rotated logs do."""
    pieces: dict[tuple[str, bool], list[Samples]] = defaultdict(list)
    for each in meters:
        pieces[each.name, each.is_energy].append(each)
    found: list[Samples] = []
    for first, *rest in (sorted(same, key=lambda s: s.times_s.min()) for same in pieces.values()):
        whole = [first]
        for piece in rest:
            if piece.times_s.min() >= whole[-1].times_s.max():
                whole[-1] = joined(whole[-1], piece)
            else:
                whole.append(piece)
        found += whole
    return found


def _told_apart(meters: list[Samples]) -> list[Samples]:
    """Meters of the same name in several files take their file's name too."""
    uses = Counter(each.name for each in meters)
    files = {each.file for each in meters}
    short = len({Path(file).name for file in files}) == len(files)
    meters = [
        replace(m, name=f"{Path(m.file).name if short else m.file}:{m.name}")
        if uses[m.name] > 1
        else m
        for m in meters
    ]
    name, count = Counter(each.name for each in meters).most_common(1)[0] if meters else ("", 0)
    if count > 1:
        raise InputError(f"The meter {name!r} would be counted twice. Give each log once.")
    return meters


def _refuse_copies(channels: Sequence[Channel]) -> None:
    seen: dict[tuple[float, ...], Channel] = {}
    for each in channels:
        if each.quantity == "counter" and len(np.unique(np.diff(each.values[:100]).round(3))) > 1:
            mark = (*each.times_s[[0, -1]].round(3), *each.values[:100].round(3), each.values[-1])
            if (first := seen.setdefault(mark, each)).file != each.file:
                raise InputError(
                    f"{first.name!r} in {first.file} and {each.name!r} in {each.file} hold the "
                    "same readings. Give each log once; --twice counts a meter twice."
                )


def _contained(channels: Sequence[Channel]) -> dict[str, str]:
    by_file: dict[str, list[Channel]] = defaultdict(list)
    for each in channels:
        by_file[each.file].append(each)
    inside: dict[str, str] = {}
    for file, together in by_file.items():
        bare = {
            c.name.removeprefix(f"{file}:").removeprefix(f"{Path(file).name}:"): c for c in together
        }
        found = totals.containers([replace(each, name=name) for name, each in bare.items()])
        inside |= {bare[part].name: bare[whole].name for part, whole in found.items()}
    return inside


def _matching(names: Sequence[str], patterns: Sequence[str], option: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        exact = tables.find_column(names, pattern) if not set("*?") & set(pattern) else None
        if not (hits := [exact] if exact else [n for n in names if fnmatchcase(n, pattern)]):
            listed = ", ".join(names[:60]) + ", ..." * (len(names) > 60)
            raise InputError(f"{option} {pattern!r} matches no meter. The meters are: {listed}.")
        found.update(hits)
    return found


def _warnings(channels: Sequence[Channel]) -> tuple[str, ...]:
    said = []
    if total := totals.looks_like_total(channels):
        said.append(
            f"{total!r} equals the sum of the other meters, and was added to them. If it is their "
            "total, choose with --only."
        )
    sources = sorted({each.instrument.source for each in channels})
    if len(sources) > 1:
        said.append(
            f"Logs of different kinds ({', '.join(sources)}) were added. If one meter lies behind "
            "another, choose with --only."
        )
    if dead := [each.name for each in channels if not each.values.any()]:
        said.append(f"No energy at all was recorded by {', '.join(dead)}: unused, or broken.")
    for each in (each for each in channels if each.quantity == "counter"):
        still_s = each.still_s()
        if still_s > max(each.patience_s, (each.times_s[-1] - each.times_s[0]) / 10):
            said.append(
                f"{each.name} shows one value for {show(still_s, 's')}, which counts as no power. "
                "Check that the meter was not stuck."
            )
        steps_j = np.diff(each.values)
        if steps_j.max() > each.values[-1] / 2 and np.count_nonzero(steps_j) > 10:
            at = int(steps_j.argmax())
            if each.times_s[at + 1] - each.times_s[at] < each.patience_s:
                said.append(
                    f"Over half of the energy of {each.name} comes in one step. If the meter was "
                    "replaced there, keep to one side with --from or --to."
                )
    return tuple(said)
