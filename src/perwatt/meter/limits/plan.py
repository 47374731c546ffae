"""From what the user asked for to the settings to change. Nothing is changed here."""

from collections.abc import Mapping, Sequence

from perwatt.meter.limits import boards, processors
from perwatt.meter.limits.knobs import Change, GpuClock
from perwatt.meter.limits.request import Request
from perwatt.meter.sensors import nvml
from perwatt.meter.sensors.protocol import Survey

_LACKING = {"W": "RAPL power limit", "Hz": "cpufreq policy"}
_REMEDY = "Use a physical host, or in a container mount the host's /sys and set PERWATT_SYSFS."


def plan(requests: Sequence[Request], environ: Mapping[str, str]) -> list[Change]:
    on_gpus = any(request.device not in ("cpu", "dram") for request in requests)
    gpus = nvml.find(environ) if on_gpus else Survey()
    changes: dict[str, Change] = {}
    for request in requests:
        try:
            steps = _steps(request._replace(device=request.device or _meant(request, gpus)), gpus)
        except OSError as error:
            raise request.refusal(f"the present limit cannot be read ({error}).") from error
        for step in steps:
            if changes.setdefault(step.knob.address, step).asked != step.asked:
                raise request.refusal(f"{step.part} is given two limits. Keep one.")
    return sorted(changes.values(), key=lambda change: not isinstance(change.knob, GpuClock))


def _meant(request: Request, gpus: Survey) -> str:
    """The only kind of device that a bare value can be for."""
    if not gpus.sensors and all(unused.status != "unreadable" for unused in gpus.unused):
        return "cpu"
    if processors.zones("cpu") if request.unit == "W" else processors.policies():
        raise request.refusal(
            f"it may be for the processors or the GPUs. Write cpu={request.text} "
            f"or gpu={request.text}."
        )
    return "gpu"


def _steps(request: Request, gpus: Survey) -> list[Change]:
    if request.device.startswith("gpu"):
        if steps := list(boards.changes(request, gpus)):
            return steps
        own = ", ".join(sensor.spec.name for sensor in gpus.sensors) or "none"
        raise request.refusal(
            f"no such NVIDIA GPU is this job's (it has {own}). 'perwatt sensors' lists them."
        )
    find = processors.power_changes if request.unit == "W" else processors.clock_changes
    if steps := list(find(request)):
        return steps
    lacking = _LACKING[request.unit]
    raise request.refusal(f"this node has no {lacking} for its {request.device}. {_REMEDY}")
