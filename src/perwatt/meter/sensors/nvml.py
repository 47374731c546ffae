"""NVIDIA boards, through NVML."""

import re
import time
from collections.abc import Mapping
from typing import Any

from perwatt.meter.sensors import pci, visible
from perwatt.meter.sensors.protocol import Sample, Spec, Status, Survey, Unused

_MILLI = 1e-3
_UPDATE_S = 0.1
_AVERAGE_S = 1.0  # the window of nvmlDeviceGetPowerUsage on most boards since Ampere
# NVIDIA states 5%, for old boards only. In the recordings of Yang et al. (arXiv 2312.02741) an
# external meter read up to 6.3% above the instant field.
GAIN = 0.07
_COSTLY_S = 1e-3  # of CPU time for one read of the counter, which takes 3.5 ms on an H200
_REUSE_S = 0.02  # how long a costly value serves, so that a row of short regions stays quick
_CEILING_W = 3000.0
_POWER_INSTANT = 186  # NVML_FI_DEV_POWER_INSTANT
_CLOCK_SM = 1  # NVML_CLOCK_SM
_NO_PERMISSION = 4  # NVML_ERROR_NO_PERMISSION

_REPAIR = (
    "To measure the GPU, make 'nvidia-smi' work here: load the driver, "
    "and give a container the GPU and the driver's 'utility' capability."
)


def instant_window_s(model: str) -> float:
    """Yang et al. found that an A100 or H100 sees only 25 ms of each update."""
    return 0.025 if re.search(r"\b(A100|A800|G?H[128]00)", model) else _UPDATE_S


class _Library:
    """pynvml's device queries. Which of them fail depends on the board, driver and binding."""

    def __init__(self, pynvml: Any) -> None:
        self._pynvml = pynvml

    def ask(self, query: str, *arguments: Any) -> Any:
        """The answer of `nvmlDeviceGet<query>`, or None if there is none."""
        try:
            return getattr(self._pynvml, f"nvmlDeviceGet{query}")(*arguments)
        except Exception:
            return None

    def text(self, query: str, handle: Any) -> str:
        return _decoded(self.ask(query, handle) or "")

    def joules(self, handle: Any) -> float | None:
        millijoules = self.ask("TotalEnergyConsumption", handle)
        return None if millijoules is None else float(millijoules * _MILLI)

    def instant_watts(self, handle: Any) -> float | None:
        fields = self.ask("FieldValues", handle, [_POWER_INSTANT])
        return _watts(fields[0].value.uiVal) if fields and fields[0].nvmlReturn == 0 else None

    def watts(self, handle: Any) -> float | None:
        return _watts(self.ask("PowerUsage", handle))


class Nvml:
    def __init__(
        self, spec: Spec, library: _Library, handle: Any, *, counter: bool, instant: bool
    ) -> None:
        self.spec = spec
        self._handle = handle
        self._joules = library.joules if counter else None
        self._watts = library.instant_watts if instant else library.watts

    def read(self) -> Sample:
        energy_j = self._joules(self._handle) if self._joules else None
        return Sample(energy_j, self._watts(self._handle))


class CostlyNvml(Nvml):
    _energy_j: float | None = None
    _expires_at = 0.0

    def read(self) -> Sample:
        if time.monotonic() < self._expires_at:
            return self.glance()._replace(energy_j=self._energy_j)
        sample = super().read()
        self._energy_j, self._expires_at = sample.energy_j, time.monotonic() + _REUSE_S
        return sample

    def glance(self) -> Sample:
        return Sample(power_w=self._watts(self._handle))


