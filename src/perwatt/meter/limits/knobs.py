"""Single hardware settings. Each has an address, by which another process can put it back."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

UNLOCKED = 0  # the value of a GPU clock that follows the load

_NO_PERMISSION = 4  # NVML_ERROR_NO_PERMISSION


class Knob(Protocol):
    """Values are whole numbers in the driver's unit. Every failure is an OSError."""

    address: str

    def read(self) -> int | None:
        """The setting, or None if the driver never tells it."""

    def write(self, value: int) -> None: ...

    def check(self) -> None:
        """Fail if a write would be refused, as far as that shows without changing anything."""


class Change(NamedTuple):
    """One step towards a limit."""

    part: str  # "package-0", "gpu-1"
    knob: Knob
    value: int
    unit: str  # "W" or "Hz"
    asked: float  # the limit that the user wants, in `unit`
    scale: float | None = None  # from `value` to `unit`. None marks a step that only clears the way


def agrees(found: int, written: int) -> bool:
    """Drivers round a limit down to a step of the hardware."""
    return 0.9 * written <= found <= 1.01 * written


class FileKnob:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self.address = f"file:{self._path}"

    def read(self) -> int:
        text = self._path.read_text(errors="replace").strip()
        if not text.isdecimal():
            raise OSError(f"{self._path} holds no number")
        return int(text)

    def write(self, value: int) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{value}\n".encode())
        finally:
            os.close(descriptor)

    def check(self) -> None:
        os.close(os.open(self._path, os.O_WRONLY))


class Board:
    """An NVIDIA board, found by its UUID because processes may number boards differently."""

    def __init__(self, uuid: str) -> None:
        self.uuid = uuid
        self._handle: Any = None

    def call(self, function: str, *arguments: int) -> Any:
        """The result of `nvmlDevice<function>`."""
        try:
            import pynvml

            if self._handle is None:
                self._handle = self._find(pynvml)
            return getattr(pynvml, f"nvmlDevice{function}")(self._handle, *arguments)
        except Exception as error:
            denied = getattr(error, "value", None) == _NO_PERMISSION
            raise (PermissionError if denied else OSError)(f"NVML says: {error}") from error

    def _find(self, pynvml: Any) -> Any:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # another job's board
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                if os.fsdecode(pynvml.nvmlDeviceGetUUID(handle)) == self.uuid:
                    return handle
        raise LookupError(f"there is no board {self.uuid}")


class GpuPower:
    """In milliwatts."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.address = f"gpu-power:{board.uuid}"

    def read(self) -> int:
        return int(self._board.call("GetPowerManagementLimit"))

    def write(self, value: int) -> None:
        self._board.call("SetPowerManagementLimit", value)

    def check(self) -> None:
        self.write(self.read())


class GpuClock:
    """In megahertz. NVML can set and reset a lock, but has no call that reads one."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.address = f"gpu-clock:{board.uuid}"

    def read(self) -> None:
        return None

    def write(self, value: int) -> None:
        if value == UNLOCKED:
            self._board.call("ResetGpuLockedClocks")
        else:
            self._board.call("SetGpuLockedClocks", value, value)

    def check(self) -> None:
        """Any trial would change the lock, so locks are set before all other limits."""


def knob_at(address: str) -> Knob:
    kind, _, place = address.partition(":")
    if kind == "file":
        return FileKnob(Path(place))
    return GpuPower(Board(place)) if kind == "gpu-power" else GpuClock(Board(place))
