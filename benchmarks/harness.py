"""Run perwatt and its peers in turn, check that they agree, and give the ratio of their times."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

_SHORTEST_TIMING_S = 0.05
_LONG_S = 0.5
_NO_CHANCE = 1.25


@dataclass
class Contender:
    """One way to do a case. Only `run` is timed; `reset` restores its input."""

    name: str
    run: Callable[[], Any]
    answer: Callable[[], np.ndarray]
    reset: Callable[[], Any] = lambda: None


@dataclass
class Case:
    name: str
    amount: float  # the work of one run, in `unit`
    unit: str
    tolerance: float  # of the answers' difference, relative to their largest magnitude
    contenders: Callable[[int], Iterable[Contender]]  # for a thread count; perwatt comes first


@dataclass
class Outcome:
    case: Case
    times_s: dict[str, float]

    @property
    def ours_s(self) -> float:
        return next(iter(self.times_s.values()))

    @property
    def fastest_peer(self) -> str:
        return min(list(self.times_s)[1:], key=self.times_s.__getitem__)

    @property
    def ratio(self) -> float:
        return self.times_s[self.fastest_peer] / self.ours_s


def race(case: Case, threads: int, rounds: int) -> Outcome:
    """Each contender's median time over `rounds`, after a first run that compiles and checks."""
    contenders = list(case.contenders(threads))
    contenders[0].run()
    expected, trials = None, []
    for contender in contenders:
        trials.append(_timed(contender, 1))
        answer = contender.answer()
        expected = np.array(answer) if expected is None else expected
        error = np.abs(answer - expected).max() / np.abs(expected).max()
        if not error <= case.tolerance:
            raise SystemExit(f"{case.name}: {contender.name} differs from perwatt by {error:.1e}.")
    best = min(trials[1:])
    if best < _LONG_S:
        trials = [_timed(each, 1) for each in contenders]
    else:  # one long run shows well enough who has no chance
        rivals = zip(contenders[1:], trials[1:], strict=True)
        contenders[1:] = [each for each, seconds in rivals if seconds < _NO_CHANCE * best]
    repeats = [max(1, int(_SHORTEST_TIMING_S / seconds)) for seconds in trials[: len(contenders)]]
    samples = [list(map(_timed, contenders, repeats)) for _ in range(rounds)]
    medians = map(statistics.median, zip(*samples, strict=True))
    return Outcome(case, {each.name: t for each, t in zip(contenders, medians, strict=True)})


def _timed(contender: Contender, repeats: int) -> float:
    contender.reset()
    start = time.perf_counter()
    for _ in range(repeats):
        contender.run()
    return (time.perf_counter() - start) / repeats
