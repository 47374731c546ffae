"""Limits on the job's own NVIDIA boards."""

from collections.abc import Iterator
from contextlib import suppress

from perwatt.meter.limits.knobs import Board, Change, GpuClock, GpuPower
from perwatt.meter.limits.request import Request
from perwatt.meter.sensors.protocol import Survey

_MILLI, _MEGA = 1e-3, 1e6
_CLOCK_GRAPHICS = 0  # NVML_CLOCK_GRAPHICS


def changes(request: Request, gpus: Survey) -> Iterator[Change]:
    if gpus.warnings:
        raise request.refusal(f"it is not certain which GPUs are this job's. {gpus.warnings[0]}")
    for unused in gpus.unused:
        if unused.status == "unreadable" and request.device in ("gpu", unused.name):
            raise request.refusal(f"{unused.name} cannot be reached: {unused.reason}.")
    for spec in (sensor.spec for sensor in gpus.sensors):
        if request.device not in ("gpu", spec.name):
            continue
        if spec.shared:
            raise request.refusal(
                f"{spec.name} is split into MIG slices, and a limit would act on other jobs too. "
                "Use a whole GPU."
            )
        plan = _power if request.unit == "W" else _clock
        yield plan(request, spec.name, Board(spec.details["uuid"]))


def _power(request: Request, part: str, board: Board) -> Change:
    least, most = board.call("GetPowerManagementLimitConstraints")
    request.require(part, least * _MILLI, most * _MILLI)
    return Change(part, GpuPower(board), round(request.value / _MILLI), "W", request.value, _MILLI)


def _clock(request: Request, part: str, board: Board) -> Change:
    """The board's highest step that is not above the request."""
    steps: list[int] = []
    with suppress(OSError):
        for memory_mhz in board.call("GetSupportedMemoryClocks"):
            steps += board.call("GetSupportedGraphicsClocks", memory_mhz)
    most = max(steps) if steps else board.call("GetMaxClockInfo", _CLOCK_GRAPHICS)
    request.require(part, min(steps, default=1) * _MEGA, most * _MEGA)
    wanted = round(request.value / _MEGA)
    wanted = max((step for step in steps if step <= wanted), default=wanted)
    return Change(part, GpuClock(board), wanted, "Hz", request.value, _MEGA)
