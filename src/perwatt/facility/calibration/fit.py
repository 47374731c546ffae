"""Least squares with no negative term, and the machine that its terms describe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import lsq_linear

from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.facility.calibration.activity import Activity
from perwatt.facility.calibration.readings import Readings
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.machine.figures import ASSUMED, Part
from perwatt.machine.parts import LEAST_EFFICIENCY
from perwatt.machine.plant import Plant, plant_of

SOURCE = "calibration"

# A term is fitted only if at least this share of it differs from every mix of the earlier terms.
_DISTINCT = 0.01
# Jobs without logged watts are fitted only if they hold at least this share of the busy nodes.
_ENOUGH = 0.01

P = TypeVar("P", bound=Part)


@dataclass(frozen=True)
class Fit:
    machine: Machine
    notes: tuple[str, ...]


def fit_nodes(machine: Machine, activity: Activity, readings: Readings, node_w: Floats) -> Fit:
    """The machine whose nodes best draw `node_w` over `readings`.

    Each node draws `idle`, each allocated one `allocated` more, and `load` more at full load.
    Logged watts stand as they are, and bring two terms: a `loss` in proportion, and a `constant`.
    Partitions keep the proportions of their peak power, since one meter cannot tell them apart.
    """
    plant, sizes = plant_of(machine), _sizes(machine)
    seconds = readings.end_s - readings.start_s

    def over_time(values: Floats) -> float:
        return float(np.average(values, weights=seconds))

    def held(where: Any, times: Any = 1.0) -> Floats:
        heights = activity.nodes * sizes[activity.partition] * times
        return activity.mean(np.where(where, heights, 0), readings)

    logged, has_load = ~np.isnan(activity.power_w), ~np.isnan(activity.load)
    logged_w = activity.mean(np.nan_to_num(activity.power_w), readings)
    logged_nodes, other_nodes = held(logged), held(~logged)
    columns = {"idle": machine.totals().nodes - logged_nodes}
    mean_load = 0.0
    if over_time(other_nodes) >= _ENOUGH * over_time(logged_nodes):
        columns["allocated"] = other_nodes
        if sampled := over_time(held(has_load & ~logged)):
            mean_load = over_time(held(has_load & ~logged, activity.load)) / sampled
            columns["load"] = held(~logged, np.where(has_load, activity.load, mean_load))
    if logged_w.any():
        others_w = plant.network_w + plant.storage_w
        columns |= {"loss": logged_w + others_w, "constant": np.ones(len(seconds))}

    most = {"loss": plant.efficiency / LEAST_EFFICIENCY - 1}
    terms = _solve(columns, node_w - logged_w, seconds, most)
    if "idle" not in terms or ("allocated" in columns and "allocated" not in terms):
        raise InputError(
            "The number of busy nodes hardly changes over the fitted time, so idle power cannot "
            "be told from that of jobs. Raise --fit-days, or use a period with a quiet spell."
        )
    gain = 1 + terms.get("loss", 0)
    idle_w, span_w = terms["idle"] / gain, terms.get("load", 0) / gain
    watts, notes = {"idle": idle_w}, []
    if "allocated" not in terms:
        watts["typical"] = max(idle_w, over_time(logged_w) / over_time(logged_nodes))
    elif "load" not in columns:
        watts["typical"] = idle_w + terms["allocated"] / gain
    else:
        busy_w = idle_w + terms["allocated"] / gain
        watts |= {"busy": busy_w, "typical": busy_w + mean_load * span_w, "peak": busy_w + span_w}
    if "peak" not in watts:
        notes.append("No load is fitted, so a node's peak power is not calibrated.")
    elif not span_w:
        notes.append("The jobs' load explains nothing more, so a busy node has one power.")
    if watts["typical"] == idle_w:
        notes.append(
            "The meter does not rise with the jobs. Check the time zone, and that both logs are "
            "of the same machine."
        )

    machine = _with_nodes(machine, sizes, watts)
    if gain > 1:
        conversion = _cited(machine.conversion, efficiency=plant.efficiency / gain)
        machine = replace(machine, conversion=conversion)
    if constant_w := terms.get("constant", 0) / gain:
        network = _cited(machine.network, power_w=plant.network_w + constant_w)
        machine = replace(machine, network=network)
        notes.append("Constant power beyond the logged watts is put down to the network.")
    return Fit(machine, tuple(notes))


def fit_cooling(machine: Machine, readings: Readings, node_w: Floats, outdoor_c: Floats) -> Fit:
    """The fixed power and the PUE that best give `readings` of facility power."""
    plant = plant_of(machine)
    it_w = plant.it_power(node_w, outdoor_c)
    columns = {"scale": plant.curve.per_watt(outdoor_c) * it_w, "fixed": np.ones(len(it_w))}
    terms = _solve(columns, readings.power_w - it_w, readings.end_s - readings.start_s, {})
    plant = replace(plant, fixed_w=terms.get("fixed", 0), scale=terms.get("scale", 0))
    if not (plant.fixed_w or plant.scale):
        raise InputError(
            f"Column {readings.column!r} is not above IT power, so it is not the facility's. "
            "Check its unit, or remove it."
        )
    steady = "The load is too steady to show a fixed part of cooling, so there is none."
    return Fit(with_cooling(machine, plant, SOURCE), () if "fixed" in terms else (steady,))


def with_cooling(machine: Machine, plant: Plant, source: str) -> Machine:
    """With the figures that make its cooling draw what that of `plant` does."""
    own = plant_of(machine)
    typical_w = float(own.it_power(own.typical_node_w))
    pue = 1 + float(plant.cooling_power(typical_w)) / typical_w if typical_w else 1
    cooling = _cited(machine.cooling, source, pue=pue, fixed_power_w=plant.fixed_w)
    return replace(machine, cooling=cooling)


def _solve(
    columns: Mapping[str, Floats], target: Floats, seconds: Floats, most: Mapping[str, float]
) -> dict[str, float]:
    """The weight of each column that can be told from those before it."""
    root = np.sqrt(seconds / seconds.sum())
    norms: dict[str, float] = {}
    matrix = np.empty((len(root), 0))
    for name, column in columns.items():
        if norm := float(np.linalg.norm(column * root)):
            unit = column * root / norm
            own = unit - matrix @ np.linalg.lstsq(matrix, unit)[0]
            if np.linalg.norm(own) >= _DISTINCT and most.get(name, np.inf) > 0:
                norms[name], matrix = norm, np.column_stack([matrix, unit])
    if not norms:
        return {}
    upper = [most.get(name, np.inf) * norm for name, norm in norms.items()]
    weights = lsq_linear(matrix, target * root, (0, upper), "bvls").x
    weights[weights < 1e-9 * weights.max()] = 0  # rounding
    return {name: float(weight) / norms[name] for name, weight in zip(norms, weights, strict=True)}


def _sizes(machine: Machine) -> Floats:
    """For each partition, a node's peak over that of the average node."""
    peaks_w = np.array([node_draw(machine, name).peak_w or 1 for name in machine.partitions])
    nodes = [part.nodes for part in machine.partitions.values()]
    return np.asarray(peaks_w / np.average(peaks_w, weights=nodes))


def _with_nodes(machine: Machine, sizes: Floats, watts: Mapping[str, float]) -> Machine:
    partitions = {}
    for size, (name, part) in zip(sizes, machine.partitions.items(), strict=True):
        figures = {f"node_{state}_power_w": size * value for state, value in watts.items()}
        part = _cited(part.revised(None, node_busy_power_w=None), **figures)
        stated_w = machine.node(name).peak_power_w
        if "peak" not in watts and (stated_w or np.inf) < (part.node_typical_power_w or 0):
            part = part.revised(ASSUMED, node_peak_power_w=part.node_typical_power_w)
        partitions[name] = part
    return replace(machine, partitions=partitions)


def _cited(part: P, source: str = SOURCE, /, **figures: float) -> P:
    rounded = {name: float(f"{value:.6g}") for name, value in figures.items()}
    return part.revised(source, **rounded)
