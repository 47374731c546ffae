"""The result and the core phase in HPL's output."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from perwatt import tables
from perwatt.errors import InputError

_RESULT = re.compile(
    r"\bW[RC]\w*\s+(?P<order>\d+)\s+\d+\s+\d+\s+\d+\s+(?P<time>\d+\.?\d*)\s+"
    r"(?P<gflops>\d+\.?\d*(?:[eE][+-]?\d+)?)"
)
_STAMP = r"HPL_pdgesv\(\) {} time\s+\w+ (\w+ +\d+ \d\d:\d\d:\d\d \d{{4}})"
_VERDICT = re.compile(r"\.\.\. *(PASSED|FAILED)")
_SLACK_S = 600  # between the time taken and the stamps: enough to tell which hour is meant


@dataclass(frozen=True)
class HplTest:
    number: int  # from 1, among `count` in the log
    count: int
    order: int
    time_s: float
    flops_per_s: float
    start_s: float  # Unix time
    end_s: float
    passed: bool | None  # None where the log shows no residual check


def read_hpl(path: tables.FilePath, zone: str, number: int | None = None) -> HplTest:
    """The test with this number, or else the fastest that did not fail."""
    with tables.open_source(path) as source:
        text = "" if source.parquet else "".join(source.blocks())
    results = list(_RESULT.finditer(text))
    if not results:
        raise InputError(
            f"{path} has no HPL result, a line such as 'WR11C2R4 N NB P Q Time Gflops'. Give the "
            "output of a finished run first, and then the meters' logs."
        )
    ends = [found.start() for found in results[1:]] + [len(text)]
    below = [text[found.end() : end] for found, end in zip(results, ends, strict=True)]
    verdicts = [set(_VERDICT.findall(lines)) for lines in below]
    if number is None:
        ranks = [
            ("FAILED" not in v, float(r["gflops"])) for v, r in zip(verdicts, results, strict=True)
        ]
        number = ranks.index(max(ranks)) + 1
    if not 1 <= number <= len(results):
        raise InputError(f"{path} has no test {number}. Give --test from 1 to {len(results)}.")
    result, verdict = results[number - 1], verdicts[number - 1]
    if "FAILED" in verdict:
        raise InputError(
            f"{path}: test {number} failed its residual check, so it has no Rmax. Run again."
        )
    time_s = float(result["time"])
    start_s, end_s = _core_phase(str(path), below[number - 1], zone, time_s)
    return HplTest(
        number=number,
        count=len(results),
        order=int(result["order"]),
        time_s=time_s,
        flops_per_s=float(result["gflops"]) * 1e9,
        start_s=start_s,
        end_s=end_s,
        passed=True if verdict else None,
    )


def _core_phase(file: str, lines: str, zone: str, time_s: float) -> tuple[float, float]:
    """Where a stamp falls in the hour that autumn repeats, the time taken tells which is meant."""
    stamps = [re.search(_STAMP.format(word), lines) for word in ("start", "end")]
    try:
        dates = [
            datetime.strptime(found[1] if found else "", "%b %d %H:%M:%S %Y") for found in stamps
        ]
    except ValueError:
        raise InputError(
            f"{file} lacks readable 'HPL_pdgesv() start time' and 'end time' lines, which give the "
            "core phase. Use HPL 2.1 or later."
        ) from None
    early, late = tables.both_instants(np.array(dates, "datetime64[s]").astype(float), zone)
    fitting = {
        (float(start_s), float(end_s))
        for start_s in (early[0], late[0])
        for end_s in (early[1], late[1])
        if abs(end_s - start_s - time_s) < _SLACK_S
    }
    if len(fitting) > 1:
        raise InputError(
            f"{file}: the run lies within the hour that {zone} repeats. Give --timezone as a fixed "
            "offset, such as Etc/GMT-2 for UTC+2."
        )
    if not fitting:
        raise InputError(
            f"{file}: {dates[0]} to {dates[1]} in {zone} is not the {time_s:g} s that HPL took. "
            "Check --timezone."
        )
    return fitting.pop()
