"""How a log's jobs lie on a machine: its size, their partitions, and whether they share nodes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.facility.logs import JobLog
from perwatt.facility.options import MOST_UNITS, Options
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.machine.figures import ASSUMED
from perwatt.machine.generic import generic_machine
from perwatt.machine.load import load_machine
from perwatt.series import Steps
from perwatt.units import show

_ROUNDING = 1e-9
_CLEARLY_PART = 0.75  # of a node; a little less than the widest job may be a smaller, whole node
_FEWEST_CPUS = 4  # of a node, for --nodes to be taken as grouping CPUs, not as a smaller machine


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A unit is a node or, where jobs share nodes, a CPU."""

    machine: Machine
    units_per_node: NDArray[np.int64]  # for each partition
    pool: NDArray[np.int16]  # for each job, the index of its partition
    units: NDArray[np.int32]
    partial: NDArray[np.bool_]  # whether it leaves room on its nodes for others
    notes: tuple[str, ...]

    @property
    def shared(self) -> bool:
        return bool(self.units_per_node.max() > 1)

    @cached_property
    def nodes(self) -> Floats:
        """What each job holds, which is a fraction where it shares."""
        return self.units / self.units_per_node[self.pool]


def stated_machine(options: Options) -> Machine | None:
    """The machine that the user names, with the figures that other options replace.

    Its fixed loads grow or shrink with --nodes.
    """
    if options.machine is None:
        return None
    machine = load_machine(options.machine)
    changes: dict[str, Any] = {
        "nodes": options.nodes,
        "node_cpus": options.cpus_per_node,
        "node_idle_power_w": options.node_idle,
        "node_peak_power_w": options.node_peak,
    }
    if all(value is None for value in changes.values()):
        return machine
    if len(machine.partitions) > 1:
        named = " and ".join(options.given("nodes", "cpus_per_node", "node_idle", "node_peak"))
        raise InputError(
            f"{machine.name} has several partitions, so {named} is ambiguous. Edit a machine file."
        )
    scale = (options.nodes or machine.totals().nodes) / machine.totals().nodes

    def scaled(part: Any, key: str) -> Any:
        watts = getattr(part, key)
        return part.revised(None, **{key: watts * scale}) if watts and scale != 1 else part

    machine = machine.with_nodes(**{key: v for key, v in changes.items() if v is not None})
    return replace(
        machine,
        network=scaled(machine.network, "power_w"),
        storage=scaled(machine.storage, "power_w"),
        cooling=scaled(machine.cooling, "fixed_power_w"),
    )


def lay_out(log: JobLog, options: Options, machine: Machine | None) -> Layout:
    notes: list[str] = []
    names = [*machine.partitions] if machine else [""]
    pool = _pools(log, machine, notes)
    stated = np.array([node_draw(machine, name).cpus or 0 if machine else 0 for name in names])
    size = sum(part.nodes for part in machine.partitions.values()) if machine else options.nodes
    size = size or log.nodes

    nodes, cpus = (_column(log, name) for name in ("nodes", "cpus"))
    declared = options.sharing == "shared" or any(
        part.node_cpus and part.source_of("node_cpus") != ASSUMED
        for part in (machine.partitions.values() if machine else ())
    )
    per_node = _cpus_per_node(log, options, stated[pool], size, declared, notes)
    by_cpus = cpus / per_node
    whole = np.where(np.isnan(nodes), np.ceil(by_cpus - _ROUNDING), nodes)
    share = np.fmin(by_cpus, whole)
    partial = share < np.ceil(whole) - _ROUNDING
    evident = np.isnan(nodes) | (nodes % 1 > 0) | log.cpus_are_allocated
    shared = options.sharing == "shared" or (
        options.sharing == "auto"
        and bool((evident & (share <= _CLEARLY_PART * np.ceil(whole))).any())
    )
    units_per_node = np.ones(len(names), np.int64)
    if shared:
        np.maximum.at(units_per_node, pool, np.broadcast_to(per_node, pool.shape).astype(np.int64))
    if units_per_node.max() > 1:
        notes.append(
            f"Jobs that hold only part of a node: {partial.sum():,}. So jobs share nodes of "
            f"{units_per_node.max():,} CPUs. --sharing whole gives each job whole nodes."
        )
    units = np.ceil((share if shared else whole) * units_per_node[pool] - _ROUNDING)
    units = units.clip(1, 2 * MOST_UNITS).astype(np.int32)
    partial &= shared

    if machine is None:
        held = units / units_per_node[pool]
        known = options.cpus_per_node or log.cpus or not np.isnan(cpus).all()
        machine = _generic(
            log, options, size, int(np.max(per_node)) if known else None, held, partial, notes
        )
    total = sum(
        p.nodes * k for p, k in zip(machine.partitions.values(), units_per_node, strict=True)
    )
    if total > MOST_UNITS:
        raise InputError(f"A machine may have {MOST_UNITS:,} nodes, or shared CPUs, not {total:,}.")
    return Layout(
        machine=machine,
        units_per_node=units_per_node,
        pool=pool,
        units=units,
        partial=partial,
        notes=tuple(notes),
    )


def _column(log: JobLog, name: str) -> Floats:
    if name in log.jobs:
        return log.jobs[name].to_numpy(np.float64)
    return np.broadcast_to(np.nan, len(log.jobs))


