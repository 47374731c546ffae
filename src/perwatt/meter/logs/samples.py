"""From readings as they were logged to a channel: order, repeats, gaps, dropouts and resets."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from perwatt import series, tables
from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.meter.logs.channel import GAP_PERIODS, Channel, Instrument, Quantity, usual_step
from perwatt.meter.logs.sums import running

_PASSES = 4  # one glitch may hide another
_IMPOSSIBLE = 1000  # times any other step of a counter
_HELD = 0.1  # a counter that stands still in this share of its rows is polled faster than it moves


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
    for _ in range(_PASSES * (quantity == "counter")):
        if (kept := _without_glitches(values)).all():
            break
        times_s, values, dropped = times_s[kept], values[kept], dropped + int(np.sum(~kept))
    digit_j = _last_digit(values[:1000] / samples.unit) * samples.unit * samples.is_energy
    resolution_j = digit_j
    steps_s = np.diff(times_s)
    period_s = usual_step(steps_s)
    lost = np.flatnonzero(steps_s > GAP_PERIODS * max(period_s, samples.instrument.update_s))
    if quantity == "counter":
        steps_j = np.diff(values)
        resolution_j = max(digit_j, _held_back_j(steps_j))
        lost = _resets(values, steps_j, steps_s, gaps=lost)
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
        digit_j=digit_j,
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
    _refuse_second_pass(samples, times_s, order, np.append(True, ~again | clash))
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


def _refuse_second_pass(
    samples: Samples, times_s: Floats, order: NDArray[np.intp], new: NDArray[np.bool_]
) -> None:
    """Sorting must not shuffle two stretches into one. `new` is False for a mere copy of a row."""
    written_s = np.empty_like(times_s)
    written_s[order] = times_s
    steps_s = np.diff(written_s)
    if np.mean(steps_s < 0) > 0.1:  # in no order, or the newest first
        return
    far_s = max(GAP_PERIODS * usual_step(steps_s), min(60, (times_s[-1] - times_s[0]) / 10))
    back = np.flatnonzero(steps_s < -far_s)
    stretch = np.searchsorted(back, order[new])
    if np.count_nonzero(np.diff(stretch)) > 3 * len(back):
        remedy = "If the clocks went back, give --timezone. " * (samples.kind == "wall")
        raise InputError(
            f"{samples.file}: the time of {samples.name!r} goes back by {-steps_s[back[0]]:g} s "
            f"and covers the same span again. {remedy}If these are several meters, name the column "
            "that tells them apart with --by. If the logger was restarted, split the file there."
        )


def _held_back_j(steps_j: Floats) -> float:
    """What a counter that is polled faster than it moves may not have shown yet."""
    still = steps_j == 0
    return float(steps_j[1:][still[:-1]].max(initial=0)) if still.mean() > _HELD else 0.0


def _resets(
    values: Floats, steps_j: Floats, steps_s: Floats, gaps: NDArray[np.intp]
) -> NDArray[np.intp]:
    """The steps in which a counter fell, or may have begun again unseen.

    That takes a gap in which it could climb from zero to its next reading, and a gain there below
    the usual: well below, unless it also falls elsewhere.
    """
    falls = np.flatnonzero(steps_j < 0)
    if not len(gaps) or not len(watts := np.delete(steps_j / steps_s, np.append(falls, gaps))):
        return falls
    could = values[gaps + 1] <= watts.max() * steps_s[gaps]
    low = steps_j[gaps] < np.median(watts) * steps_s[gaps] * (0.9 if len(falls) else 0.5)
    return np.union1d(falls, gaps[could & low & (steps_j[gaps] != 0)])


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
    bounds = np.concatenate([[-1], falls, [len(values) - 1]])
    for start, top, end in zip(bounds[:-2] + 1, falls, bounds[2:], strict=True):
        below = start + int(np.searchsorted(values[start:top], values[top + 1], "right")) - 1
        level, after = values[top], values[top + 1 : end + 1]
        back = int(np.searchsorted(after, level))
        if back < len(after) and after[back] - after[back - 1] >= (level - after[0]) / 2:
            kept[top + 1 : top + 1 + back] = False
        elif top and after[0] >= values[top - 1] > 0:
            kept[top] = False
        elif below >= start and values[below] > 0:  # perhaps a spike of several rows
            leap = values[below + 1] - values[below]
            if leap > 0.9 * (level - values[below]):
                kept[below + 1 : top + 1] = False
    if len(values) > 10 and values[-1] - values[-2] > _IMPOSSIBLE * (values[-2] - values[-11]) > 0:
        kept[-1] = values[-1] - values[-2] <= _IMPOSSIBLE * np.ptp(values[:-1])
    if values[0] == 0:  # no answer yet, if the counter then leaps past all that follows
        first = int(np.argmax(values > 0))
        steps = np.diff(values[first:][kept[first:]])
        if steps.any() and values[first] > _IMPOSSIBLE * steps.max():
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
