"""What each kind of cooling draws for a watt of heat, and how warm it leaves the chips.

The forms are physical. The constants are all assumed: a machine's own figures rescale them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perwatt.machine.parts import CoolingKind

Floats = NDArray[np.float64]

_ZERO_C_K = 273.15
_CARNOT_SHARE = 0.45  # with the rest, a COP of 2.7 for 7 °C water on a 35 °C day
_EVAPORATOR_K = 3.0  # below the water
_CONDENSER_K = 15.0  # above the outdoor air
_LEAST_LIFT_K = 15.0  # the expansion valve needs a pressure difference

_DRY_COOLER_K = 5.0  # its water leaves this far above the outdoor air
_WATER_RISE_K = 8.0  # from supply to return
_DRY_COOLER_FANS = 0.02  # watts for a watt of heat

_ROOM_C = 22.0  # colder outdoor air is mixed with exhaust to reach this
_EXHAUST_C = 45.0
_LEAST_AIR_RISE_K = 10.0  # at which the fans run flat out

_LEAKAGE_SHARE = 0.12  # of the power of a node whose chips are at _LEAKAGE_AT_C
_LEAKAGE_AT_C = 75.0
_LEAKAGE_DOUBLES_K = 30.0


@dataclass(frozen=True, kw_only=True)
class Curve:
    fixed_share: float  # fans and pumps that always run, over the peak IT power
    transport: float  # those that follow the load, in watts for a watt of heat
    chip_c: float
    supply_c: float | None  # None where outdoor air is blown straight through
    economiser: bool = True
    to_room: float = 0.0  # the share of heat that still needs room air

    def per_watt(self, outdoor_c: Floats) -> Floats:
        """Watts drawn for each further watt of heat. It never falls as the weather warms."""
        if self.supply_c is None:
            # Airflow goes as heat over the air's rise, and a fan's work on each watt as its square.
            rise_k = np.maximum(_EXHAUST_C - _inlet_c(outdoor_c), _LEAST_AIR_RISE_K)
            return self.transport * ((_EXHAUST_C - _ROOM_C) / rise_k) ** 2
        rejection = 1 / chiller_cop(self.supply_c, outdoor_c)
        if self.economiser:
            chilled = np.clip((outdoor_c + _DRY_COOLER_K - self.supply_c) / _WATER_RISE_K, 0, 1)
            rejection = _DRY_COOLER_FANS + chilled * (rejection - _DRY_COOLER_FANS)
        own = self.transport + (1 + self.transport) * rejection  # fans and pumps make heat too
        if not self.to_room:
            return own
        return (1 - self.to_room) * own + self.to_room * CURVES["room-air"].per_watt(outdoor_c)

    def node_factor(self, outdoor_c: Floats) -> Floats | float:
        """A node's power under this cooling, over that with its chips at 75 °C."""
        warmer_k = _inlet_c(outdoor_c) - _ROOM_C if self.supply_c is None else 0.0
        doublings = (self.chip_c + warmer_k - _LEAKAGE_AT_C) / _LEAKAGE_DOUBLES_K
        return 1 + _LEAKAGE_SHARE * (2.0**doublings - 1)


CURVES: dict[CoolingKind, Curve] = {
    "room-air": Curve(fixed_share=0.10, transport=0.12, chip_c=75, supply_c=7, economiser=False),
    "water-racks": Curve(fixed_share=0.05, transport=0.04, chip_c=70, supply_c=14),
    "direct-water": Curve(fixed_share=0.02, transport=0.015, chip_c=55, supply_c=30, to_room=0.1),
    "immersion": Curve(fixed_share=0.02, transport=0.02, chip_c=50, supply_c=25),
    "free-air": Curve(fixed_share=0.01, transport=0.04, chip_c=75, supply_c=None),
}


def chiller_cop(supply_c: float, outdoor_c: Floats) -> Floats:
    """Heat removed over work done: a share of Carnot's limit, which falls with the lift."""
    cold_c = supply_c - _EVAPORATOR_K
    lift_k = np.maximum(outdoor_c + (_CONDENSER_K - cold_c), _LEAST_LIFT_K)
    return _CARNOT_SHARE * (cold_c + _ZERO_C_K) / lift_k


def _inlet_c(outdoor_c: Floats) -> Floats:
    return np.maximum(outdoor_c, _ROOM_C)
