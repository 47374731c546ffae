"""Time limits as Slurm writes them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perwatt.clock import Floats

# Stand-ins, until the whole log is read, for a job that had its partition's limit.
_OF_PARTITION, _REACHED = -2e18, -3e18
WORDS = {"partition_limit": _OF_PARTITION, "invalid": -1.0}

_INFINITE_S, _NO_VALUE_S = 60.0 * 0xFFFFFFFF, 60.0 * 0xFFFFFFFE  # Slurm's own, in minutes


def mark_timeouts(limit_s: Floats, timed_out: NDArray[np.bool_]) -> None:
    limit_s[timed_out & np.isin(limit_s, (_OF_PARTITION, _NO_VALUE_S))] = _REACHED


def settle_limits(limit_s: Floats, run_s: Floats, partition: pd.Categorical | None) -> list[str]:
    """Make each limit positive, infinite or NaN, in place, and say what was assumed."""
    limit_s[limit_s == _INFINITE_S] = np.inf
    limit_s[limit_s == _NO_VALUE_S] = _OF_PARTITION
    reached, inherited = limit_s == _REACHED, limit_s <= _OF_PARTITION
    limit_s[limit_s <= 0] = np.nan
    notes = []
    codes = np.zeros(len(limit_s), np.int8) if partition is None else partition.codes
    for code in np.unique(codes[inherited]):
        inside = codes == code
        own = inside & inherited
        limit, evidence = _evidence(limit_s[inside], run_s[own], run_s[inside & reached])
        limit_s[own] = limit
        where = "" if partition is None or code < 0 else f" in {partition.categories[code]}"
        notes.append(f"{own.sum():,} jobs{where} have Partition_Limit as their limit. {evidence}")
    if (late := np.sum(run_s > 2 * limit_s)) > np.sum(limit_s > 0) / 2:
        notes.append(
            f"{late:,} jobs ran for over twice their limit. If the limits are in minutes, "
            "give --column time_limit=NAME:min."
        )
    return notes


def _evidence(requested_s: Floats, run_s: Floats, killed_s: Floats) -> tuple[float, str]:
    if len(killed_s):
        limit = max(np.median(killed_s) // 60, 1) * 60  # Slurm kills within a minute of the limit
        return limit, f"It is taken as {limit / 60:,.0f} min, after which such jobs timed out."
    longest = np.max(requested_s, where=np.isfinite(requested_s), initial=0)
    if longest and longest + 60 >= run_s.max():
        return longest, f"It is taken as {longest / 60:,.0f} min, the longest request there."
    if np.isinf(requested_s).any():
        return np.inf, "It is taken as unlimited, as other jobs there are."
    return np.nan, "Nothing in the log shows what that is, so it counts as unknown."