def find(environ: Mapping[str, str]) -> Survey:
    """The boards that a CUDA program with this environment can use."""
    try:
        import pynvml

        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except Exception as error:
        reason = f"NVML did not start: {error}"
        if pci.bound_to("nvidia"):
            return Survey(unused=[Unused("gpu", "gpu", "nvml", "unreadable", reason, _REPAIR)])
        return Survey(unused=[Unused("gpu", "gpu", "nvml", "absent", reason)])

    library, found, handles = _Library(pynvml), Survey(), {}
    for index in range(count):
        try:
            handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        except Exception as error:
            if getattr(error, "value", None) == _NO_PERMISSION:
                found.unused.append(_unused(index, "hidden", "belongs to another job"))
            else:
                found.unused.append(_unused(index, "unreadable", str(error), _REPAIR))
    boards = [_board(library, index, handle) for index, handle in handles.items()]
    shares, found.warnings = visible.choose(boards, environ, lambda uuid: _parent(library, uuid))
    for board in boards:
        if board.number in shares:
            found += _probe(library, handles[board.number], board, shares[board.number])
        else:
            found.unused.append(_unused(board.number, "hidden", "not in CUDA_VISIBLE_DEVICES"))
    return found


def _board(library: _Library, index: int, handle: Any) -> visible.Board:
    slices = {}
    mig = bool((library.ask("MigMode", handle) or [0])[0])
    most = (library.ask("MaxMigDeviceCount", handle) or 0) if mig else 0
    for place in range(most):
        if (piece := library.ask("MigDeviceHandleByIndex", handle, place)) is not None:
            size = getattr(library.ask("Attributes", piece), "gpuInstanceSliceCount", most)
            slices[library.text("UUID", piece)] = size / most
    cores = library.ask("NumGpuCores", handle) or 0
    clock_mhz = library.ask("MaxClockInfo", handle, _CLOCK_SM) or 1
    return visible.Board(
        index,
        uuid=library.text("UUID", handle),
        model=library.text("Name", handle),
        address=_decoded(getattr(library.ask("PciInfo", handle), "busId", "")).upper(),
        speed=(cores * clock_mhz, *(library.ask("CudaComputeCapability", handle) or ())),
        mig=mig,
        slices=slices,
    )


def _parent(library: _Library, mig_uuid: str) -> str:
    piece = library.ask("HandleByUUID", mig_uuid)
    board = None if piece is None else library.ask("DeviceHandleFromMigDeviceHandle", piece)
    return "" if board is None else library.text("UUID", board)


def _probe(library: _Library, handle: Any, board: visible.Board, share: visible.Share) -> Survey:
    instant = library.instant_watts(handle) is not None
    power = instant or library.watts(handle) is not None
    began = time.thread_time()
    counter = library.joules(handle) is not None
    costly = counter and power and time.thread_time() - began > _COSTLY_S
    if not (counter or power):
        reason = f"{board.model or 'the board'} reports neither energy nor power"
        return Survey(unused=[_unused(board.number, "unreadable", reason)])
    whole = "the whole board, shared with other MIG slices" if share.sliced else "the board"
    spec = Spec(
        f"gpu-{board.number}",
        "gpu",
        "nvml",
        covers=f"{board.model or 'NVIDIA GPU'}: {whole}",
        update_s=_UPDATE_S + _REUSE_S * costly,
        # Boards too old for a counter are also too old to average.
        window_s=_AVERAGE_S if counter and not instant else instant_window_s(board.model),
        gain=GAIN,
        ceiling_w=_CEILING_W,
        rated_w=_watts(library.ask("EnforcedPowerLimit", handle)),
        shared=share.sliced,
        job_share=share.fraction,
        details={"uuid": board.uuid, "model": board.model},
    )
    kind = CostlyNvml if costly else Nvml
    return Survey([kind(spec, library, handle, counter=counter, instant=instant)])


def _unused(index: int, status: Status, reason: str, remedy: str | None = None) -> Unused:
    return Unused(f"gpu-{index}", "gpu", "nvml", status, reason, remedy)


def _watts(milliwatts: int | None) -> float | None:
    """No running board draws nothing, so 0 is a missing value."""
    return milliwatts * _MILLI if milliwatts else None


def _decoded(text: str | bytes) -> str:
    """Older bindings give bytes, and another package installs them under the same name."""
    return text.decode() if isinstance(text, bytes) else text
