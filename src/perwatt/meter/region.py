"""`pw.measure`: the energy of a block or a function."""

import functools
import threading
from typing import Any, Self, overload

from perwatt.errors import InputError, PerwattError
from perwatt.meter.baseline import Baseline, duration_s, take
from perwatt.meter.decorator import F, decorated, name_of
from perwatt.meter.gpu_queue import wait_for_gpus
from perwatt.meter.ledger import Overlap, ledger
from perwatt.meter.sampler import FINEST_PERIOD_S, Meter, Window, shared_meter
from perwatt.reading import Reading
from perwatt.units import parse


class Region:
    """A context manager and a decorator. Make one with `measure`."""

    def __init__(
        self,
        name: str | None,
        period_s: float | None,
        store: bool,
        sync: bool,
        meter: Meter | None,
        baseline: Baseline | float | None = None,
    ) -> None:
        self.name = name
        self.period_s, self.store, self.sync, self.meter = period_s, store, sync, meter
        self.baseline = baseline  # a time, until the region is first entered
        self._blocks: list[_Visit] = []
        self._latest: _Visit | None = None

    @property
    def reading(self) -> Reading:
        """The reading of the block or call that ended last."""
        if self._latest is None:
            raise PerwattError(f"Region {self.name!r} has no reading until it has ended.")
        return self._latest.reading

    @property
    def split(self) -> dict[str, Any]:
        """The idle and dynamic energy of `reading`, as from `Baseline.split`. Empty without one."""
        reading = self.reading
        return self.baseline.split(reading) if isinstance(self.baseline, Baseline) else {}

    @property
    def idle_energy_j(self) -> float | None:
        return self.split.get("idle_energy_j")

    @property
    def dynamic_energy_j(self) -> float | None:
        return self.split.get("dynamic_energy_j")

    def __enter__(self) -> Self:
        self._blocks.append(_Visit(self, self.name or "region").__enter__())
        return self

    def __exit__(self, *exception: object) -> None:
        # One region may be open in several threads, and a generator may end in another thread.
        blocks, thread = self._blocks[::-1], threading.get_ident()
        if (visit := blocks[0]).thread != thread:
            visit = next((other for other in blocks if other.thread == thread), visit)
        self._blocks.remove(visit)
        visit.__exit__()

    def __call__(self, function: F) -> F:
        """Meter every call. The region is the result's attribute `region`."""
        name = self.name or name_of(function)

        return decorated(function, functools.partial(_Visit, self, name), self)


class _Visit:
    """One pass through a region. Its reading is worked out only if someone asks."""

    __slots__ = ("_key", "_meter", "_name", "_overlap", "_reading", "_region", "_window", "thread")
    _window: Window
    _overlap: Overlap | None

    def __init__(self, region: Region, name: str) -> None:
        self._region, self._name = region, name
        self._meter = region.meter or shared_meter()
        self.thread = threading.get_ident()
        self._reading: Reading | None = None

    def __enter__(self) -> Self:
        region, meter = self._region, self._meter
        if region.sync:
            wait_for_gpus(expected=meter.has_gpu)
        if isinstance(baseline := region.baseline, float):
            baseline = region.baseline = take(meter, baseline)
        self._key = key = self._name, meter, baseline
        self._window = window = meter.open(region.period_s)
        self._overlap = ledger.enter(key, window) if region.store else None
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._region.sync:
                wait_for_gpus(expected=self._meter.has_gpu)
        finally:
            self._meter.close(self._window)
            self._region._latest = self
            if self._overlap:
                ledger.leave(self._key, self._window, self._overlap)

    @property
    def reading(self) -> Reading:
        self._reading = self._reading or self._window.reading()
        return self._reading


@overload
def measure(name: F) -> F: ...
@overload
def measure(
    name: str | None = None,
    *,
    period: float | str | None = None,
    store: bool = True,
    sync: bool = True,
    meter: Meter | None = None,
    baseline: Baseline | float | str | None = None,
    comm: Any = None,
) -> Region: ...
def measure(
    name: Any = None,
    *,
    period: float | str | None = None,
    store: bool = True,
    sync: bool = True,
    meter: Meter | None = None,
    baseline: Baseline | float | str | None = None,
    comm: Any = None,
) -> Any:
    """A region to meter, as `with measure("solve") as region:` or `@measure("solve")`.

    `period` asks for a sample every so many seconds, or as in "20ms", for a finer trace.
    `store` keeps the region among the stored runs. `sync` waits for queued GPU work at both ends.
    `meter` replaces this node's sensors. `baseline` splits idle from dynamic energy: it is a time
    to rest for when the region is first entered, or a `Baseline` taken earlier. With an MPI
    communicator `comm`, every rank enters the region, and it covers all their nodes.
    """
    period_s = parse(period, "s") if isinstance(period, str) else period
    if period_s is not None and not FINEST_PERIOD_S <= period_s <= 3600:
        raise InputError(f"The period {period!r} is not between 5 ms and an hour.")
    if baseline is not None and not isinstance(baseline, Baseline):
        baseline = duration_s(baseline, "baseline")
    if callable(name):
        options: Any = {
            "store": store,
            "sync": sync,
            "meter": meter,
            "baseline": baseline,
            "comm": comm,
        }
        return measure(getattr(name, "__qualname__", None), period=period, **options)(name)
    label = None if name is None else str(name)
    if comm is None:
        return Region(label, period_s, store, sync, meter, baseline)
    if baseline is not None:
        raise InputError("A baseline is of one node. Give `baseline` or `comm`, but not both.")
    from perwatt.meter.collective import CollectiveRegion

    return CollectiveRegion(label, comm, period_s, store, sync, meter)
