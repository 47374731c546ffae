"""Tasks that can run on a CPU core or on a GPU, and how those on one node slow each other.

As in the TSUBAME talk, a process is using the memory bus, using PCIe, or neither, and its slowdown
is the mean of a conflict coefficient over every combination of the node's processes' states. The
coefficient is taken to add up over neighbours, so the mean needs only the sums of their shares.
"""

from math import inf

from perwatt.facility.engine import heap
from perwatt.facility.engine.state import (
    EARLIEST_END,
    FIRST_FREE,
    NONE,
    ON_CPU,
    ON_GPU,
    Host,
    State,
    Ticket,
)
from perwatt.runtime.native import helper


@helper
def _delay(s: State, memory: float, pcie: float, their_memory: float, their_pcie: float) -> float:
    on_bus = s.memory_by_memory * their_memory + s.memory_by_pcie * their_pcie
    return memory * on_bus + pcie * (s.pcie_by_memory * their_memory + s.pcie_by_pcie * their_pcie)


@helper
def _shares(s: State, j: int, device: int) -> tuple[float, float]:
    task = s.tasks[j]
    return task.memory_share * 1.0, task.pcie_share * (1.0 if device == ON_GPU else 0.0)


@helper
def _best_host(s: State, j: int, device: int) -> int:
    """The host with a free slot where the task adds least delay, else has fewest neighbours."""
    memory, pcie = _shares(s, j, device)
    best, least = 0, (inf, 0)
    for h in range(s.host_count):
        host = s.hosts[h]
        if (host.on_gpu if device == ON_GPU else host.on_cpu) < s.devices[device].per_host:
            both = _delay(s, memory, pcie, host.memory, host.pcie)
            both += _delay(s, host.memory, host.pcie, memory, pcie)
            cost = both * s.avoids_contention, host.on_cpu + host.on_gpu
            if cost < least:
                best, least = h, cost
    return best


@helper
def _outlook(s: State, j: int, which: int) -> tuple[float, float]:
    """How long the task would wait for a device and then run on it, going by requested times."""
    device, length = s.devices[which], s.jobs[j].limit
    slots = device.per_host * s.host_count
    if not slots:
        return inf, inf
    wait = (device.backlog - device.running * s.now) / slots if device.tasks >= slots else 0.0
    if which == ON_GPU:
        length /= s.tasks[j].gpu_speedup
    if s.avoids_contention:
        memory, pcie = _shares(s, j, which)
        host = s.hosts[_best_host(s, j, which)]
        length *= 1 + _delay(s, memory, pcie, host.memory, host.pcie)
    return wait, length


@helper
def prefers_gpu(s: State, j: int) -> bool:
    """Asked once, as a task is submitted."""
    job, gpu_w = s.jobs[j], s.devices[ON_GPU].watts
    cpu_wait, cpu_time = _outlook(s, j, ON_CPU)
    gpu_wait, gpu_time = _outlook(s, j, ON_GPU)
    if s.placement < FIRST_FREE:
        on_gpu = s.placement == ON_GPU
    elif s.placement == FIRST_FREE:
        on_gpu = gpu_wait <= cpu_wait
    elif s.placement == EARLIEST_END:
        on_gpu = gpu_wait + gpu_time < cpu_wait + cpu_time
    else:
        on_cpu = job.guess * cpu_time * (cpu_wait + cpu_time)
        on_gpu = (job.guess + gpu_w) * gpu_time * (gpu_wait + gpu_time) < on_cpu
    return on_gpu or cpu_wait == inf


@helper
def send_to_gpu(s: State, j: int) -> None:
    job = s.jobs[j]
    job.group = s.groups[job.group].on_gpu
    job.run /= s.tasks[j].gpu_speedup
    job.limit /= s.tasks[j].gpu_speedup
    job.watts += s.devices[ON_GPU].watts
    job.teaches = False


@helper
def progress(s: State, ticket: Ticket) -> float:
    return ticket.done + (s.work - ticket.done_at) / ticket.slowdown


@helper
def _retime(s: State, host: Host) -> None:
    """Count a host's tasks afresh, and move their ends."""
    host.memory = host.pcie = 0.0
    host.on_cpu = host.on_gpu = 0
    for counted in range(2):
        t = host.first
        while t:
            ticket = s.tickets[t]
            device = s.routes[ticket.route].device
            memory, pcie = _shares(s, ticket.job, device)
            if counted:
                ticket.done, ticket.done_at = progress(s, ticket), s.work
                ticket.slowdown = 1 + _delay(
                    s, memory, pcie, host.memory - memory, host.pcie - pcie
                )
                left = max(s.jobs[ticket.job].run - ticket.done, 0.0)
                heap.put(s, heap.ENDS, t, s.work + left * ticket.slowdown)
            else:
                host.memory += memory
                host.pcie += pcie
                host.on_gpu += device == ON_GPU
                host.on_cpu += device == ON_CPU
            t = ticket.neighbour


@helper
def move_in(s: State, t: int) -> None:
    ticket = s.tickets[t]
    ticket.host = _best_host(s, ticket.job, s.routes[ticket.route].device)
    host = s.hosts[ticket.host]
    ticket.neighbour, host.first = host.first, t
    _retime(s, host)


@helper
def move_out(s: State, t: int) -> None:
    ticket = s.tickets[t]
    host = s.hosts[ticket.host]
    if host.first == t:
        host.first = ticket.neighbour
    else:
        before = s.tickets[host.first]
        while before.neighbour != t:
            before = s.tickets[before.neighbour]
        before.neighbour = ticket.neighbour
    _retime(s, host)


@helper
def count(s: State, ticket: Ticket, tasks: int, running: int, seconds: float) -> None:
    """Keep the backlog of a task's device. Other jobs have none."""
    which = s.routes[ticket.route].device
    if which != NONE:
        device = s.devices[which]
        device.tasks += tasks
        device.running += running
        device.backlog += seconds
