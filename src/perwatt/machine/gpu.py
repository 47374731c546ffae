"""This host's NVIDIA GPUs, as NVML describes them."""

from collections.abc import Callable
from typing import Any

from perwatt.machine.figures import DETECTED, ESTIMATED
from perwatt.machine.parts import Precision, Processor

# How many times slower fp64 is than fp32, by compute capability.
_FP64_SLOWDOWN = {
    **dict.fromkeys([(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)], 2),
    **dict.fromkeys([(5, 0), (5, 2), (6, 1), (7, 5)], 32),
    **dict.fromkeys([(8, 6), (8, 9), (12, 0)], 64),
}


def host_gpus() -> list[Processor]:
    """Every GPU that the driver lets this user see; none without a driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []

    def ask(query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(*arguments)
        except pynvml.NVMLError:
            return None

    try:
        count = ask(pynvml.nvmlDeviceGetCount) or 0
        handles = [ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
        return [_describe(pynvml, ask, handle) for handle in handles if handle is not None]
    finally:
        ask(pynvml.nvmlShutdown)


def _describe(nvml: Any, ask: Callable[..., Any], handle: Any) -> Processor:
    lanes = ask(nvml.nvmlDeviceGetNumGpuCores, handle)
    mhz = ask(nvml.nvmlDeviceGetMaxClockInfo, handle, nvml.NVML_CLOCK_SM)
    memory = ask(nvml.nvmlDeviceGetMemoryInfo, handle)
    memory_mhz = ask(nvml.nvmlDeviceGetMaxClockInfo, handle, nvml.NVML_CLOCK_MEM)
    bus_bits = ask(nvml.nvmlDeviceGetMemoryBusWidth, handle)
    limit_mw = ask(nvml.nvmlDeviceGetPowerManagementLimit, handle)
    capability = ask(nvml.nvmlDeviceGetCudaComputeCapability, handle)

    peak: dict[Precision, float] = {}
    if lanes and mhz:
        peak["fp32"] = 2 * lanes * mhz * 1e6
        if capability in _FP64_SLOWDOWN:
            peak["fp64"] = peak["fp32"] / _FP64_SLOWDOWN[capability]
    # The memory bus carries two transfers in a cycle.
    bandwidth = 2 * memory_mhz * 1e6 * bus_bits / 8 if memory_mhz and bus_bits else None
    return Processor(
        name=ask(nvml.nvmlDeviceGetName, handle),
        kind="gpu",
        clock_hz=mhz * 1e6 if mhz else None,
        stated_peak_flops_per_s=peak,
        memory_bytes=memory.total if memory else None,
        memory_bandwidth_bytes_per_s=bandwidth,
        peak_power_w=limit_mw / 1000 if limit_mw else None,
        note="The peak is at the highest clock, without tensor cores.",
        source={
            DETECTED: ("clock", "memory", "peak_power"),
            ESTIMATED: ("peak", "memory_bandwidth"),
        },
    )
