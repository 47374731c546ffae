"""From the nodes' power to the IT meter and the facility's, and back.

At any one outdoor temperature each is a straight line in node power, so the inverse is exact.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from perwatt.errors import InputError
from perwatt.machine.cooling import CURVES, Curve, Floats
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.machine.figures import ASSUMED, choose_from
from perwatt.machine.generic import USUAL_COOLING
from perwatt.machine.parts import Cooling, CoolingKind
from perwatt.units import show

_USUAL_OUTDOOR_C = 15.0
_TYPICAL_UTILISATION = 0.9


@dataclass(frozen=True, kw_only=True)
class Plant:
    """All that surrounds the nodes. `node_w` is their total, under the machine's own cooling.

    Watts and temperatures broadcast together. Without a temperature, the usual one is taken.
    """

    kind: CoolingKind
    usual_outdoor_c: float
    typical_node_w: float  # the load at which a stated PUE holds
    network_w: float
    storage_w: float
    efficiency: float
    curve: Curve
    own_curve: Curve  # the one under which the nodes' watts were measured
    fixed_w: float = 0.0
    scale: float = 1.0  # of the curve's watts for a watt
    notes: tuple[str, ...] = ()

    def it_power(self, node_w: ArrayLike, outdoor_c: ArrayLike | None = None) -> Floats:
        node_w, outdoor_c = self._arrays(node_w, outdoor_c)
        others_w = self.network_w + self.storage_w
        return (node_w * self._node_factor(outdoor_c) + others_w) / self.efficiency

    def facility_power(self, node_w: ArrayLike, outdoor_c: ArrayLike | None = None) -> Floats:
        it_w = self.it_power(node_w, outdoor_c)
        return it_w + self.cooling_power(it_w, outdoor_c)

    def cooling_power(self, it_w: ArrayLike, outdoor_c: ArrayLike | None = None) -> Floats:
        it_w, outdoor_c = self._arrays(it_w, outdoor_c)
        return self.fixed_w + self._per_watt(outdoor_c) * it_w

    def parts(self, node_w: ArrayLike, outdoor_c: ArrayLike | None = None) -> dict[str, Floats]:
        """Watts that sum to the facility's. Leakage is the change from the machine's own."""
        node_w, outdoor_c = self._arrays(node_w, outdoor_c)
        it_w = self.it_power(node_w, outdoor_c)
        return {
            "nodes": node_w,
            "leakage": node_w * (self._node_factor(outdoor_c) - 1),
            "network": np.broadcast_to(self.network_w, node_w.shape),
            "storage": np.broadcast_to(self.storage_w, node_w.shape),
            "conversion": it_w * (1 - self.efficiency),
            "cooling": self.cooling_power(it_w, outdoor_c),
        }

    def node_limit(
        self, cap_w: ArrayLike, outdoor_c: ArrayLike | None = None, facility: bool = False
    ) -> Floats:
        """The node power at which IT or facility power meets the cap. It may be negative."""
        it_w, outdoor_c = self._arrays(cap_w, outdoor_c)
        if facility:
            it_w = (it_w - self.fixed_w) / (1 + self._per_watt(outdoor_c))
        others_w = self.network_w + self.storage_w
        return (it_w * self.efficiency - others_w) / self._node_factor(outdoor_c)

    def _arrays(self, watts: ArrayLike, outdoor_c: ArrayLike | None) -> tuple[Floats, Floats]:
        """Watts in the result's shape. One temperature stays one, so its curve costs nothing."""
        outdoor = np.asarray(self.usual_outdoor_c if outdoor_c is None else outdoor_c, np.float64)
        shape = np.broadcast_shapes(np.shape(watts), outdoor.shape)
        return np.broadcast_to(np.asarray(watts, np.float64), shape), outdoor

    def _per_watt(self, outdoor_c: Floats) -> Floats:
        return self.scale * self.curve.per_watt(outdoor_c)

    def _node_factor(self, outdoor_c: Floats) -> Floats | float:
        if self.curve == self.own_curve:
            return 1.0
        return self.curve.node_factor(outdoor_c) / self.own_curve.node_factor(outdoor_c)


