"""`perwatt trace`: the energy in meters' logs, in all and by interval or region."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from perwatt import tables
from perwatt.errors import InputError
from perwatt.meter.logs import spans
from perwatt.meter.logs.alignment import Alignment, align
from perwatt.meter.logs.channel import Channel, Energies
from perwatt.meter.logs.log import MeterLog, Paths, read_logs
from perwatt.meter.logs.options import LogOptions, seconds
from perwatt.meter.logs.spans import Moment, Spans
from perwatt.reading import Part, Reading
from perwatt.store import runs
from perwatt.store.record import Run
from perwatt.units import show

ATTACHED_AS = "meter_log"
_LISTED = 5  # meters named in one warning

Row = dict[str, Any]


@dataclass(frozen=True)
class LogEnergy:
    """What `trace` found between `start_s` and `end_s`, on the clock of `log`."""

    log: MeterLog
    start_s: float
    end_s: float
    clipped: bool = False  # more was asked for than the log covers
    interval_spans: Spans | None = None
    region_spans: Spans | None = None
    run: Run | None = None
    alignment: Alignment | None = None

    @cached_property
    def meters(self) -> list[Row]:
        return [
            _rows(Spans([each.name], *self._span), energies)[0] | _described(each)
            for each, energies in self._energies.items()
        ]

    @cached_property
    def intervals(self) -> list[Row]:
        return self._over(self.interval_spans)

    @cached_property
    def regions(self) -> list[Row]:
        return self._over(self.region_spans)

    @cached_property
    def reading(self) -> Reading:
        """A part for each meter, and an estimated one for what bridges its gaps."""
        parts = []
        for each, energies in self._energies.items():
            energy_j, low_j, high_j, _, guess_j, _ = (float(values[0]) for values in energies)
            seen = (energy_j - guess_j, low_j, high_j - guess_j)
            parts.append(Part(each.name, "measured", *seen, source=each.instrument.source))
            if guess_j:
                parts.append(Part(f"{each.name} (gaps)", "estimated", guess_j, 0.0, guess_j))
        whole = all(meter["complete"] for meter in self.meters)
        return Reading(
            time_s=self.end_s - self.start_s,
            parts=tuple(parts),
            not_covered=self.log.silent,
            warnings=(*self.log.warnings, *self._warnings()),
            complete=whole and not self.clipped and not self.log.silent,
            started_at=self.start_s if self.log.clock.origin and self.log.clock.origin.tz else None,
        )

    def summary(self) -> Row:
        """What is attached to a run."""
        unwanted = ("parts", "job_energy_j", "job_energy_origin", "remedies")
        return {k: v for k, v in self.reading.to_json().items() if k not in unwanted} | {
            "start_s": self.start_s,
            "end_s": self.end_s,
            "meters": self.meters,
            "left_out": [asdict(each) for each in self.log.left_out],
            "alignment": self.alignment and asdict(self.alignment),
        }

    def to_json(self) -> Row:
        run_id = self.run and self.run.id
        return self.summary() | {
            "run": run_id,
            "intervals": self.intervals,
            "regions": self.regions,
        }

    @property
    def _span(self) -> tuple[Any, Any]:
        return np.array([self.start_s]), np.array([self.end_s])

    @cached_property
    def _energies(self) -> dict[Channel, Energies]:
        return {each: each.between(*self._span) for each in self.log.channels}

    def _over(self, asked: Spans | None) -> list[Row]:
        return (
            _rows(asked, self.log.between(asked.start_s, asked.end_s), len(self.meters))
            if asked
            else []
        )

    def _warnings(self) -> Iterator[str]:
        if self.clipped:
            yield f"The log covers only {self.log.extent}, so the span was cut to fit."
        if holed := [meter for meter in self.meters if not meter["complete"]]:
            each = (f"{m['name']} ({show(m['unseen_s'], 's')})" for m in holed[:_LISTED])
            more = f" and {len(holed) - _LISTED} more" * (len(holed) > _LISTED)
            yield (
                f"Readings are missing for {', '.join(each)}{more}. Gaps and counter resets are "
                "bridged by an estimate; nothing is added beyond a meter's first and last readings."
            )
        if dropped := sum(each.dropped for each in self.log.channels):
            yield f"Readings skipped as empty, negative or a counter's glitch: {dropped}."
        slowest_s = max(max(c.period_s, c.instrument.update_s) for c in self.log.channels)
        rows = [*self.regions, *self.intervals[:1], {"time_s": self.end_s - self.start_s}]
        if min(row["time_s"] for row in rows) < slowest_s * 0.99:
            yield (
                f"A span is shorter than the {show(slowest_s, 's')} between readings, so its "
                "energy is interpolated. Use longer spans or a faster meter."
            )
        if self.region_spans and not self.regions:
            yield "No region lies within the log."


def trace(
    logs: Paths,
    *,
    start: Moment | None = None,
    end: Moment | None = None,
    every: str | float | None = None,
    regions: tables.FilePath | None = None,
    stored: bool = False,
    run: int | str | None = None,
    offset: str | float | None = None,
    store: bool = True,
    **options: Any,
) -> LogEnergy:
    """The energy in meters' logs. Arguments are as for `perwatt trace`; `start` is its --from.

    `options` are the fields of `LogOptions`.
    """
    if run is not None and (start is not None or end is not None):
        raise InputError("--run sets the span. Leave out --from and --to.")
    if regions and stored:
        raise InputError("Both --regions and --stored give the regions. Choose one.")
    found = None if run is None else runs.load_run(run)
    log = read_logs(logs, LogOptions(**options))
    if alignment := _alignment(log, found, offset):
        log = alignment.corrected(log)
    if found:
        from_s, to_s = spans.run_span(found)
    else:
        from_s = log.start_s if start is None else spans.moment(log, start, "--from")
        to_s = log.end_s if end is None else spans.moment(log, end, "--to")
    start_s, end_s = max(from_s, log.start_s), min(to_s, log.end_s)
    if start_s >= end_s:
        raise InputError(
            f"The span from {log.clock.show(from_s)} to {log.clock.show(to_s)} holds none of the "
            f"log, which runs from {log.extent}. Check the times and --timezone."
        )
    asked = spans.read_regions(log, regions) if regions else None
    if stored:
        asked = spans.stored_runs(log, start_s, end_s, found.host if found else None)
    result = LogEnergy(
        log,
        start_s,
        end_s,
        clipped=(to_s - from_s) - (end_s - start_s) > max(c.period_s for c in log.channels),
        interval_spans=None if every is None else spans.every(start_s, end_s, every),
        region_spans=asked,
        run=found,
        alignment=alignment,
    )
    if found and found.id is not None and store:
        runs.attach(found.id, ATTACHED_AS, result.summary())
    return result


def _alignment(log: MeterLog, run: Run | None, offset: str | float | None) -> Alignment | None:
    if offset is not None:
        spans.need_instants(log, "A time corrected by --offset")
        return Alignment(seconds(offset, "--offset", positive=False))
    if run is None:
        return None
    if log.clock.origin is not None:  # markers can place a log that holds only elapsed time
        spans.need_instants(log, f"Run {run.id}")
    if not run.details.get("markers"):
        raise InputError(
            f"Run {run.id} has no markers. Make it with 'perwatt run --markers', or give "
            "'--offset 0s' if the meter's clock and the node's agree."
        )
    return align(log, run.details["markers"], f"run {run.id}")


def _rows(asked: Spans, energies: Energies, meters: int = 1) -> list[Row]:
    """Energy is None for a span of which no meter saw anything and nothing was estimated."""
    rows = []
    columns = (each.tolist() for each in (asked.start_s, asked.end_s, *energies))
    for name, start_s, end_s, *values in zip(asked.names, *columns, strict=True):
        energy_j, low_j, high_j, sampling_j, estimated_j, unseen_s = values
        time_s = end_s - start_s
        known = bool(energy_j) or unseen_s < meters * time_s * (1 - 1e-9) or not time_s
        guessed = "estimated" if estimated_j >= energy_j * (1 - 1e-9) else "mixed"
        joules = {"energy_j": energy_j, "low_j": low_j, "high_j": high_j}
        joules |= {"sampling_j": sampling_j, "estimated_j": estimated_j}
        rows.append(
            {"name": name, "start_s": start_s, "end_s": end_s, "time_s": time_s}
            | (joules if known else dict.fromkeys(joules))
            | {
                "mean_power_w": energy_j / time_s if known and time_s else None,
                "origin": (guessed if estimated_j else "measured") if known else None,
                "unseen_s": unseen_s / meters,
                "complete": not unseen_s,
            }
        )
    return rows


def _described(channel: Channel) -> Row:
    counter = channel.quantity == "counter"
    return {
        "file": channel.file,
        "source": channel.instrument.source,
        "quantity": channel.quantity,
        "readings": len(channel.times_s),
        "skipped": channel.dropped,
        "period_s": channel.period_s,
        "gaps": 0 if counter else len(channel.lost),
        "resets": len(channel.lost) if counter else 0,
        "gain_tolerance": channel.instrument.gain,
        "gain_basis": channel.instrument.basis,
        "weight": channel.weight,
    }
