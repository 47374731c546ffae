"""Every option of a simulation, declared once for Python, the command line and scenario files."""

import os
from collections.abc import Callable, Mapping
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.figures import choose_from
from perwatt.machine.parts import CoolingKind
from perwatt.units import parse

Policy = Literal["recorded", "fcfs", "easy", "conservative"]
Order = Literal["age", "size", "shortest", "fair-share"]
Placement = Literal["cpu", "gpu", "first-free", "ect", "edp"]

MOST_UNITS = 100_000_000


def quantity(value: Any, unit: str) -> Any:
    """Text needs its unit, unless it is zero. A number from Python is in SI."""
    if isinstance(value, bool):
        raise InputError(f"this takes a quantity in {unit}, not true or false.")
    return parse(value, unit) if isinstance(value, str) and value.strip() != "0" else value


def _in(unit: str) -> BeforeValidator:
    return BeforeValidator(lambda value: quantity(value, unit))


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _names(value: Any) -> Any:
    names = (name.strip().lower() for each in _several(value) for name in str(each).split(","))
    return tuple(dict.fromkeys(names))


def _pairs(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    pairs = [str(each).partition("=") for each in _several(value)]
    for role, equals, _ in pairs:
        if not equals:
            raise InputError(f"{role!r} names no column. Write it as in nodes=NNODES.")
    return {role.strip(): column for role, _, column in pairs}


def _order(value: Any) -> Any:
    if callable(value):
        return value
    spelt = {"fairshare": "fair-share", "shortest-first": "shortest"}.get(str(value), value)
    if spelt not in get_args(Order):
        raise InputError(f"{value!r} is not an order. {choose_from(str(value), get_args(Order))}")
    return spelt


def _machine(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike | Machine):
        raise InputError("this takes a catalogue name or a machine file. Describe a machine there.")
    return value


def _text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else str(value)


def _rules(value: Any) -> Any:
    """A number from Python is a constant limit."""
    for each in _several(value):
        if isinstance(each, bool) or not isinstance(each, str | Path | Real):
            raise InputError(f"this takes text, a number or a file, not a {type(each).__name__}.")
    return tuple(os.fspath(v) if isinstance(v, Path) else v for v in _several(value))


Watts = Annotated[float, _in("W"), Field(ge=0, le=1e12)]
Joules = Annotated[float, _in("J"), Field(ge=0, le=1e12)]
Seconds = Annotated[float, _in("s"), Field(ge=0, le=1e10)]
Count = Annotated[int, Field(ge=1, le=MOST_UNITS)]
Fraction = Annotated[float, Field(ge=0.05, le=1)]
Moment = Annotated[str, BeforeValidator(_text)]
Rules = Annotated[tuple[str | float, ...], BeforeValidator(_rules)]


def _option(default: Any, shape: str, meaning: str, alias: str | None = None) -> Any:
    """`shape` stands for the value in help. A flag has none."""
    return Field(default, description=meaning, title=shape, alias=alias)


def _choice(default: Any, kinds: Any, meaning: str) -> Any:
    return _option(default, "|".join(get_args(kinds)), meaning)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    column: Annotated[dict[str, str], BeforeValidator(_pairs)] = _option(
        {}, "ROLE=NAME", "Say which column of the log holds what, as in nodes=NNODES."
    )
    timezone: str | None = _option(None, "ZONE", "The site's zone, as in Europe/Berlin.")
    log_start: Moment | None = _option(None, "DATE", "The date of second 0, if the log has none.")
    from_: Moment | None = _option(
        None, "WHEN", "Open the window here, holding earlier submissions until then.", "from"
    )
    to: Moment | None = _option(None, "WHEN", "Leave out submissions from this time on.")
    load: Path | None = _option(None, "FILE", "The CPU load of each job.")

    machine: Annotated[Any, BeforeValidator(_machine)] = _option(
        None, "NAME|FILE", "A catalogue machine or a machine file."
    )
    nodes: Count | None = _option(None, "N", "The number of nodes.")
    cpus_per_node: Count | None = _option(None, "N", "The CPUs of a node.")
    node_idle: Watts | None = _option(None, "POWER", "The draw of an idle node.")
    node_peak: Watts | None = _option(None, "POWER", "The most that a node draws.")
    sharing: Literal["auto", "whole", "shared"] = _option(
        "auto", "auto|whole|shared", "Whether jobs share nodes."
    )
    job_power: Path | None = _option(None, "FILE", "Exported runs that give watts by job name.")
    missing_power: Watts | None = _option(None, "POWER", "Watts a node for jobs that have none.")

    policy: Annotated[tuple[Policy, ...], BeforeValidator(_names), Field(min_length=1)] = _choice(
        ("easy",), Policy, "The scheduler. Name several to compare them."
    )
    order: Annotated[str | Callable[..., Any], BeforeValidator(_order)] = _choice(
        "age", Order, "The order of the queue."
    )
    overdue: Seconds = _option(86400.0, "TIME", "A job that has waited this long goes first.")
    depth: Annotated[int, Field(ge=1, le=100_000)] = _option(
        500, "N", "How many jobs conservative backfill holds reservations for."
    )
    limit_factor: Annotated[float, Field(ge=1, le=1000)] = _option(
        2.0, "X", "A job without a time limit gets this many times its run time."
    )
    overrun: Literal["kill", "allow"] = _option(
        "kill", "kill|allow", "What happens to a job at its time limit."
    )

    cap: Rules = _option(
        (), "POWER[@WHEN]|FILE", "A power cap: 1.2MW, 787kW@09:00-21:00, or a time series."
    )
    cap_on: Literal["it", "facility"] = _option("it", "it|facility", "What the cap limits.")
    margin: Annotated[float, Field(ge=0, le=10)] | None = _option(
        None, "X", "Standard deviations to add to predicted watts: 1, or with --throttle 0."
    )
    throttle: bool = _option(False, "", "Slow running jobs when they would break the cap.")
    clock_floor: Fraction = _option(0.5, "X", "The lowest clock when throttling, over the usual.")
    clock: Fraction = _option(1.0, "X", "Run every job at this part of the usual clock.")
    compute_share: Annotated[float, Field(ge=0, le=1)] = _option(
        0.7, "X", "The part of a job's time that scales with the clock."
    )
    clock_exponent: Annotated[float, Field(ge=1, le=4)] = _option(
        2.0, "X", "Power above idle goes as the clock to this power."
    )
    baseline: bool = _option(False, "", "Also run each policy without caps, modes or outages.")

    node_limit: Rules = _option((), "N[@WHEN]", "Allow only so many nodes: 1095@09:00-21:00.")
    peak_shift: Rules = _option(
        (), "N[@WHEN]", "So many nodes are on only at these hours, by default 21:00-09:00."
    )
    short_nodes: Count | None = _option(None, "N", "So many nodes take only short jobs.")
    short_limit: Seconds = _option(3600.0, "TIME", "The longest time limit of a short job.")
    blackout: Rules = _option((), "START/END", "An outage, as in 2011-07-04T13:00/3h.")
    notice: Seconds = _option(0.0, "TIME", "How long before a blackout it is announced.")
    sleep: Seconds | None = _option(None, "TIME", "Put a node to sleep when idle for this long.")
    sleep_power: Watts = _option(0.0, "POWER", "The draw of a sleeping node.")
    boot_time: Seconds = _option(300.0, "TIME", "How long a sleeping node takes to wake.")
    boot_energy: Joules | None = _option(None, "ENERGY", "To wake a node; by default as if idle.")

    placement: Placement = _choice("ect", Placement, "Where tasks that can use a GPU run.")
    ignore_contention: bool = _option(False, "", "Place tasks without regard to their neighbours.")

    cooling: CoolingKind | None = _choice(None, CoolingKind, "Replace the machine's cooling.")
    weather: Path | None = _option(None, "FILE", "Outdoor temperatures, as an EPW file.")
    calibrate: Path | None = _option(None, "FILE", "Fit the machine to this meter log first.")
    fit_days: Annotated[float, Field(gt=0)] | None = _option(None, "N", "The days to fit to.")

    jobs: Count | None = _option(None, "N", "With no log, generate so many jobs.")
    days: Annotated[float, Field(gt=0)] = _option(14.0, "N", "With no log, generate so many days.")
    demand: Annotated[float, Field(gt=0)] = _option(
        0.85, "X", "With no log, the work submitted over the machine's capacity."
    )
    seed: Annotated[int, Field(ge=0)] = _option(0, "N", "With no log, the generator's seed.")

    def given(self, *names: str) -> list[str]:
        """Those of `names` that the user set, as they are spelt on the command line."""
        return [f"--{spelt(name)}" for name in names if name in self.model_fields_set]


def spelt(name: str) -> str:
    return name.rstrip("_").replace("_", "-")


def checked(values: Mapping[str, Any], where: str = "--") -> Options:
    """Options from `values`, in which None is not given. `where` goes before a key in a refusal."""
    keyed = {spelt(key).replace("-", "_"): value for key, value in values.items()}
    try:
        return Options(**{key: value for key, value in keyed.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
    key = spelt(str(fault["loc"][0]))
    if fault["type"] == "extra_forbidden":
        cause = f"unknown option. {choose_from(key, [*map(spelt, Options.model_fields)])}"
    elif fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    else:
        cause = f"{fault['input']!r} does not fit. {fault['msg']}."
    raise InputError(f"{where}{key}: {cause}")