def recorded_peak(log: JobLog, sizes: Floats) -> float:
    """The most of `sizes` that the log shows running at once, or 0 if it has no starts."""
    if "start_s" not in log.jobs or not sizes.any():
        return 0.0
    start = log.jobs["start_s"].to_numpy()
    known = ~np.isnan(start)
    start, run = start[known], log.jobs["run_s"].to_numpy()[known]
    return round(float(Steps.of_spans(start, start + run, sizes[known]).values.max()), 6)


def _pools(log: JobLog, machine: Machine | None, notes: list[str]) -> NDArray[np.int16]:
    """Partitions are matched by name. Other jobs go to the largest."""
    if machine is None or len(machine.partitions) == 1:
        if "partition" in log.jobs and (count := log.jobs["partition"].nunique()) > 1:
            notes.append(f"The log's {count} partitions are simulated as one.")
        return np.zeros(len(log.jobs), np.int16)
    names = [*machine.partitions]
    largest = max(names, key=lambda name: machine.partitions[name].nodes)
    pool = np.full(len(log.jobs), -1, np.int16)
    if "partition" in log.jobs:
        column = log.jobs["partition"].astype("category").cat
        known = [names.index(name) if name in names else -1 for name in column.categories]
        pool = np.array([*known, -1], np.int16)[column.codes]
    if strays := int((pool < 0).sum()):
        notes.append(f"Jobs in no partition of {machine.name}: {strays:,}. They run on {largest}.")
    return np.where(pool < 0, np.int16(names.index(largest)), pool)


def _cpus_per_node(
    log: JobLog,
    options: Options,
    stated: NDArray[np.int64],
    size: int | None,
    declared: bool,
    notes: list[str],
) -> Floats:
    """For each job or for all, the CPUs of a node as the log counts them.

    The size of the machine says nothing about it, for the user may be trying a smaller one.
    """
    nodes, cpus = _column(log, "nodes"), _column(log, "cpus")
    if options.cpus_per_node:
        return np.array(float(options.cpus_per_node))
    if log.nodes and log.cpus:
        return np.array(float(max(round(log.cpus / log.nodes), 1)))
    each = np.ceil(cpus / nodes - _ROUNDING)
    if np.isnan(each).all():
        if stated.all() or np.isnan(cpus).all():
            return np.maximum(stated, 1.0)
        return np.array(float(_grouping(log, cpus, size, notes)))
    # The widest use of a node in each of the log's partitions shows its size.
    codes = np.zeros(len(each), np.intp)
    if "partition" in log.jobs:
        codes = log.jobs["partition"].astype("category").cat.codes.to_numpy() + np.intp(1)
    widest = np.ones(codes.max() + 1)
    np.fmax.at(widest, codes, each)
    per_node = widest[codes]
    if declared or (each <= _CLEARLY_PART * per_node).any():
        per_node = np.maximum(per_node, stated)
    return np.asarray(per_node, np.float64)


def _grouping(log: JobLog, cpus: Floats, size: int | None, notes: list[str]) -> int:
    """The CPUs of a node in a log that counts only CPUs: one, unless `size` is far too few."""
    each = 1
    if size and log.cpus:
        each = math.ceil(log.cpus / size)
    elif size and recorded_peak(log, cpus) >= _FEWEST_CPUS * size:
        each = int(pd.Series(cpus).mode()[0])
    if each >= _FEWEST_CPUS:
        notes.append(f"Nodes are taken to have {each:,} of the log's CPUs. Set --cpus-per-node.")
        return each
    notes.append("Each of the log's CPUs counts as a node. --cpus-per-node groups them.")
    return 1


def _generic(
    log: JobLog,
    options: Options,
    size: int | None,
    cpus: int | None,
    held: Floats,
    partial: NDArray[np.bool_],
    notes: list[str],
) -> Machine:
    if size is None and log.cpus:
        size = math.ceil(log.cpus / (cpus or 1))
    if size is None:
        if "start_s" not in log.jobs:
            raise InputError(
                f"{log.name} does not say how large its machine is. Give --nodes or --machine."
            )
        size = math.ceil(max(recorded_peak(log, held), held.max()))
        notes.append(f"The machine gets {size:,} nodes, the most in use at once. Set --nodes.")
    idle_w, peak_w = options.node_idle, options.node_peak
    logged = _column(log, "power_w") / held
    logged = logged[(logged > 0) & ~(partial & log.power_is_of_nodes)]
    if peak_w is None and len(logged):
        peak_w = max(float(logged.max()), idle_w or 0)
    elif peak_w is None and options.missing_power:  # taken as a typical job's
        usual = node_draw(generic_machine(size))
        peak_w = max(round(options.missing_power * usual.peak_w / usual.typical_w, 1), idle_w or 0)
    machine = generic_machine(size, cpus_per_node=cpus, idle_w=idle_w, peak_w=peak_w)
    if idle_w is None and len(logged):  # an idle node draws no more than the coolest jobs
        idle_w = min(node_draw(machine).idle_w, float(np.quantile(logged, 0.01)))
        machine = generic_machine(size, cpus_per_node=cpus, idle_w=idle_w, peak_w=peak_w)
    draw = node_draw(machine)
    idle = "given" if options.node_idle is not None else "assumed"
    peak = (
        "given"
        if options.node_peak is not None
        else "the log's highest"
        if len(logged)
        else "assumed"
    )
    notes.append(
        f"The machine is a generic one, assumed, of {size:,} nodes that draw "
        f"{show(draw.idle_w, 'W')} idle ({idle}) and {show(draw.peak_w, 'W')} at most ({peak})."
    )
    return machine
