"""A stand-in for ROCm's `amdsmi`, with the names and shapes of release 7.0.2."""

import time

RESOLUTION_UJ = 15.3
devices = []
clock = time.monotonic


class AmdSmiLibraryException(Exception):
    pass


def amdsmi_init():
    pass


def amdsmi_get_processor_handles():
    return list(devices)


def amdsmi_get_energy_count(device):
    if device["counter_w"] is None:
        raise AmdSmiLibraryException("AMDSMI_STATUS_NOT_SUPPORTED")
    joules = device["start_j"] + device["counter_w"] * clock()
    return {
        device["counter_key"]: round(joules * 1e6 / RESOLUTION_UJ),
        "counter_resolution": RESOLUTION_UJ,
        "timestamp": round(clock() * 1e9),
    }


def amdsmi_get_power_info(device):
    return {
        "current_socket_power": device["instant_w"],
        "average_socket_power": device["average_w"],
    }


def amdsmi_get_power_cap_info(device):
    return {"power_cap": 560_000_000}


def amdsmi_get_gpu_asic_info(device):
    return {"market_name": device["model"], "device_id": device["chip"]}


def amdsmi_get_gpu_device_bdf(device):
    return device["address"]


def amdsmi_get_gpu_device_uuid(device):
    return f"{device['serial']:08x}-0000-1000-8000-000000000000"


def amdsmi_get_gpu_enumeration_info(device):
    return {"hip_id": device["hip_id"], "hip_uuid": f"GPU-{device['serial']:016x}"}
