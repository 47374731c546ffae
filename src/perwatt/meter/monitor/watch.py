"""The monitor: this node or many, added up at a steady interval."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from perwatt.errors import InputError
from perwatt.meter import sensors
from perwatt.meter.monitor.client import TIMEOUT_S, address
from perwatt.meter.monitor.follow import Followed, addresses, distinct, gather
from perwatt.meter.monitor.local import LocalNode
from perwatt.meter.monitor.totals import Totals
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors import configured
from perwatt.meter.sensors.protocol import Survey

_INTERVAL_S = 1.0
_INTERVAL_PER_NODE_S = 0.02  # so that asking takes a few per cent of a core, however many
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.1, 3600.0
_LONGEST_START_S = 6.0


class Monitor:
    """Iterate over it, or call `update`, for `Totals`. Close it, or use it in a `with` block.

    It watches this node, or else the monitors in `follow`: URLs, and files of URLs.
    `meters` and `facility` are written as for `perwatt run --meter`.
    """

    def __init__(
        self,
        follow: Sequence[str] = (),
        *,
        meters: Sequence[str] = (),
        name: str | None = None,
        interval_s: float | None = None,
        cap_w: float | None = None,
        pue: float | None = None,
        facility: str | None = None,
    ) -> None:
        urls = addresses([follow] if isinstance(follow, str) else follow)
        if urls and (meters or name):
            raise InputError(
                "--meter and --name describe this node, which --follow leaves out. Give them to "
                "the nodes' own monitors, and name a meter on the whole room with --facility."
            )
        if interval_s is None:
            interval_s = max(_INTERVAL_S, _INTERVAL_PER_NODE_S * len(urls))
        _check(interval_s, cap_w, pue)
        self.interval_s, self._cap_w, self._pue = interval_s, cap_w, pue
        with ExitStack() as stack:
            self._local: LocalNode | None = None
            if not urls:
                self._local = self._open(stack, sensors.survey(meters=meters), name, meters)
            self._followed = [self._follow(stack, url) for url in urls]
            self._facility: Followed | LocalNode | None = None
            if facility and facility.lower().startswith(("http://", "https://")):
                if address(facility) in urls:
                    raise InputError(f"{facility} is also followed as a node. Leave it out there.")
                self._facility = self._follow(stack, address(facility))
            elif facility:
                self._facility = self._open(stack, configured.find([facility], os.environ))
            self._stack = stack.pop_all()
        spans_s = [n.span_s for n in (self._local, self._facility) if isinstance(n, LocalNode)]
        self.due_at = time.monotonic() + min(max(spans_s, default=0.0), _LONGEST_START_S)
        self._patience_s = TIMEOUT_S

    def _open(
        self, stack: ExitStack, survey: Survey, name: str | None = None, meters: Sequence[str] = ()
    ) -> LocalNode:
        node = LocalNode(Meter(survey, living_children=False), self.interval_s, name, meters)
        stack.callback(node.close)
        return node

    def _follow(self, stack: ExitStack, url: str) -> Followed:
        followed = Followed(url)
        stack.callback(followed.close)
        return followed

    def update(self) -> Totals:
        """The totals, once the interval since the last ones has passed."""
        now = time.monotonic()
        time.sleep(max(self.due_at - now, 0.0))
        self.due_at = max(self.due_at, now) + self.interval_s

        facility = self._facility.update() if isinstance(self._facility, LocalNode) else None
        own = [self._local.update()] if self._local else []
        if isinstance(self._facility, Followed):
            *answers, facility = gather([*self._followed, self._facility], self._patience_s)
        else:
            answers = gather(self._followed, self._patience_s)
        self._patience_s = min(TIMEOUT_S, self.interval_s)
        nodes, notes = distinct(answers)
        return Totals(
            time.time(),
            (*own, *nodes),
            self.interval_s,
            following=self._local is None,
            cap_w=self._cap_w,
            stated_pue=self._pue,
            facility=facility,
            notes=tuple(notes),
        )

    def close(self) -> None:
        self._stack.close()

    def __iter__(self) -> Iterator[Totals]:
        while True:
            yield self.update()

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check(interval_s: float, cap_w: float | None, pue: float | None) -> None:
    if not _SHORTEST_INTERVAL_S <= interval_s <= _LONGEST_INTERVAL_S:
        raise InputError("The interval must be between 100 ms and 1 h.")
    if cap_w is not None and not 0 < cap_w < math.inf:
        raise InputError("The cap must be above zero, as in '40 kW'.")
    if pue is not None and not 1 <= pue <= 100:
        raise InputError("PUE is the facility's power over the nodes', so give 1 or a bit more.")
