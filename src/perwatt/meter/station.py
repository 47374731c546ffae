"""What is done once on a node around a command: limits, a baseline, markers, and the metering."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from perwatt.meter.sampler import Meter, Window
from perwatt.meter.sensors import survey
from perwatt.reading import Reading

if TYPE_CHECKING:
    from perwatt.meter.baseline import Baseline


class Options(NamedTuple):
    """The options of `perwatt run` that act on a node."""

    meters: Sequence[str] = ()
    baseline_s: float | None = None
    markers: bool = False
    power_limit: Sequence[str] = ()
    clock: Sequence[str] = ()

    @property
    def has_limits(self) -> bool:
        return bool(self.power_limit or self.clock)

    def limits(self, environ: Mapping[str, str]) -> AbstractContextManager[Any]:
        if not self.has_limits:
            return nullcontext()
        from perwatt.meter.limits import applied

        return applied(power_limit=self.power_limit, clock=self.clock, environ=environ)


class Station:
    """Make one with `stationed`. For each run: `prepare`, `open`, `close`, `mark` and `details`."""

    window: Window

    def __init__(self, meter: Meter, options: Options, limits: Any) -> None:
        self.meter, self._options = meter, options
        self._fixed = {"limits": limits} if limits else {}
        self._baseline: Baseline | None = None
        self._markers: list[dict[str, Any]] = []

    def prepare(self) -> None:
        """The slow steps before a run. The baseline comes first, while the node is cool."""
        if self._options.baseline_s and self._baseline is None:
            from perwatt.meter.baseline import take

            self._baseline = take(self.meter, self._options.baseline_s)
        self._markers = []
        self.mark()

    def mark(self) -> None:
        if self._options.markers:
            from perwatt.meter.markers import play

            self._markers.append(play())

    def open(self) -> None:
        self.window = self.meter.open()

    def close(self) -> None:
        self.meter.close(self.window)

    def details(self, reading: Reading) -> dict[str, Any]:
        split = self._baseline.split(reading) if self._baseline else {}
        return self._fixed | split | ({"markers": self._markers} if self._markers else {})


@contextmanager
def stationed(
    options: Options, environ: Mapping[str, str], *, among_others: bool = False
) -> Iterator[Station]:
    """This node's station, for a job whose environment is `environ`."""
    found = survey(environ, meters=options.meters)
    if among_others:
        from perwatt.meter.sensors.configured import repeated_on_each_node

        found.warnings += repeated_on_each_node(environ, options.meters)
    meter = Meter(found, living_children=False)  # each has ended by the time it counts
    with options.limits(environ) as limits:
        yield Station(meter, options, limits)


def reading_for(window: Window, cpu_s: float | None, *, own: bool = False) -> Reading:
    """The reading of a closed window, for a job whose other processes used `cpu_s`.

    With `own`, this process and its children belong to the job too. None leaves the share unknown.
    """
    first, last = window.points[0], window.points[-1]
    counted_s = (last if own else first).children_cpu_s
    window.points[-1] = last._replace(children_cpu_s=counted_s + (cpu_s or 0.0))
    try:
        reading = window.reading(children_only=not own)
    finally:
        window.points[-1] = last
    return reading.without_share() if cpu_s is None else reading
