"""`perwatt green500`: flops per joule over HPL's core phase."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from perwatt import tables
from perwatt.errors import InputError
from perwatt.meter.green500.hpl import HplTest, read_hpl
from perwatt.meter.green500.phase import Phase, phase
from perwatt.meter.green500.ranking import Ranking, rank
from perwatt.meter.green500.rules import LEVELS, Level, judge
from perwatt.meter.logs import spans
from perwatt.meter.logs.log import MeterLog, Paths, read_logs
from perwatt.meter.logs.options import LogOptions
from perwatt.units import show

_PLAUSIBLE = (1e7, 2e11)  # flops per joule: from below the first list to far above the best


@dataclass(frozen=True)
class Rating:
    hpl: HplTest
    log: MeterLog
    core: Phase
    job: Phase | None
    idle: Phase | None
    ranking: Ranking | None

    @property
    def core_power_w(self) -> float:
        return self.core.power_w

    @property
    def rmax_flops_per_s(self) -> float:
        return self.hpl.flops_per_s

    @property
    def flops_per_joule(self) -> float:
        return self.rmax_flops_per_s / self.core_power_w

    @property
    def levels(self) -> list[Level]:
        return [judge(level, self.log, self.core, self.job, self.idle) for level in LEVELS]

    @property
    def highest_possible_level(self) -> int | None:
        """The highest of which no rule fails. Logs alone never prove a level."""
        return max((each.level for each in self.levels if each.verdict != "fails"), default=None)

    @property
    def warnings(self) -> list[str]:
        return [*self.log.warnings, *self._warnings()]

    def to_json(self) -> dict[str, Any]:
        return {
            "core_power_w": self.core_power_w,
            "core_power_low_w": self.core.low_w,
            "core_power_high_w": self.core.high_w,
            "rmax_flops_per_s": self.rmax_flops_per_s,
            "flops_per_joule": self.flops_per_joule,
            "core_start_s": self.core.start_s,
            "core_end_s": self.core.end_s,
            "core_time_s": self.core.time_s,
            "job_power_w": self.job and self.job.power_w,
            "idle_power_w": self.idle and self.idle.power_w,
            "hpl": asdict(self.hpl),
            "highest_possible_level": self.highest_possible_level,
            "levels": [asdict(each) | {"verdict": each.verdict} for each in self.levels],
            "rank": self.ranking and self.ranking.rank,
            "ranking": self.ranking and asdict(self.ranking),
            "meters": [
                {
                    "name": share.channel.name,
                    "file": share.channel.file,
                    "weight": share.channel.weight,
                    "core_power_w": share.power_w,
                    "readings": share.readings,
                    "uncovered_s": share.uncovered_s,
                }
                for share in self.core.shares
            ],
            "left_out": [asdict(each) for each in self.log.left_out],
            "not_covered": [asdict(each) for each in self.log.silent],
            "warnings": self.warnings,
        }

    def _warnings(self) -> Iterator[str]:
        if self.hpl.count > 1:
            yield f"This is test {self.hpl.number} of {self.hpl.count} in the log. --test chooses."
        if not self.hpl.passed:
            yield "HPL's log shows no residual check for this test."
        for meter in self.log.silent:
            yield f"{meter.name} {meter.reason}, so its power is not in the total."
        for share in self.core.shares:
            if share.still_s > self.core.time_s / 10:
                yield (
                    f"{share.channel.name} does not move for {show(share.still_s, 's')} of the "
                    "core phase. If it is stuck or slow, the core power is wrong."
                )
        if not _PLAUSIBLE[0] < self.flops_per_joule < _PLAUSIBLE[1]:
            yield "No real system has this efficiency. Check the unit, and that no log is missing."
        least = self.ranking and self.ranking.least_rmax_flops_per_s
        if least and self.rmax_flops_per_s < least:
            yield f"Only TOP500 systems are listed: Rmax must reach {show(least, 'flop/s')}."


def green500(
    hpl_log: tables.FilePath,
    meter_logs: Paths,
    *,
    timezone: str,
    test: int | None = None,
    job: tuple[spans.Moment, spans.Moment] | None = None,
    idle: tuple[spans.Moment, spans.Moment] | None = None,
    list_file: tables.FilePath | None = None,
    **options: Any,
) -> Rating:
    """Rate an HPL run. Arguments are as for `perwatt green500`; `list_file` is its --list.

    `options` are the fields of `LogOptions`.
    """
    settings = LogOptions(timezone=timezone, **options)
    hpl = read_hpl(hpl_log, timezone, test)
    log = read_logs(meter_logs, settings)
    spans.need_instants(log, "The core phase")
    core = phase(log, "core phase", hpl.start_s, hpl.end_s)
    if not core.power_w:
        raise InputError(
            "The meters show no power in the core phase. Check that they were running."
        )
    whole, resting = _stated(log, job, "--job"), _stated(log, idle, "--idle")
    if whole and not whole.start_s <= core.start_s <= core.end_s <= whole.end_s:
        raise InputError(f"--job must contain the core phase, {_shown(log, core)}.")
    if resting and resting.start_s < core.end_s and core.start_s < resting.end_s:
        raise InputError(f"--idle must lie outside the core phase, {_shown(log, core)}.")
    ranking = rank(list_file, hpl.flops_per_s / core.power_w) if list_file else None
    return Rating(hpl, log, core, whole, resting, ranking)


def _stated(
    log: MeterLog, times: tuple[spans.Moment, spans.Moment] | None, option: str
) -> Phase | None:
    if not times:
        return None
    return phase(log, f"span of {option}", *(spans.moment(log, time, option) for time in times))


def _shown(log: MeterLog, span: Phase) -> str:
    return f"{log.clock.show(span.start_s)} to {log.clock.show(span.end_s)}"