def plant_of(machine: Machine, cooling: str | None = None) -> Plant:
    """The machine's plant, or the same machine under another kind of cooling."""
    stated = machine.cooling
    own_kind = stated.kind or USUAL_COOLING
    kind = own_kind if cooling is None else _kind(cooling)
    own_curve = _own_curve(CURVES[own_kind], stated)
    draws = [(part.nodes, node_draw(machine, name)) for name, part in machine.partitions.items()]
    plant = Plant(
        kind=kind,
        usual_outdoor_c=_USUAL_OUTDOOR_C if stated.outdoor_c is None else stated.outdoor_c,
        typical_node_w=sum(
            nodes * (draw.idle_w + _TYPICAL_UTILISATION * (draw.typical_w - draw.idle_w))
            for nodes, draw in draws
        ),
        network_w=machine.network.power_w or 0.0,
        storage_w=machine.storage.power_w or 0.0,
        efficiency=machine.conversion.efficiency or 1.0,
        curve=own_curve if kind == own_kind else CURVES[kind],
        own_curve=own_curve,
    )
    peak_it_w = float(plant.it_power(sum(nodes * draw.peak_w for nodes, draw in draws)))
    plant = replace(plant, fixed_w=plant.curve.fixed_share * peak_it_w)
    if kind == own_kind:
        plant = _as_stated(plant, stated)
    return replace(plant, notes=_notes(machine, plant, own_kind))


def _kind(name: str) -> CoolingKind:
    for kind in CURVES:
        if kind == name:
            return kind
    raise InputError(f"{name!r} is not a kind of cooling. {choose_from(name, CURVES)}")


def _own_curve(curve: Curve, stated: Cooling) -> Curve:
    if stated.supply_c is not None and curve.supply_c is not None:
        curve = replace(curve, supply_c=stated.supply_c)
    return curve if stated.economiser is None else replace(curve, economiser=stated.economiser)


def _as_stated(plant: Plant, stated: Cooling) -> Plant:
    """With the machine's fixed power, and scaled to meet its PUE, which wins if they disagree."""
    it_w = float(plant.it_power(plant.typical_node_w))
    curve_w = float(plant.cooling_power(it_w))
    fixed_w = stated.fixed_power_w
    if stated.pue is None or it_w == 0:
        return plant if fixed_w is None else replace(plant, fixed_w=fixed_w)
    wanted_w = (stated.pue - 1) * it_w
    fixed_w = plant.fixed_w * wanted_w / curve_w if fixed_w is None else min(fixed_w, wanted_w)
    return replace(plant, fixed_w=fixed_w, scale=(wanted_w - fixed_w) / (curve_w - plant.fixed_w))


def _notes(machine: Machine, plant: Plant, own_kind: CoolingKind) -> tuple[str, ...]:
    stated, notes = machine.cooling, []
    if stated.kind is None or stated.source_of("kind") == ASSUMED:
        notes.append(f"The machine's own cooling is assumed to be {own_kind}.")
    if plant.kind != own_kind:
        notes.append(
            f"Cooling by {plant.kind} replaces {own_kind}. Its power, and the change in the "
            "chips' leakage, follow assumed curves."
        )
    elif stated.pue is None:
        notes.append(f"The machine states no PUE, so an assumed curve for {own_kind} gives it.")
    else:
        pue = "an assumed" if stated.source_of("pue") == ASSUMED else "the machine's"
        typical = show(float(plant.it_power(plant.typical_node_w)), "W")
        notes.append(
            f"Cooling is scaled to {pue} PUE of {stated.pue:.3g} at {typical} of IT power and "
            f"{plant.usual_outdoor_c:.3g} °C outdoors. Its response to weather is assumed."
        )
        if plant.fixed_w < 0.999 * (stated.fixed_power_w or 0):
            notes.append(f"To meet that PUE, fixed_power is cut to {show(plant.fixed_w, 'W')}.")
    figures = {
        "network": machine.network.power_w,
        "storage": machine.storage.power_w,
        "conversion loss": machine.conversion.efficiency,
    }
    if missing := [name for name, figure in figures.items() if figure is None]:
        listed = " or ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
        notes.append(f"The machine states no separate {listed} figure, so none is added.")
    return tuple(notes)
