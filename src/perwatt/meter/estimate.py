"""The energy of processors that have no sensor, from CPU time and the host's description."""

from collections.abc import Sequence

from perwatt.machine.cpu import host_cpu
from perwatt.machine.typical import typical_power
from perwatt.meter.span import Snapshot, Span, steps
from perwatt.reading import Part, Trace

_SHORTEST_STEP_S = 0.045  # the kernel counts the node's CPU time in ticks of 10 ms


class HostModel:
    def __init__(self) -> None:
        self.cpu = host_cpu()
        self.power = typical_power(self.cpu)

    def part(self, span: Span, points: Sequence[Snapshot], missing: Sequence[int], of: int) -> Part:
        """The estimate for the `missing` sockets among `of`, each with its share of the computer.

        The power curve is not straight, so it is applied step by step where there are `points`.
        """
        fraction = len(missing) / of
        pieces = steps(points, _SHORTEST_STEP_S) or [(span.time_s, span)]
        # CPU time of the job that the node's coarse ticks missed is spread evenly.
        unticked = (span.busy_cpu_s - span.node_cpu_s) / span.time_s
        loads = [
            (step.node_cpu_s / step.time_s + unticked) / self.cpu.threads for _, step in pieces
        ]
        watts = [self.power.at(load) for load in loads]
        weights = [fraction * step.time_s for _, step in pieces]
        energy_j = sum(w.mid_w * weight for w, weight in zip(watts, weights, strict=True))
        whole = len(missing) == of
        return Part(
            "cpu" if whole else "cpu-" + "+".join(map(str, missing)),
            "estimated",
            energy_j,
            low_j=sum(w.low_w * weight for w, weight in zip(watts, weights, strict=True)),
            high_j=sum(w.high_w * weight for w, weight in zip(watts, weights, strict=True)),
            job_energy_j=energy_j * span.job_share,
            source="model",
            covers=self.power.covers if whole else f"{len(missing)}/{of} of {self.power.covers}",
            details={
                "basis": self.power.basis,
                "utilisation": min(span.busy_cpu_s / span.time_s / self.cpu.threads, 1.0),
            },
            trace=Trace(tuple(end for end, _ in pieces), tuple(fraction * w.mid_w for w in watts)),
        )
