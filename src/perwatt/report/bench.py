"""`perwatt bench` as rows of text, for the terminal and for the page."""

from rich.table import Table

from perwatt.report.reading import notes, origin
from perwatt.report.terminal import table
from perwatt.studies.bench import Bench, Result
from perwatt.units import show

HEADERS = ("Workload", "Check", "Time", "Energy", "Interval", "Origin", "Gflop/s", "Gflop/s/W")
NUMBERS = ("Time", "Energy", "Interval", "Gflop/s", "Gflop/s/W")


def giga(value: float | None) -> str:
    return "unknown" if value is None else f"{float(f'{value / 1e9:.3g}'):g}"


def bench_row(result: Result) -> list[str]:
    reading, facts = result.reading, result.facts()
    if reading is None:
        return [result.workload, "FAILED", *[""] * (len(HEADERS) - 2)]
    low, high = (f"{float(f'{end:.2g}'):g}" for end in (reading.low_j, reading.high_j))
    return [
        *(result.workload, "passed", show(reading.time_s, "s"), show(reading.energy_j, "J")),
        *(f"{low}–{high} J", origin(reading)),
        *(giga(facts["flops_per_s"]), giga(facts["flops_per_joule"])),
    ]


def bench_table(bench: Bench) -> Table:
    made = table(*HEADERS, right=NUMBERS)
    made.collapse_padding = True
    for result in bench.results:
        made.add_row(*bench_row(result))
    return made


def bench_notes(bench: Bench) -> list[str]:
    """Failures, and then what the energy covers and how to measure more, each said once."""
    lines = [
        f"{result.workload} gave a wrong answer: checking {check.what}, "
        f"the error is {check.error:.2g}, and {check.tolerance:.2g} is allowed."
        for result in bench.results
        for check in result.checks
        if not check.passed
    ]
    for span in (result.span for result in bench.results if result.span):
        lines += [f"Covered, {part.origin}: {part.covers}." for part in span.parts]
        if span.not_covered:
            lines.append(f"Not covered: {', '.join(each.name for each in span.not_covered)}.")
        lines += notes(span)
    return list(dict.fromkeys(lines))
