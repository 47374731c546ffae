"""The CPU time that the node and this process have used."""

import os
import resource
import time

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


def cpu_seconds() -> tuple[float, float, float]:
    """Busy seconds of the whole node, of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return _node_seconds(), time.process_time(), children.ru_utime + children.ru_stime


def _node_seconds() -> float:
    """Without /proc this stays at 0, and the job's own CPU time stands for the node's."""
    try:
        descriptor = os.open("/proc/stat", os.O_RDONLY)
    except OSError:
        return 0.0
    try:
        _, user, nice, system, _, _, irq, softirq, _ = os.read(descriptor, 256).split(None, 8)
    finally:
        os.close(descriptor)
    return (int(user) + int(nice) + int(system) + int(irq) + int(softirq)) * _TICK_S
