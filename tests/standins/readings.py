"""Readings made by hand."""

from perwatt.reading import Part, Reading, Trace


def part(name="package-0", energy_j=100.0, origin="measured", **more):
    trace = Trace((1.0, 2.0), (energy_j / 2, None))
    more = {"job_energy_j": energy_j / 2, "trace": trace} | more
    return Part(name, origin, energy_j, 0.9 * energy_j, 1.2 * energy_j, **more)


def reading(*parts, time_s=2.0, **more):
    return Reading(time_s, parts or (part(),), started_at=1_700_000_000.0, **more)
