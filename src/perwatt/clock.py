"""What ties a log's seconds to dates and to the time of day."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.errors import InputError

Floats = NDArray[np.float64]

_SECOND = pd.Timedelta(seconds=1)
_NO_DATE = "the log holds no dates. Give the date of its second 0 with --log-start."
_NO_ZONE = "the log's time zone is not known. Give it with --timezone, as in Europe/Berlin."


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{name!r} is not a time zone. Write a name such as Europe/Berlin or UTC."
        ) from None


@dataclass(frozen=True)
class Clock:
    """Second 0 of a log is at `origin`.

    | The log holds                        | `origin`       | `zone` |
    | only elapsed seconds                 | None           | None   |
    | wall-clock times, in an unknown zone | without a zone | None   |
    | instants, such as Unix seconds       | in UTC         | None   |
    | either, and the site's zone is known | in UTC         | named  |
    """

    origin: pd.Timestamp | None = None
    zone: str | None = None

    def seconds(self, times: pd.DatetimeIndex, what: str) -> Floats:
        """`times` on this clock. Those without a zone are the site's wall-clock times.

        A time that a clock change repeats is its first occurrence, and one that it skips is the
        moment of the change. `what` names the times in a refusal.
        """
        if self.origin is None:
            raise InputError(f"{what} needs a date, but {_NO_DATE}")
        if times.tz is None and self.zone:
            first = np.ones(len(times), bool)
            times = times.tz_localize(self.zone, ambiguous=first, nonexistent="shift_forward")
        if (times.tz is None) != (self.origin.tz is None):
            raise InputError(f"{what} cannot be lined up with the log: {_NO_ZONE}")
        return np.asarray((times - self.origin) / _SECOND, np.float64)

    def instants(self, seconds: Floats, what: str) -> pd.DatetimeIndex:
        """`seconds` in the site's zone, in UTC if that is unknown, or as the log wrote them."""
        if self.origin is None:
            raise InputError(f"{what} needs a date, but {_NO_DATE}")
        elapsed = np.round(np.asarray(seconds) * 1e3).astype("timedelta64[ms]")
        times = pd.DatetimeIndex(self.origin + pd.TimedeltaIndex(elapsed))
        return times.tz_convert(self.zone) if self.zone else times

    def wall(self, seconds: Floats, what: str) -> pd.DatetimeIndex:
        """What the site's clocks show at `seconds`."""
        times = self.instants(seconds, what)
        if times.tz is not None and not self.zone:
            raise InputError(f"{what} needs the time of day, but {_NO_ZONE}")
        return times.tz_localize(None)

    def show(self, seconds: float) -> str:
        """One time, in a form that options accept."""
        if self.origin is None:
            return f"{seconds:.0f} s"
        return self.instants(np.array([seconds]), "")[0].isoformat(timespec="seconds")
