"""Runs side by side, where that means something."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perwatt.errors import InputError
from perwatt.store.record import Run


@dataclass(frozen=True)
class Contrast:
    """A run against the baseline."""

    run: Run
    energy_ratio: float | None
    time_ratio: float | None
    distinct: bool  # whether the two energy intervals lie apart

    def to_json(self) -> dict[str, Any]:
        return self.run.to_json() | {k: v for k, v in vars(self).items() if k != "run"}


@dataclass(frozen=True)
class Comparison:
    contrasts: tuple[Contrast, ...]  # the first is the baseline against itself
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_id": self.contrasts[0].run.id,
            "runs": [contrast.to_json() for contrast in self.contrasts],
            "warnings": list(self.warnings),
        }


def compare(runs: Sequence[Run]) -> Comparison:
    """Each run against the first. Refuses readings that do not cover the same things."""
    base = runs[0]
    for run in runs[1:]:
        if run.reading.covered != base.reading.covered:
            raise InputError(
                f"Runs {base.id} and {run.id} cover different parts ({_covered(base)} against "
                f"{_covered(run)}), so their energies cannot be compared. "
                "Repeat one of them with the other's sensors and visible GPUs."
            )
        if run.reading.complete != base.reading.complete:
            partial = base if run.reading.complete else run
            raise InputError(
                f"Runs {base.id} and {run.id} cannot be compared, because {partial.id} is "
                f"incomplete. 'perwatt runs show {partial.id}' says what it misses."
            )
    doubts = {
        "The readings are incomplete, and may miss different amounts.": not base.reading.complete,
        "Some of the energy is estimated, not measured.": any(
            run.reading.origin != "measured" for run in runs
        ),
        "The runs are from different hosts.": len({run.host for run in runs}) > 1,
        "A command failed, so it may not have done all its work.": any(r.exit_status for r in runs),
    }
    return Comparison(
        tuple(_contrast(run, base) for run in runs),
        tuple(text for text, applies in doubts.items() if applies),
    )


def _contrast(run: Run, base: Run) -> Contrast:
    a, b = run.reading, base.reading
    return Contrast(
        run,
        energy_ratio=a.energy_j / b.energy_j if b.energy_j else None,
        time_ratio=a.time_s / b.time_s if b.time_s else None,
        distinct=a.low_j > b.high_j or a.high_j < b.low_j,
    )


def _covered(run: Run) -> str:
    return " + ".join(sorted(run.reading.covered))
