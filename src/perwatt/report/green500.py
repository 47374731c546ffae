"""A rated HPL run, for a terminal."""

from perwatt.meter.green500.rating import Rating
from perwatt.report.trace import Listing, dates, log_facts, print_report
from perwatt.units import show


def facts(rating: Rating) -> list[tuple[str, str]]:
    core, level = rating.core, rating.highest_possible_level
    interval = f"{show(core.low_w, 'W', 4)} to {show(core.high_w, 'W', 4)}"
    span = " to ".join(dates(rating.log, [core.start_s, core.end_s]))
    rows = [
        ("Efficiency", _efficiency(rating.flops_per_joule)),
        ("Rmax", show(rating.rmax_flops_per_s, "flop/s", 6)),
        ("Core power", f"{core.power_w:,.3f} W  ({interval}; meters: {len(core.shares)})"),
        ("Core phase", f"{span}  ({core.time_s:.0f} s)"),
    ]
    others = ("Job power", rating.job), ("Idle power", rating.idle)
    rows += [(label, f"{phase.power_w:,.3f} W") for label, phase in others if phase]
    best = f"level {level} at best, if the rules that cannot be judged hold"
    rows.append(("Quality", best if level else "no level: each has a rule that fails"))
    if ranking := rating.ranking:
        rows.append(("Rank", f"{ranking.rank}, against {ranking.rated} listed systems with power"))
        for label, entry in ("  behind", ranking.above), ("  ahead of", ranking.below):
            if entry:
                rows.append((label, f"{entry.name}, {_efficiency(entry.flops_per_joule)}"))
    return rows + log_facts(rating.log)


def listings(rating: Rating) -> list[Listing]:
    return [
        Listing(
            f"Level {each.level}: {each.verdict}",
            (f"Level {each.level} requires", "Verdict", "Found"),
            [(rule.requires, rule.verdict, rule.found) for rule in each.rules],
        )
        for each in rating.levels
    ]


def print_rating(rating: Rating, *, tables: bool) -> None:
    print_report(
        facts(rating) if tables else [], listings(rating) if tables else [], rating.warnings
    )


def _efficiency(flops_per_joule: float) -> str:
    return f"{flops_per_joule / 1e9:.3f} Gflop/s per W"
