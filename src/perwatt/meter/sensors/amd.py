"""AMD GPUs, through the `amdsmi` package that comes with ROCm."""

import contextlib
import importlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from perwatt.meter.sensors import files, pci
from perwatt.meter.sensors.protocol import Reach, Sample, Spec, Status, Survey, Unused
from perwatt.runtime.places import sysfs

_MICRO = 1e-6
_UPDATE_S = 0.1  # assumed, as are the next two: AMD states none
_AVERAGE_S = 1.0
_GAIN = 0.07
_CEILING_W = 3000.0
_INSTANT, _AVERAGE = "current_socket_power", "average_socket_power"
_UNSET = 0xFFFF  # and up: what older bindings give in place of "N/A"
_TWO_DIES = ("MI250", "0x7408", "0x740c")  # by name, or by PCI device where the name is unknown
_WITH_CPU = ("MI300A", "0x74a0")

_INSTALL = (
    "To measure AMD GPUs, install the 'amdsmi' package of your ROCm release "
    "('pip install /opt/rocm/share/amd_smi') and join the groups 'render' and 'video'."
)


class _Library:
    """Which queries fail depends on the card, the driver and the release."""

    def __init__(self, amdsmi: Any) -> None:
        self._amdsmi = amdsmi

    def ask(self, query: str, handle: Any) -> Any:
        try:
            return getattr(self._amdsmi, f"amdsmi_get_{query}")(handle)
        except Exception:
            return {}

    def joules(self, handle: Any) -> float | None:
        count = self.ask("energy_count", handle)
        steps = count.get("energy_accumulator", count.get("power"))  # "power" before ROCm 6.2.1
        size_uj = count.get("counter_resolution")
        known = isinstance(steps, int) and isinstance(size_uj, int | float)
        return (steps * size_uj * _MICRO or None) if known else None

    def watts(self, handle: Any, field: str) -> float | None:
        value = self.ask("power_info", handle).get(field)
        return float(value) if isinstance(value, int | float) and 0 < value < _UNSET else None


class _Device(NamedTuple):
    """What HIP calls a GPU: a card, one of its two dies, or a partition."""

    number: int  # as amd-smi shows it
    handle: Any
    address: str
    uuid: str  # as ROCR_VISIBLE_DEVICES takes it
    model: str
    chip: str
    rank: int  # in ROCm's order
    field: str | None  # the power field that works

    def is_a(self, kinds: Sequence[str]) -> bool:
        return any(kind in f"{self.model} {self.chip}" for kind in kinds)


class Amd:
    def __init__(self, spec: Spec, library: _Library, device: _Device) -> None:
        self.spec, self._library, self._device = spec, library, device

    def read(self) -> Sample:
        handle, field = self._device.handle, self._device.field
        watts = self._library.watts(handle, field) if field else None
        return Sample(self._library.joules(handle), watts)


