"""A run's reading as plain lines. It loads no table library, so that `perwatt run` starts fast."""

from collections.abc import Sequence

from perwatt.meter.repeats import Repeats, Spread
from perwatt.reading import Part, Reading
from perwatt.units import show

_LABEL = 13


def harmless(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def origin(reading: Reading) -> str:
    """The words that go with every figure of energy."""
    words = "mixed, part estimated" if reading.origin == "mixed" else reading.origin
    return words if reading.complete else f"{words}, incomplete"


def summary(repeats: Repeats) -> str:
    """What `perwatt run` prints."""
    run = repeats.summary
    reading, count = run.reading, len(repeats.counted)
    scope = origin(reading) + (f"; mean of {count} runs" if count > 1 else "")
    rows = [("Energy", f"{_energy(reading)}  ({scope})")]
    rows += [(f"  {part.name}", _part(part)) for part in reading.parts]
    rows.append(("Time", f"{show(reading.time_s, 's')} at {show(reading.mean_power_w, 'W')}"))
    if repeats.energy and repeats.time:
        rows += [("Spread", _spread(repeats.energy, "J")), ("", _spread(repeats.time, "s"))]
    if reading.job_energy_j is not None:
        rows.append(("Job's share", f"{show(reading.job_energy_j, 'J')}  (estimated)"))
    if reading.not_covered:
        rows.append(("Not covered", ", ".join(missing.name for missing in reading.not_covered)))
    if run.exit_status:
        signalled = f" (signal {run.details['signal']})" if "signal" in run.details else ""
        rows.append(("Exit status", f"{run.exit_status}{signalled}"))
    if ids := [str(run.id) for run in repeats.runs if run.id is not None]:
        rows.append(("Stored as", f"run {ids[0]}" if len(ids) == 1 else f"runs {', '.join(ids)}"))
    return "\n".join([*labelled(rows), *notes(reading)])


def labelled(rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max(_LABEL, *(len(label) + 2 for label, _ in rows))
    return [harmless(label.ljust(width) + text) for label, text in rows]


def notes(reading: Reading) -> list[str]:
    """The warnings, and then how to measure more."""
    return [*map(harmless, [*(f"Warning: {text}" for text in reading.warnings), *reading.remedies])]


def _energy(value: Reading | Part) -> str:
    """With ± where the interval is narrow enough to be nearly even."""
    if value.uncertainty_j < 0.25 * value.energy_j:
        return f"{show(value.energy_j, 'J')} ± {show(value.uncertainty_j, 'J', 2)}"
    low, high = show(value.low_j, "J", 2), show(value.high_j, "J", 2)
    return f"{show(value.energy_j, 'J')}, between {low} and {high}"


def _part(part: Part) -> str:
    return f"{show(part.energy_j, 'J'):9} {part.origin:9}  {part.covers}"


def _spread(spread: Spread, unit: str) -> str:
    return (
        f"standard deviation {show(spread.stdev, unit, 2)}, "
        f"range {show(spread.least, unit)} to {show(spread.most, unit)}"
    )
