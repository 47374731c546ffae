"""A stand-in for the NVML binding. STANDIN_GPUS holds the boards as JSON; see `Node.gpus`."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, DRIVER_NOT_LOADED, GPU_IS_LOST = 3, 4, 6, 9, 15

clock = time.monotonic
boards = json.loads(os.environ["STANDIN_GPUS"])


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__(f"NVML error {value}")
        self.value = value


def _get(handle, key):
    if handle.get("lost"):
        raise NVMLError(GPU_IS_LOST)
    if handle.get(key) is None:
        raise NVMLError(NOT_SUPPORTED)
    return handle[key]


def nvmlInit():
    if boards is None:
        raise NVMLError(DRIVER_NOT_LOADED)


def nvmlDeviceGetCount():
    return len(boards)


def nvmlDeviceGetHandleByIndex(index):
    if "refuses" in boards[index]:
        raise NVMLError(boards[index]["refuses"])
    return boards[index]


def nvmlDeviceGetUUID(handle):
    return _get(handle, "uuid")


def nvmlDeviceGetName(handle):
    return _get(handle, "model")


def nvmlDeviceGetPciInfo(handle):
    return SimpleNamespace(busId=f"00000000:{_get(handle, 'bus'):02X}:00.0".encode())


def nvmlDeviceGetNumGpuCores(handle):
    return _get(handle, "cores")


def nvmlDeviceGetEnforcedPowerLimit(handle):
    return 700_000


def nvmlDeviceGetTotalEnergyConsumption(handle):
    """Millijoules, which move ten times a second. A read takes `counter_cpu_s` of CPU time."""
    handle["counter_reads"] = handle.get("counter_reads", 0) + 1
    until = time.thread_time() + handle.get("counter_cpu_s", 0)
    while time.thread_time() < until:
        pass
    ticks = int(clock() * 10 + 1e-6) - handle.get("reset_at", 0) * 10
    return int(_get(handle, "counter_w") * ticks * 100)


def nvmlDeviceGetPowerUsage(handle):
    return int(_get(handle, "average_w") * 1000)


def nvmlDeviceGetFieldValues(handle, ids):
    """A field that is not supported fails by its own code, not the call's."""
    assert ids == [186]
    watts = None if handle.get("lost") else handle["instant_w"]
    value = SimpleNamespace(uiVal=123_456 if watts is None else int(watts * 1000))
    return [SimpleNamespace(nvmlReturn=NOT_SUPPORTED if watts is None else 0, value=value)]


def nvmlDeviceGetMigMode(handle):
    _get(handle, "slices")
    return [1, 1]


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
    if index >= len(handle["slices"]):
        raise NVMLError(NOT_FOUND)
    return handle["slices"][index]


def nvmlDeviceGetAttributes(handle):
    return SimpleNamespace(gpuInstanceSliceCount=_get(handle, "size"))


def nvmlDeviceGetHandleByUUID(uuid):
    for board in boards:
        if uuid in board.get("unlisted_slices", ()):
            return {"uuid": uuid, "parent": board}
    raise NVMLError(NOT_FOUND)


def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle):
    return handle["parent"]


# Limits outlive a process, so a board keeps them in the file that its key "settings" names.


def _settings(handle):
    return json.loads(Path(_get(handle, "settings")).read_text())


def _set(handle, key, value):
    if key in handle.get("denies", ()):
        raise NVMLError(NO_PERMISSION)
    if key not in handle.get("ignores", ()):
        settings, draft = _settings(handle) | {key: value}, Path(f"{handle['settings']}.draft")
        draft.write_text(json.dumps(settings))
        draft.replace(handle["settings"])


def nvmlDeviceGetPowerManagementLimit(handle):
    return _settings(handle)["limit_mw"]


def nvmlDeviceGetPowerManagementLimitConstraints(handle):
    _get(handle, "settings")
    return [100_000, 700_000]


def nvmlDeviceSetPowerManagementLimit(handle, limit):
    assert isinstance(limit, int)
    _set(handle, "limit_mw", limit)


def nvmlDeviceGetSupportedMemoryClocks(handle):
    _get(handle, "settings")
    return [2619, 1593]


def nvmlDeviceGetSupportedGraphicsClocks(handle, memory_mhz):
    return list(range(1980, 344, -15))


def nvmlDeviceSetGpuLockedClocks(handle, least_mhz, most_mhz):
    _set(handle, "locked_mhz", [least_mhz, most_mhz])


def nvmlDeviceResetGpuLockedClocks(handle):
    _set(handle, "locked_mhz", None)
