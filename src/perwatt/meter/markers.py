"""A heartbeat load, by which a job can be found in the log of a meter with another clock."""

import hashlib
import itertools
import os
import random
import threading
import time
from collections.abc import Sequence
from typing import Any

from perwatt import units
from perwatt.errors import InputError

# Longer than a 1 Hz meter's period and no multiple of it, so the edges meet it at every phase.
BEAT_S = 1.3
BEAT_VARIABLE = "PERWATT_MARKER_BEAT"
_BEATS = 18
_DRAWS = 300


def pattern(chance: random.Random) -> list[bool]:
    """Busy and idle beats, idle at both ends, that resemble no shifted copy of themselves.

    Each marker draws its own, so that it is not mistaken for that of another run in the same log.
    """
    inner = [True] * (_BEATS // 2) + [False] * (_BEATS // 2 - 2)
    draws = ([False, *chance.sample(inner, len(inner)), False] for _ in range(_DRAWS))
    return min(draws, key=_sidelobes)


def _sidelobes(beats: Sequence[bool]) -> int:
    signs = [1 if busy else -1 for busy in beats]
    shifts = range(1, len(signs))
    return sum(sum(a * b for a, b in zip(signs, signs[k:], strict=False)) ** 4 for k in shifts)


def play(beat_s: float | None = None) -> dict[str, Any]:
    """Load every CPU that this process may use in a pattern, and give its times in Unix seconds.

    The node is left idle from `start_s` to the first of `edges_s`, is busy until the second, and
    so on, and is idle again from the last edge to `end_s`.
    """
    beat_s = _chosen_beat() if beat_s is None else beat_s
    marks, due = [time.time()], time.monotonic()
    for busy, beats in itertools.groupby(pattern(random.Random())):
        due += beat_s * len(list(beats))
        if busy:
            _burn_until(due)
        else:
            time.sleep(max(0.0, due - time.monotonic()))
        marks.append(time.time())
    return {"start_s": marks[0], "edges_s": marks[1:-1], "end_s": marks[-1], "beat_s": beat_s}


def _chosen_beat() -> float:
    if not (text := os.environ.get(BEAT_VARIABLE)):
        return BEAT_S
    try:
        beat_s = units.parse(text, "s")
    except InputError as error:
        raise InputError(f"{BEAT_VARIABLE}: {error}") from None
    if not 0 < beat_s <= 3600:
        raise InputError(f"{BEAT_VARIABLE} is {text!r}. Give a time above zero and up to 1 h.")
    return beat_s


def _burn_until(due: float) -> None:
    block, stopped = bytes(1 << 20), threading.Event()

    def burn() -> None:
        while time.monotonic() < due and not stopped.is_set():
            hashlib.sha512(block)  # releases the interpreter's lock, so threads fill the cores

    threads = [threading.Thread(target=burn, daemon=True) for _ in os.sched_getaffinity(0)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        stopped.set()
