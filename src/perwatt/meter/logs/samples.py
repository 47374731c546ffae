"""From readings as they were logged to a channel: order, repeats, gaps, dropouts and resets."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from perwatt import series, tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs.channel import GAP_PERIODS, Channel, Instrument, Quantity, usual_step
from perwatt.meter.logs.sums import running


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples:
    """One meter's rows of a file, in watts or joules, with NaN for an empty cell."""

    name: str
    file: str
    is_energy: bool
    kind: tables.Kind
    times_s: Floats
    values: Floats
    instrument: Instrument
    unit: float = 1.0  # the size of the unit that the file wrote them in


def channel(samples: Samples, energy: Quantity | None) -> Channel | None:
    """None if there are under two readings. `energy` says how to take joules, if the user did."""
    times_s, values = samples.times_s, samples.values
    if not (sound := values >= 0).all():
        times_s, values = times_s[sound], values[sound]
    dropped = len(sound) - len(values)
    times_s, values = _in_order(samples, times_s, values)
    if len(values) < 2:
        return None
    quantity = (energy or _kind_of_energy(samples, values)) if samples.is_energy else "power"
    if quantity == "counter" and not (kept := _without_glitches(values)).all():
        times_s, values, dropped = times_s[kept], values[kept], dropped + int(np.sum(~kept))
    resolution_j = _last_digit(values[:1000] / samples.unit) * samples.unit * samples.is_energy
    steps_s = np.diff(times_s)
    period_s = usual_step(steps_s)
    lost = np.flatnonzero(steps_s > GAP_PERIODS * max(period_s, samples.instrument.update_s))
    if quantity == "counter":
        steps_j = np.diff(values)
        lost = np.flatnonzero(steps_j < 0)
        values = _bridged(steps_j, steps_s, lost)
    elif quantity == "interval":  # each row is the energy since the row before
        times_s = np.append(times_s[0] - period_s, times_s)
        times_s, values, lost = _with_missing_rows(times_s, values, period_s)
    return Channel(
        name=samples.name,
        file=samples.file,
        quantity=quantity,
        times_s=times_s,
        values=values,
        lost=lost,
        period_s=period_s,
        instrument=samples.instrument,
        resolution_j=resolution_j,
        dropped=dropped,
    )


def joined(first: Samples, second: Samples) -> Samples:
    """One meter from two files that follow each other."""
    return replace(
        first,
        times_s=np.append(first.times_s, second.times_s),
        values=np.append(first.values, second.values),
    )


def _in_order(samples: Samples, times_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    if (times_s[1:] > times_s[:-1]).all():
        return times_s, values
    order = np.argsort(times_s, kind="stable")
    times_s, values = times_s[order], values[order]
    again = times_s[1:] == times_s[:-1]
    clash = again & (values[1:] != values[:-1])
    if clash.any() and not samples.instrument.update_s:
        at_s = times_s[clash.argmax()]
        when = f"{at_s:g} s" if samples.kind == "number" else np.datetime64(round(at_s), "s")
        raise InputError(
            f"{samples.file}: {samples.name!r} has two values at {when}"
            f"{' UTC' * (samples.kind == 'instant')}. If the rows are of several meters, name the "
            "column that tells them apart with --by. If the clocks went back, give --timezone."
        )
    kept = np.append(True, ~again)
    return times_s[kept], values[kept]


def _kind_of_energy(samples: Samples, values: Floats) -> Quantity:
    given = values[values > 0]
    rises, falls = np.sum(given[1:] > given[:-1]), np.sum(given[1:] < given[:-1])
    if rises and (series.is_counter(given) or falls == 1 < rises):
        return "counter"
    if not rises and not falls:  # a dead counter, which the analysis points out
        return "counter"
    raise InputError(
        f"{samples.file}: the energy of {samples.name!r} falls {falls} times and rises {rises} "
        "times, unlike a counter. Give '--energy interval' if each row holds the energy since the "
        "row before, or '--energy counter' if these are resets."
    )


def _last_digit(written: Floats) -> float:
    exact = (d for d in range(7) if np.allclose(written.round(d), written, rtol=1e-14, atol=0))
    return float(10.0 ** -next(exact, np.inf))


def _without_glitches(values: Floats) -> NDArray[np.bool_]:
    """False where a counter drops out or spikes, and then goes on as if nothing had happened.

    After a true reset it climbs back step by step, and after a dropout in one leap.
    """
    kept = np.ones(len(values), np.bool_)
    falls = np.flatnonzero(values[1:] < values[:-1])
    for top, end in zip(falls, np.append(falls, len(values) - 1)[1:], strict=True):
        level, after = values[top], values[top + 1 : end + 1]
        back = int(np.searchsorted(after, level))
        if back < len(after) and after[back] - after[back - 1] >= (level - after[0]) / 2:
            kept[top + 1 : top + 1 + back] = False
        elif top and after[0] >= values[top - 1] > 0:
            kept[top] = False
    if values[0] == 0:  # no answer yet, if the counter then leaps past all that follows
        first = int(np.argmax(values > 0))
        steps = np.diff(values[first:][kept[first:]])
        if steps.any() and values[first] > 1000 * steps.max():
            kept[:first] = False
    return kept


def _bridged(steps_j: Floats, steps_s: Floats, lost: NDArray[np.intp]) -> Floats:
    """The running energy, with each lost step at the power of the sound steps around it."""
    if len(lost):
        sound = np.delete(np.arange(len(steps_j)), lost)
        watts = np.interp(lost, sound, steps_j[sound] / steps_s[sound]) if len(sound) else 0
        steps_j[lost] = watts * steps_s[lost]
    return running(steps_j)


def _with_missing_rows(
    times_s: Floats, steps_j: Floats, period_s: float
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """A row after a silence covers one period, and the rest of the silence is lost."""
    late = np.flatnonzero(np.diff(times_s) > 1.5 * period_s)
    times_s = np.insert(times_s, late + 1, times_s[late + 1] - period_s)
    lost = late + np.arange(len(late))
    return times_s, _bridged(np.insert(steps_j, late, 0), np.diff(times_s), lost), lost
