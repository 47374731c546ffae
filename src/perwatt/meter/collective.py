"""`pw.measure(comm=...)`: one region over all the ranks of an MPI communicator."""

import atexit
import functools
import os
import time
from dataclasses import replace
from typing import Any, NamedTuple, Self

from perwatt.errors import InputError, PerwattError
from perwatt.meter import gpu_union
from perwatt.meter.decorator import F, decorated, name_of
from perwatt.meter.gpu_queue import wait_for_gpus
from perwatt.meter.launchers import rank_patience_s
from perwatt.meter.ledger import LONG_S
from perwatt.meter.sampler import Meter, Window, shared_meter
from perwatt.meter.sensors import survey
from perwatt.meter.sensors.configured import repeated_on_each_node
from perwatt.meter.sensors.protocol import Survey
from perwatt.meter.station import reading_for
from perwatt.reading import Reading, total
from perwatt.runtime.mpi import Channel, channel, check_communicator
from perwatt.store.nodes import combine, lacking, name_ranks, thinned
from perwatt.store.record import Run
from perwatt.store.runs import save_runs


class _Visit(NamedTuple):
    channel: Channel
    hosts: list[str]  # by rank
    handed: dict[int, list[str]]  # the GPUs that a rank meters because its node's first cannot
    meter: Meter | None  # None on a rank with nothing to meter
    window: Window | None
    has_gpu: bool
    cpu_s: float


class CollectiveRegion:
    """A context manager and a decorator, which every rank must enter and leave."""

    def __init__(
        self,
        name: str | None,
        comm: Any,
        period_s: float | None,
        store: bool,
        sync: bool,
        meter: Meter | None,
    ) -> None:
        check_communicator(comm)
        self._given_name, self.name, self.comm = name, name or "region", comm
        self.period_s, self.store, self.sync, self.meter = period_s, store, sync, meter
        self._visits: list[_Visit] = []
        self._reading: Reading | None = None

    @property
    def reading(self) -> Reading:
        """The reading of all nodes for the block or call that ended last, on every rank."""
        if self._reading is None:
            raise PerwattError(f"Region {self.name!r} has no reading until rank 0 has left it.")
        return self._reading

    def __call__(self, function: F) -> F:
        """Meter every call. The region is the result's attribute `region`."""
        self.name = self._given_name or name_of(function)
        return decorated(function, lambda: self, self)

    def __enter__(self) -> Self:
        self._patience_s = rank_patience_s(os.environ)
        link = channel(self.comm)
        host = os.uname().nodename
        own = self.meter or _meter_without_settings()
        found = own.bank.survey
        if self.sync:
            wait_for_gpus(expected=found.has_gpu)
        everyone = link.comm.allgather((host, gpu_union.uuids(found)))
        hosts = [name for name, _ in everyone]
        here = [rank for rank, name in enumerate(hosts) if name == host]
        meter, mine, error = None, {}, None
        if link.rank == here[0]:
            try:
                meter = self.meter or shared_meter()
                mine = _handing(meter.bank.survey, {rank: everyone[rank][1] for rank in here})
            except InputError as problem:  # raised on this rank alone, it would hang the rest
                error = f"On {host}: {problem}"
        plans = link.comm.allgather((mine, error))
        if errors := [error for _, error in plans if error]:
            raise InputError(errors[0])
        handed = {rank: gpus for one, _ in plans for rank, gpus in one.items()}
        if link.rank in handed:
            meter = _gpu_meter(own, tuple(handed[link.rank]))
        window = meter.open(self.period_s) if meter else None
        link.comm.Barrier()  # no rank starts work before its node is metered
        visit = _Visit(link, hosts, handed, meter, window, found.has_gpu, _cpu_s())
        self._visits.append(visit)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        visit, self._reading, failed = self._visits.pop(), None, True
        try:
            if self.sync and kind is None:
                wait_for_gpus(expected=visit.has_gpu)
            failed = kind is not None
        finally:
            self._leave(visit, failed)

    def _leave(self, visit: _Visit, failed: bool) -> None:
        """First all ranks arrive, so that each node is metered until its last has. Then report."""
        link = visit.channel
        agree = functools.partial(link.agree, patience_s=self._patience_s)
        try:
            used = agree(None if failed else _cpu_s() - visit.cpu_s, dict, failed=failed)
        finally:
            if visit.meter and visit.window:
                visit.meter.close(visit.window)
        unwell = used is None or len(used) < link.size or None in used.values()
        self._reading = agree(
            _own_reading(visit, used or {}),
            lambda readings: self._conclude(visit, used, readings),
            failed=unwell,
            patience_s=self._patience_s if used else 0.0,
        )

    def _conclude(
        self, visit: _Visit, used: dict[int, float | None], readings: dict[int, Reading | None]
    ) -> Reading:
        by_host: dict[str, list[int]] = {}
        for rank, host in enumerate(visit.hosts):
            by_host.setdefault(host, []).append(rank)
        nodes, silent = [], []
        for host, ranks in by_host.items():
            if (reading := readings.get(ranks[0])) is None:
                silent.append(host)
                continue
            others = {r: one for r in ranks if r in visit.handed and (one := readings.get(r))}
            gpus = {uuid for rank in ranks for uuid in visit.handed.get(rank, ())}
            run = Run.here(gpu_union.joined(reading, others, gpus), "region", self.name)
            nodes.append(replace(run, host=host, details={"ranks": ranks}))
        run = combine(nodes)
        reading = run.reading
        if len(by_host) > 1 and not self.meter:
            notes = repeated_on_each_node(os.environ)
            reading = replace(reading, warnings=(*reading.warnings, *notes))
        for host in silent:
            reading = lacking(reading, host, "the rank that metered it did not report")
        if late := set(range(len(visit.hosts))) - used.keys():
            reading = lacking(reading, f"the end of {name_ranks(late)}", "another rank failed")
        if failed := sorted(rank for rank, cpu_s in used.items() if cpu_s is None):
            note = f"An exception ended the region on {name_ranks(failed)}."
            reading = replace(reading, warnings=(note, *reading.warnings))
        if self.store:
            counts = {"ranks": len(visit.hosts), "failed_ranks": failed, "calls": 1}
            details = {**run.details, **counts, "missing_ranks": sorted(late)}
            _store(replace(run, reading=reading, details=details), at_once=bool(failed or late))
        return reading


