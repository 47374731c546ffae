"""Setting limits for the length of a block."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from perwatt.errors import InputError
from perwatt.meter.limits import journal
from perwatt.meter.limits.guardian import Guardian, signals_held
from perwatt.meter.limits.knobs import UNLOCKED, Change, agrees
from perwatt.meter.limits.plan import plan
from perwatt.meter.limits.request import Request
from perwatt.units import show

Settings = list[dict[str, Any]]

_SETTLE_S = 1.0  # cpufreq applies a new limit from a work queue, after the write has returned
_KEYS = {"W": ("power_limit_w", "w"), "Hz": ("clock_hz", "hz")}


@contextmanager
def applied(
    power_limit: Sequence[str] = (),
    clock: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
) -> Iterator[Settings]:
    """Hold limits such as "gpu=200W" and "cpu=1.2GHz" during the block, or raise `InputError`.

    `environ` is the job's, and tells which GPUs are its own. The block gets what took effect.
    No signal handler is installed: if the process dies, a guardian process undoes the limits.
    """
    requests = [
        Request.read(text, unit)
        for texts, unit in ((power_limit, "W"), (clock, "Hz"))
        for text in ([texts] if isinstance(texts, str) else texts)
    ]
    if not requests:
        yield []
        return
    place, owner, done = journal.folder(), os.getpid(), False
    with journal.turn(place):
        own = journal.Journal(place)
    with closing(own):
        guardian = Guardian(own.path)
        try:
            guardian.await_readiness()
            with journal.turn(place):
                if not journal.release_abandoned(place):
                    raise InputError(
                        "No limit was set, because an earlier run's limits cannot be undone. "
                        f"Set them back as the warnings say, and delete its file in {place}."
                    )
                settings = _apply(plan(requests, environ), own)
            yield settings
        finally:
            if os.getpid() == owner:  # and not a forked child that leaves the block too
                try:
                    with signals_held(), journal.turn(place):
                        journal.release(own.path)
                        done = True
                finally:
                    guardian.dismiss(done=done)


def _apply(changes: Sequence[Change], own: journal.Journal) -> Settings:
    ours, theirs = journal.held(own.path.parent), journal.held_by_others(own.path.parent)
    entries = []
    for change in changes:
        address = change.knob.address
        sharer = ours.get(address)
        if rival := theirs.get(address) or (sharer and sharer.asked != change.asked and sharer):
            raise InputError(
                f"No limit was set, because the run with process id {rival.pid!r} holds another "
                f"on {change.part}. Wait until it has ended."
            )
        with _explained(change):
            earlier = sharer.earlier if sharer else change.knob.read() or UNLOCKED
            value = sharer.value if sharer else change.value
            if not sharer and earlier != value:
                change.knob.check()
        entries.append(
            journal.Entry(address, change.part, earlier, value, change.asked, os.getpid())
        )
    for change, entry in zip(changes, entries, strict=True):
        with _explained(change), own.noting(entry):
            if entry.address not in ours and entry.earlier != entry.value:
                change.knob.write(entry.value)
    alike: dict[tuple[tuple[str, Any], ...], list[str]] = {}
    for change, entry in zip(changes, entries, strict=True):
        with _explained(change):
            found = _read_back(change, entry.value)
        if change.scale:
            alike.setdefault(tuple(_setting(change, entry, found).items()), []).append(change.part)
    return [{"parts": parts, **dict(setting)} for setting, parts in alike.items()]


def _read_back(change: Change, written: int) -> int | None:
    deadline = time.monotonic() + _SETTLE_S
    while True:
        late = time.monotonic() > deadline
        if (found := change.knob.read()) is None or agrees(found, written):
            return found
        if late:
            raise OSError(f"{change.knob.address} was set to {written} but shows {found}")
        time.sleep(0.005)


def _setting(change: Change, entry: journal.Entry, found: int | None) -> dict[str, Any]:
    def si(value: int) -> float:
        return round(value * (change.scale or 1), 6)

    key, unit = _KEYS[change.unit]
    return {
        key: si(entry.value if found is None else found),
        f"requested_{unit}": change.asked,
        f"earlier_{unit}": None if found is None else si(entry.earlier),
        "read_back": found is not None,
    }


@contextmanager
def _explained(change: Change) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check that the hardware and its driver allow this limit"
        if isinstance(error, PermissionError):
            remedy = "It needs root, or an administrator's grant, and firmware may lock it even so"
        raise InputError(
            f"Cannot limit {change.part} to {show(change.asked, change.unit, 4)}, so nothing was "
            f"run: {error}. {remedy}."
        ) from error
