"""Meter logs with known answers, and a wall meter that watches a marked run on another clock."""

import random

import numpy as np

from perwatt.meter.markers import BEAT_S, pattern
from perwatt.series import Steps

EPOCH_S = 1_714_521_600  # 2024-05-01 00:00 UTC


def written(folder, header, rows, name="log.csv"):
    lines = [header, *(row if isinstance(row, str) else ",".join(map(str, row)) for row in rows)]
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def marker(start_s, seed):
    """What `play` returns, without the wait."""
    beats = pattern(random.Random(seed))
    edges_s = start_s + BEAT_S * (np.flatnonzero(np.diff(beats)) + 1)
    end_s = start_s + BEAT_S * len(beats)
    return {"start_s": start_s, "edges_s": edges_s.tolist(), "end_s": end_s, "beat_s": BEAT_S}


def marked_run(length_s, seed, *, idle_w=100, marker_w=180, job_w=250):
    """The markers, the job's start, and the node's true power."""
    before = marker(EPOCH_S + 300.37, 2 * seed)
    start_s = before["end_s"] + 0.05
    after = marker(start_s + length_s + 0.05, 2 * seed + 1)
    starts_s = np.array([*before["edges_s"][::2], start_s, *after["edges_s"][::2]])
    ends_s = np.array([*before["edges_s"][1::2], start_s + length_s, *after["edges_s"][1::2]])
    load = Steps.of_spans(starts_s, ends_s, np.where(starts_s == start_s, job_w, marker_w) - idle_w)
    return [before, after], start_s, Steps(load.times_s, load.values + idle_w)


def wall_meter(folder, power, *, offset_s, drift, noise_w, seed, period_s=1.0, counter=False):
    """A log on a clock that is `offset_s` ahead at EPOCH_S, and gains `drift` from then on."""
    chance = np.random.default_rng(seed)
    ticks_s = np.arange(chance.random(), power.times_s[-1] - EPOCH_S + 300, period_s)
    true_s = EPOCH_S + ticks_s / (1 + drift)
    watts = power.mean(true_s - period_s, true_s) if counter else power.at(true_s)
    watts = np.maximum(watts + chance.normal(0, noise_w, len(watts)), 0)
    values = 5e6 + np.cumsum(watts * period_s) if counter else watts
    rows = zip((EPOCH_S + offset_s + ticks_s).round(3), values.round(2), strict=True)
    return written(folder, f"time,{'energy_j' if counter else 'power_w'}", rows)