def find(environ: Mapping[str, str], stem: str = "gpu") -> Survey:
    """The cards that a HIP program with this environment can use, each once."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints when its library is missing
            amdsmi = importlib.import_module("amdsmi")
        amdsmi.amdsmi_init()
        handles = amdsmi.amdsmi_get_processor_handles()
    except Exception as error:
        reason = f"AMD SMI did not start: {error}"
        return Survey(
            unused=[
                Unused(f"gpu at {address}", "gpu", "amdsmi", "unreadable", reason, _INSTALL)
                for address in pci.bound_to("amdgpu")
                if not _integrated(address)
            ]
        )
    library = _Library(amdsmi)
    devices = [_device(library, number, handle) for number, handle in enumerate(handles)]
    visible = _visible(devices, environ)
    found = Survey()
    for card in _cards(devices):
        found += _probe(library, f"{stem}-{card[0].number}", card, visible)
    return found


def _device(library: _Library, number: int, handle: Any) -> _Device:
    asic = library.ask("gpu_asic_info", handle)
    listing = library.ask("gpu_enumeration_info", handle)
    ranks = (listing.get("hip_id"), library.ask("gpu_kfd_info", handle).get("node_id"), number)
    chip = asic.get("device_id", "")
    return _Device(
        number,
        handle,
        address=library.ask("gpu_device_bdf", handle) or f"#{number:04}.0",
        uuid=listing.get("hip_uuid", ""),
        model=str(asic.get("market_name", "AMD GPU")),
        chip=hex(chip) if isinstance(chip, int) else chip,
        rank=next(rank for rank in ranks if isinstance(rank, int)),
        field=next((field for field in (_INSTANT, _AVERAGE) if library.watts(handle, field)), None),
    )


def _visible(devices: Sequence[_Device], environ: Mapping[str, str]) -> set[int]:
    """HIP's list numbers the devices that ROCr's list left. A bad entry ends a list."""
    left = sorted(devices, key=lambda device: device.rank)
    for_hip = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    for listed in (environ.get("ROCR_VISIBLE_DEVICES"), for_hip):
        if listed is None:
            continue
        named = {str(place): device for place, device in enumerate(left)}
        named |= {device.uuid.lower(): device for device in left if device.uuid}
        left = []
        for entry in dict.fromkeys(entry.strip().lower() for entry in listed.split(",")):
            if entry not in named:
                break
            left.append(named[entry])
    return {device.number for device in left}


def _cards(devices: Sequence[_Device]) -> list[list[_Device]]:
    """Partitions share a PCI slot. An MI250's second die reads 0 W, and its first both dies."""
    cards: list[list[_Device]] = []
    for device in sorted(devices, key=lambda device: device.address):
        last = cards[-1] if cards else []
        partition = last and last[0].address[:-1] == device.address[:-1]
        first_die = len(last) == 1 and last[0].is_a(_TWO_DIES) and last[0].field
        if partition or (first_die and device.is_a(_TWO_DIES) and not device.field):
            last.append(device)
        else:
            cards.append([device])
    return cards


def _probe(library: _Library, name: str, card: Sequence[_Device], visible: set[int]) -> Survey:
    first = card[0]
    with_cpu, two_dies = first.is_a(_WITH_CPU), first.is_a(_TWO_DIES)
    share = sum(device.number in visible for device in card) / max(len(card), 1 + two_dies)

    def unused(status: Status, reason: str) -> Survey:
        team = "APUs" if with_cpu else None
        return Survey(unused=[Unused(name, "gpu", "amdsmi", status, reason, team=team)])

    if _integrated(first.address):
        return unused("inside", "integrated graphics, inside the processor")
    if not (share or with_cpu):
        return unused("hidden", "not among the job's visible devices")
    if not first.field and (two_dies or library.joules(first.handle) is None):
        return unused("unreadable", f"{first.model} reports neither energy nor power")
    cap_uw = library.ask("power_cap_info", first.handle).get("power_cap")
    whole = "processor, GPU and memory" if with_cpu else "both dies" if two_dies else "the card"
    spec = Spec(
        name,
        "gpu",
        "amdsmi",
        covers=f"{first.model}: {whole}",
        update_s=_UPDATE_S,
        window_s=_AVERAGE_S if first.field == _AVERAGE else _UPDATE_S,
        gain=_GAIN,
        ceiling_w=_CEILING_W,
        rated_w=(cap_uw * _MICRO or None) if isinstance(cap_uw, int) else None,
        shared=share < 1,
        job_share=share,
        details={"uuid": library.ask("gpu_device_uuid", first.handle) or first.address}
        | {"model": first.model},
        reach=Reach.MODULE if with_cpu else Reach.PART,
        team="APUs" if with_cpu else None,
        doubtful_counter=True,
    )
    return Survey([Amd(spec, library, first)])


def _integrated(address: str) -> bool:
    """amdgpu shows a northbridge voltage only for graphics that are part of a Ryzen."""
    labels = (sysfs() / "bus/pci/drivers/amdgpu" / address).glob("hwmon/*/in1_label")
    return any(files.text(label) == "vddnb" for label in labels)
