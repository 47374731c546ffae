"""A machine of which little more is known than its size. Every watt here is assumed."""

from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.figures import ASSUMED
from perwatt.machine.parts import Cooling, CoolingKind, Partition, check_idle

USUAL_COOLING: CoolingKind = "room-air"

# Nodes with more cores are newer and spend less on each: 50 W for one, 230 W for 16, 721 W for 128.
_ONE_CPU_W = 50.0
_GROWTH = 0.55
_USUAL_CPUS = 64
_IDLE_SHARE = 0.3


def usual_peak_w(cpus: int | None) -> float:
    """The peak of a node without GPUs."""
    return float(round(_ONE_CPU_W * (cpus or _USUAL_CPUS) ** _GROWTH))


def idle_and_peak(
    idle_w: float | None, peak_w: float | None, usual_w: float
) -> tuple[float, float]:
    """Both, from whichever are known, for a node of a kind that usually peaks at `usual_w`."""
    if peak_w is None:
        peak_w = max(usual_w, round((idle_w or 0) / _IDLE_SHARE, 1))
    return _IDLE_SHARE * peak_w if idle_w is None else idle_w, peak_w


def generic_machine(
    nodes: int,
    *,
    cpus_per_node: int | None = None,
    idle_w: float | None = None,
    peak_w: float | None = None,
) -> Machine:
    """Identical air-cooled nodes. Where a log counts only processors, each is a node of one CPU."""
    if nodes < 1 or (cpus_per_node is not None and cpus_per_node < 1):
        raise InputError("A machine needs at least one node, of at least one CPU.")
    if not all(watts is None or watts >= 0 for watts in (idle_w, peak_w)):
        raise InputError("A node's idle and peak power must be zero or more.")
    check_idle(idle_w, peak_w, "A node's idle power", "its peak power")
    idle_w, peak_w = idle_and_peak(idle_w, peak_w, usual_peak_w(cpus_per_node))
    keys = ("nodes", "node_idle_power", "node_peak_power")
    partition = Partition(
        nodes=int(nodes),
        node_cpus=int(cpus_per_node) if cpus_per_node else None,
        node_idle_power_w=idle_w,
        node_peak_power_w=peak_w,
        source={ASSUMED: (*keys, "node_cpus") if cpus_per_node else keys},
    )
    return Machine(
        name="generic",
        description="Identical nodes of no particular make",
        partitions={"compute": partition},
        cooling=Cooling(kind=USUAL_COOLING, source={ASSUMED: ("kind",)}),
    )
