"""This host as a `Machine`. What cannot be detected is None."""

import platform
import re
from typing import Any

from perwatt.machine.cpu import HostCpu, host_clock_hz, host_cpu
from perwatt.machine.description import Machine
from perwatt.machine.figures import DETECTED, ESTIMATED
from perwatt.machine.gpu import host_gpus
from perwatt.machine.parts import CacheLevel, Partition, Precision, Processor
from perwatt.machine.typical import typical_power

THIS = "this"

# Bits of fused multiply-add that a core completes in a cycle: vector width times units.
_ARM_FMA_BITS = {
    "A64FX": 2 * 512,
    "Neoverse-V": 4 * 128,
    "Apple": 4 * 128,
    "Neoverse-N": 2 * 128,
    "Ampere-1": 2 * 128,
    "Cortex-A76": 2 * 128,
    "Cortex-A72": 128,
    "Cortex-A5": 128,
}
_ONE_AVX512_UNIT = re.compile(r"Core\(TM\)|E-23|(Bronze|Silver) \d[12]|Gold 5[12](?!22)")


def this_host() -> Machine:
    cpu = host_cpu()
    processors, counts = {"cpu": _processor(cpu)}, {"cpu": cpu.sockets}
    gpus = host_gpus()
    for gpu in gpus:
        if gpu not in processors.values():
            key = "gpu" if len(processors) == 1 else f"gpu{len(processors)}"
            processors[key], counts[key] = gpu, gpus.count(gpu)

    power = typical_power(cpu)
    idle, full = power.at(0), power.at(1)
    limits = [gpu.peak_power_w for gpu in gpus if gpu.peak_power_w is not None]
    node = Partition(
        nodes=1,
        processors=counts,
        node_memory_bytes=cpu.memory_bytes,
        node_idle_power_w=None if gpus else round(idle.mid_w, 1),
        node_peak_power_w=round(full.mid_w + sum(limits), 1) if len(limits) == len(gpus) else None,
        note=(
            f"Estimated from {power.basis}: {idle.low_w:.1f} to {idle.high_w:.1f} W idle and "
            f"{full.low_w:.1f} to {full.high_w:.1f} W at full load, for {power.covers}."
            + (" The node's peak adds the GPUs' power limits." if gpus else "")
        ),
        source={
            DETECTED: ("nodes", "processors", "node_memory"),
            ESTIMATED: ("node_idle_power", "node_peak_power"),
        },
    )
    return Machine(
        name=THIS,
        description=platform.node() + (", a virtual machine" if cpu.virtual else ""),
        processors=processors,
        partitions={"compute": node},
    )


def fma_bits(cpu: HostCpu) -> int | None:
    """Bits of multiply-add that one core completes in a cycle, if its design is known."""
    if cpu.arm:
        return next((bits for name, bits in _ARM_FMA_BITS.items() if name in cpu.name), None)
    amd = "sse4a" in cpu.flags
    if "avx512f" in cpu.flags:
        # Zen 4 feeds a 512-bit instruction through 256-bit units; Zen 5 added VP2INTERSECT.
        one = "avx512_vp2intersect" not in cpu.flags if amd else _ONE_AVX512_UNIT.search(cpu.name)
        return 512 if one else 2 * 512
    if "avx2" in cpu.flags:
        return 2 * 128 if amd and "clwb" not in cpu.flags else 2 * 256  # Zen 2 added CLWB
    # Before FMA, an adder beside a multiplier does as much as one unit.
    if "avx" in cpu.flags and not amd:
        return 256
    return 128 if "sse2" in cpu.flags else None


def _processor(cpu: HostCpu) -> Processor:
    threads_per_core = max(1, cpu.threads // cpu.cores)
    cores = max(1, cpu.cores // cpu.sockets)
    clock_hz, bits = host_clock_hz(cpu), fma_bits(cpu)
    caches: dict[Any, CacheLevel] = {
        f"L{cache.level}": CacheLevel(
            size_bytes=cache.size_bytes, shared_by=max(1, cache.shared_by // threads_per_core)
        )
        for cache in cpu.caches
    }
    flops: dict[Precision, float] = {}
    if bits and clock_hz:
        flops = {"fp64": 2 * bits // 64, "fp32": 2 * bits // 32}
    return Processor(
        name=" ".join(cpu.name.split()),
        cores=cores,
        threads_per_core=threads_per_core,
        clock_hz=clock_hz,
        flops_per_cycle=flops,
        caches=caches,
        source={
            DETECTED: ("cores", "threads_per_core", "clock", "caches"),
            ESTIMATED: ("flops_per_cycle",),
        },
    )
