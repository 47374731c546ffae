"""A sensor that plays back recorded values, so that studies and tests need no hardware."""

from collections.abc import Iterable
from itertools import zip_longest

from perwatt.meter.sensors.protocol import Sample, Spec


class Replay:
    """Gives the next counter and power value at each read, and None once they run out."""

    def __init__(
        self,
        spec: Spec,
        *,
        energy_j: Iterable[float | None] = (),
        power_w: Iterable[float | None] = (),
    ) -> None:
        self.spec = spec
        self._values = zip_longest(energy_j, power_w)

    def read(self) -> Sample:
        return Sample(*next(self._values, ()))
