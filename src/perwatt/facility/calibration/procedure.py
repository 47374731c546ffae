"""Fit on the first days that a job log and a meter log share, and judge on the rest."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from perwatt.clock import Clock, Floats
from perwatt.errors import InputError
from perwatt.facility.calibration.activity import Activity, activity_of, load_samples
from perwatt.facility.calibration.fit import SOURCE, Fit, fit_cooling, fit_nodes, with_cooling
from perwatt.facility.calibration.readings import Readings, read_meter
from perwatt.facility.calibration.result import Calibration, Comparison, compare
from perwatt.facility.logs.log import JobLog
from perwatt.facility.timetable import DAY_S
from perwatt.facility.weather import Weather
from perwatt.machine.description import Machine
from perwatt.machine.figures import ASSUMED
from perwatt.machine.plant import plant_of
from perwatt.series import Steps
from perwatt.tables import FilePath

Metered = Literal["it", "facility"]

_FITTED_SHARE = 2 / 7
_FEWEST_FITTED = 8
_PLACES = {0.0: "before", 0.5: "around", 1.0: "after"}  # a reading's span, beside its time


@dataclass(frozen=True)
class _Period:
    """The time that both logs cover."""

    meter: str
    from_s: float
    split_s: float
    to_s: float
    outdoor: Steps

    def fitted(self, readings: Readings) -> Readings:
        kept = readings.between(self.from_s, self.split_s)
        if len(kept.power_w) < _FEWEST_FITTED:
            raise InputError(
                f"{self.meter} has {len(kept.power_w)} readings of {readings.column!r} in the "
                f"{_days(self.split_s - self.from_s)} to be fitted, and {_FEWEST_FITTED} are "
                "needed. Raise --fit-days, or give a finer meter log."
            )
        return kept

    def outdoor_c(self, readings: Readings) -> Floats:
        return self.outdoor.mean(readings.start_s, readings.end_s)

    def compare(
        self, machine: Machine, activity: Activity, readings: Readings, metered: Metered
    ) -> Comparison:
        readings = readings.between(self.from_s, self.to_s)
        held_out = readings.start_s >= self.split_s
        if not held_out.any():
            raise InputError(
                f"{self.meter} and the job log share {_days(self.to_s - self.from_s)}, which "
                f"leaves no reading of {readings.column!r} to test the fit on. Lower --fit-days."
            )
        readings = readings.where(held_out | (readings.end_s <= self.split_s))
        plant = plant_of(machine)
        power = plant.it_power if metered == "it" else plant.facility_power
        predicted_w = power(activity.node_power(machine, readings), self.outdoor_c(readings))
        return compare(metered, readings, predicted_w, self.split_s)


def calibrate(
    log: JobLog,
    meter_path: FilePath,
    machine: Machine,
    nodes: ArrayLike,
    *,
    fit_days: float | None = None,
    weather: Weather | None = None,
    load: FilePath | None = None,
    partition: ArrayLike | None = None,
) -> Calibration:
    """Fit `machine` to a meter log over its first `fit_days`, by default two sevenths of it.

    `nodes` is what each job holds, and `partition` its place among the machine's partitions (by
    default the largest). `load` is the file that gave the log its
    loads: where it has many rows to a job, the fit follows them.
    """
    if log.jobs.empty:
        raise InputError(f"{log.name} has no job that ran, so there is nothing to calibrate on.")
    places = None if partition is None else np.asarray(partition, np.intp)
    activity = jobs = activity_of(log, machine, np.asarray(nodes, np.float64), places)
    if load is not None:
        activity = jobs.in_pieces(*load_samples(load, log))
    it, facility = read_meter(meter_path, log.clock, float(log.jobs["submit_s"].min()))
    main = it or facility
    assert main is not None
    metered: Metered = "it" if it else "facility"

    from_s, to_s = _shared_time(log, jobs, main, str(meter_path))
    if fit_days is not None and not fit_days > 0:
        raise InputError(f"--fit-days must be above zero, not {fit_days}.")
    split_s = from_s + (_FITTED_SHARE * (to_s - from_s) if fit_days is None else fit_days * DAY_S)
    usual = Steps([0], [plant_of(machine).usual_outdoor_c])
    outdoor = weather.outdoor(log.clock, from_s, to_s) if weather else usual
    period = _Period(str(meter_path), from_s, split_s, to_s, outdoor)

    citation = (
        f"Fitted by perwatt to {Path(meter_path).name} and {Path(log.name).name}, from "
        f"{_when(log.clock, from_s)} to {_when(log.clock, min(split_s, to_s))}"
    )
    machine = replace(machine, sources={**machine.sources, SOURCE: citation})
    share, fit = _best_fit(machine, activity, main, metered, period)
    main = main.moved(share)
    notes = [*_notes(log, machine, main, metered, share), *fit.notes]
    beside = None
    if it and facility:
        facility = facility.moved(share)
        early = period.fitted(facility)
        node_w = activity.node_power(fit.machine, early)
        fit = fit_cooling(fit.machine, early, node_w, period.outdoor_c(early))
        beside = period.compare(fit.machine, activity, facility, "facility")
        notes += [f"Column {facility.column!r} is taken as facility power.", *fit.notes]
        if weather is None:
            notes.append("Without --weather, cooling is fitted as if the weather never changed.")
    at_mean_load = None
    if len(activity.nodes) > len(jobs.nodes):
        at_mean_load = period.compare(fit.machine, jobs, main, metered).held_out
        notes.append(
            "The prediction follows each job's load through time. With each job at its mean load, "
            f"as in a simulation, the held-out error is {at_mean_load.mape:.2%}."
        )
    return Calibration(
        **vars(period.compare(fit.machine, activity, main, metered)),
        machine=fit.machine,
        facility=beside,
        held_out_at_mean_load=at_mean_load,
        notes=tuple(notes),
    )


def _shared_time(log: JobLog, jobs: Activity, readings: Readings, name: str) -> tuple[float, float]:
    """It ends at the last start, after which the machine ran jobs that the log does not hold."""
    first_s, last_s = float(jobs.start_s.min()), float(jobs.start_s.max())
    if not len(readings.between(first_s, last_s).power_w):
        covers = " to ".join(_when(log.clock, s) for s in (readings.start_s[0], readings.end_s[-1]))
        raise InputError(
            f"{name} does not overlap the job log. It runs from {covers}, and the jobs start from "
            f"{_when(log.clock, first_s)} to {_when(log.clock, last_s)}. Check the dates, the "
            "unit of its time column, and --timezone."
        )
    return max(first_s, float(readings.start_s[0])), min(last_s, float(readings.end_s[-1]))


def _best_fit(
    machine: Machine, activity: Activity, readings: Readings, metered: Metered, period: _Period
) -> tuple[float, Fit]:
    """With the readings placed before, around or after their times, as suits the fitted days."""
    plant, fits = plant_of(machine), []
    for share in _PLACES if readings.movable else [0.0]:
        early = period.fitted(readings.moved(share))
        node_w = plant.node_limit(early.power_w, period.outdoor_c(early), metered == "facility")
        fit = fit_nodes(machine, activity, early, node_w)
        if metered == "facility":  # cooling must not be resized to suit the new nodes
            fit = replace(fit, machine=with_cooling(fit.machine, plant, ASSUMED))
        misfit = period.compare(fit.machine, activity, readings.moved(share), metered).fitted.mape
        fits.append((misfit, share, fit))
    return min(fits, key=lambda each: each[0])[1:]


def _notes(
    log: JobLog, machine: Machine, readings: Readings, metered: Metered, share: float
) -> list[str]:
    what = "IT power" if metered == "it" else "facility power, with cooling left as it was"
    notes = [f"Column {readings.column!r} is taken as {what}."]
    if readings.movable:
        notes.append(f"Each reading fits best as the mean of the time {_PLACES[share]} it.")
    if readings.left_out:
        notes.append(f"{readings.left_out:,} empty, zero or stuck readings are left out.")
    if "start_s" not in log.jobs:
        notes.append("The log has no start times, so each job starts when it is submitted.")
    elif unknown := int(log.jobs["start_s"].isna().sum()):
        notes.append(f"{unknown:,} jobs have no start time, and start when they are submitted.")
    if machine.network.power_w or machine.storage.power_w:
        notes.append("The meter is taken to include the machine's stated network and storage.")
    if len(machine.partitions) > 1:
        notes.append("The partitions' watts keep the proportions of their stated peak power.")
    return notes


def _days(seconds: float) -> str:
    return f"{seconds / DAY_S:.3g} days"


def _when(clock: Clock, seconds: float) -> str:
    if clock.origin is None:
        return f"second {seconds:,.0f}"
    return f"{clock.instants(np.array([seconds]), 'The log')[0]:%Y-%m-%d %H:%M %Z}".strip()
