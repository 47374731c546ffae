"""From a log and options to results."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from perwatt.errors import InputError
from perwatt.facility.engine.driver import Progress, schedule
from perwatt.facility.layout import lay_out, stated_machine
from perwatt.facility.limits import Limits, limits_of
from perwatt.facility.logs import JobLog, read_log
from perwatt.facility.options import Options, checked, spelt
from perwatt.facility.result import Result, result_of
from perwatt.facility.scenario import FILES, read_scenario
from perwatt.facility.simulation import Simulation, recorded_waits
from perwatt.facility.weather import read_weather
from perwatt.facility.window import dated, windowed
from perwatt.facility.workload import workload_of
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.machine.plant import plant_of

LogSource = str | os.PathLike[str] | pd.DataFrame | JobLog

# What an operator does to the machine. A baseline and a replay have none of it.
_LEVERS = (
    "cap",
    "throttle",
    "clock",
    "node_limit",
    "peak_shift",
    "short_nodes",
    "blackout",
    "sleep",
)
_NEEDS = {
    "cap": ("throttle", "cap_on", "margin"),
    "throttle": ("clock_floor",),
    "blackout": ("notice",),
    "short_nodes": ("short_limit",),
    "sleep": ("sleep_power", "boot_time", "boot_energy"),
    "calibrate": ("fit_days",),
}
_OF_A_LOG = ("column", "load", "log_start", "calibrate")
_OF_THE_GENERATOR = ("jobs", "days", "demand", "seed")
_EXAMPLE_MACHINE = "tsubame2"
_EXAMPLE_CAP = "720kW@09:00-21:00"


def simulate(
    log: LogSource | None = None, *, scenario: str | os.PathLike[str] | None = None, **options: Any
) -> Simulation:
    """Schedule a job log, or a generated one, and account for its power.

    The options are those of `perwatt simulate`, with underscores for hyphens and `from_` for
    `--from`. `order` may also be a function from a table of jobs to a number for each.
    A `scenario` file gives the rest, but nothing is written.
    """
    stated = read_scenario(Path(scenario)) if scenario else {}
    files = {key: stated.pop(key, None) for key in FILES}
    study = Study(files["log"] if log is None else log, checked(stated | options, where=""))
    return study.simulation([study.run(policy) for policy in study.options.policy])


class Study:
    """A log on a machine, ready for one policy after another."""

    def __init__(self, source: LogSource | None, options: Options) -> None:
        if source is None:
            options = _example(options)
        machine = stated_machine(options)
        if source is not None:
            log = _read(source, options)
        else:
            assert machine
            log = _generate(machine, options)
        if log.format == "OpenDC" and not options.load and isinstance(source, str | os.PathLike):
            fragments = Path(source).with_name("fragments.parquet")
            if fragments.is_file():
                options = options.model_copy(update={"load": fragments})
                log = _read(source, options)
                log = replace(log, notes=(*log.notes, f"Loads come from {fragments}."))
        weather = read_weather(options.weather) if options.weather else None
        self.options, self._calibration = options, None
        if options.calibrate:
            from perwatt.facility.calibration import calibrate

            layout = lay_out(log, options, machine)
            self._calibration = calibrate(
                log,
                options.calibrate,
                layout.machine,
                layout.nodes,
                fit_days=options.fit_days,
                weather=weather,
                load=options.load,
                partition=layout.pool,
            )
            machine = replace(self._calibration.machine, name=f"{layout.machine.name}, calibrated")
        log, opens_s = windowed(log, options)
        layout = lay_out(log, options, machine)
        self._workload = workload_of(log, opens_s, layout, options)
        plant = plant_of(layout.machine, options.cooling)
        self._limits = limits_of(options, log.clock, plant, weather)
        self._recorded = recorded_waits(self._workload)
        if "recorded" in options.policy and "start_s" not in log.jobs:
            raise InputError(
                f"The policy 'recorded' needs start times, and {log.name} has none. Name their "
                "column, as in --column start=BEGIN, or choose another policy."
            )
        self._notes = [
            *log.notes,
            *layout.notes,
            *self._workload.notes,
            *plant.notes,
            *(weather.notes if weather else ()),
            *_without_effect(options),
            *self._limits.notes(opens_s, float(self._workload.submit_s[-1])),
        ]

    def run(self, policy: str, progress: Progress | None = None) -> Result:
        work, options, limits = self._workload, self.options, self._limits
        plain = options.model_copy(update={k: Options.model_fields[k].default for k in _LEVERS})
        unlimited = Limits(clock=limits.clock, plant=limits.plant, weather=limits.weather)
        watched, baseline = replace(limits, blackouts=()), None  # the cap is measured, not obeyed
        if policy == "recorded":
            outcome = schedule(work, plain, unlimited, policy, progress)
            limits = watched
        else:
            outcome = schedule(work, options, limits, policy, progress)
            if options.baseline:
                free = schedule(work, plain, unlimited, policy, progress)
                baseline = result_of(policy, work, watched, free, self._recorded, None)
        return result_of(policy, work, limits, outcome, self._recorded, baseline)

    def simulation(self, results: list[Result]) -> Simulation:
        notes = list(self._notes)
        if "recorded" in self.options.policy:
            notes += self._replay_notes()
        return Simulation(
            results=tuple(results),
            options=self.options,
            workload=self._workload,
            limits=self._limits,
            recorded=self._recorded,
            calibration=self._calibration,
            notes=tuple(notes),
        )

    def _replay_notes(self) -> list[str]:
        notes = []
        if given := self.options.given(*_LEVERS):
            notes.append(
                f"'recorded' replays the log as it ran, whatever {', '.join(given)} may say."
            )
        if unknown := int(self._workload.log.jobs["start_s"].isna().sum()):
            notes.append(f"Jobs with no recorded start: {unknown:,}. They start when submitted.")
        return notes


def _without_effect(options: Options) -> list[str]:
    notes = [
        f"{option} does nothing without --{spelt(needed)}."
        for needed, dependants in _NEEDS.items()
        if str(getattr(options, needed)) in ("None", "()", "False")
        for option in options.given(*dependants)
    ]
    if options.calibrate and (given := options.given("node_idle", "node_peak")):
        notes.append(f"Calibration may replace the figure of {' and '.join(given)}.")
    return notes


def _example(options: Options) -> Options:
    """With neither a log nor a machine, TSUBAME 2.0; with no lever either, under a daytime cap."""
    if given := options.given(*_OF_A_LOG):
        raise InputError(f"{given[0]} needs a job log. Name one.")
    if options.machine is not None:
        return options
    changes: dict[str, Any] = {"machine": _EXAMPLE_MACHINE}
    if not options.given(
        "cap", "cap_on", "nodes", "node_limit", "peak_shift", "short_nodes", "blackout"
    ):
        changes |= {"cap": (_EXAMPLE_CAP,), "throttle": True, "baseline": True}
    unset = {key: value for key, value in changes.items() if not options.given(key)}
    return options.model_copy(update=unset)


def _generate(machine: Machine, options: Options) -> JobLog:
    from perwatt.facility.logs.synthetic import synthetic_log  # which loads SciPy

    name = max(machine.partitions, key=lambda name: machine.partitions[name].nodes)
    draw = node_draw(machine, name)
    return synthetic_log(
        machine.partitions[name].nodes,
        idle_w=draw.idle_w,
        typical_w=draw.typical_w,
        peak_w=draw.peak_w,
        days=options.days,
        jobs=options.jobs,
        load=options.demand,
        seed=options.seed,
        **({"timezone": options.timezone} if options.timezone else {}),
    )


def _read(source: LogSource, options: Options) -> JobLog:
    if given := options.given(*_OF_THE_GENERATOR):
        raise InputError(
            f"{given[0]} is for a generated workload. With a log, use --from and --to."
        )
    if not isinstance(source, JobLog):
        source = read_log(
            source, columns=options.column, timezone=options.timezone, load=options.load
        )
    return dated(source, options)