def _handing(found: Survey, gpus_by_rank: dict[int, list[str]]) -> dict[int, list[str]]:
    """For each GPU that `found` lacks, the first rank that can see it."""
    handed: dict[int, list[str]] = {}
    for uuid in gpu_union.unseen(found, [u for gpus in gpus_by_rank.values() for u in gpus]):
        first = next(rank for rank, gpus in gpus_by_rank.items() if uuid in gpus)
        handed.setdefault(first, []).append(uuid)
    return handed


@functools.lru_cache(maxsize=8)
def _gpu_meter(meter: Meter, gpus: tuple[str, ...]) -> Meter:
    return Meter(gpu_union.only(meter.bank.survey, gpus))


def _own_reading(visit: _Visit, used: dict[int, float | None]) -> Reading | None:
    if visit.window is None:
        return None
    me = visit.channel.rank
    mates = [r for r, host in enumerate(visit.hosts) if host == visit.hosts[me] and r != me]
    times_s = [used.get(rank) for rank in mates]
    cpu_s = None if None in times_s else sum(filter(None, times_s))
    return thinned(reading_for(visit.window, cpu_s, own=True), len(set(visit.hosts)))


def _cpu_s() -> float:
    return time.process_time() + sum(os.times()[2:4])


def _meter_without_settings() -> Meter:
    """Only the first rank on a node may open a serial meter or ask a BMC."""
    if not os.environ.get("PERWATT_METER"):
        return shared_meter()
    return _built_in_meter(tuple(gpu_union.choices(os.environ).items()))


@functools.lru_cache(maxsize=8)
def _built_in_meter(choices: tuple[tuple[str, str], ...]) -> Meter:
    return Meter(survey({**os.environ, "PERWATT_METER": ""}))


_short: dict[tuple[str, int, frozenset[str]], Run] = {}


def _store(run: Run, *, at_once: bool) -> None:
    """As on one node, short regions are added up by name and stored when the program ends."""
    if at_once or run.reading.time_s >= LONG_S:
        save_runs([run])
        return
    key = run.name, run.details["ranks"], run.reading.covered
    if earlier := _short.get(key):
        details = {"ranks": run.details["ranks"], "calls": earlier.details["calls"] + 1}
        run = replace(run, reading=total([earlier.reading, run.reading]), details=details)
    _short[key] = run


@atexit.register
def _store_short_regions() -> None:
    if _short:
        save_runs(list(_short.values()))
        _short.clear()


os.register_at_fork(after_in_child=_short.clear)
