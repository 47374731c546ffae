"""Which boards `CUDA_VISIBLE_DEVICES` gives a job, worked out without starting CUDA.

The rules are those of the CUDA Programming Guide's appendix on environment variables.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
)

_MIG_BY_PARENT = re.compile(r"MIG-(?:GPU-)?([^/]+)/\d+/\d+")


class Board(NamedTuple):
    number: int  # NVML's, which nvidia-smi shows
    uuid: str
    model: str
    address: str  # on the PCI bus
    speed: tuple[int, ...]  # only for ranking
    mig: bool
    slices: Mapping[str, float]  # each MIG device's fraction of the board, by UUID


class Share(NamedTuple):
    fraction: float
    sliced: bool


def choose(
    boards: Sequence[Board], environ: Mapping[str, str], parent_of: Callable[[str], str]
) -> tuple[dict[int, Share], list[str]]:
    """The job's share of each board that it sees, by NVML number, and any warnings.

    `parent_of` gives the UUID of a MIG device's board, or "".
    """
    listed = environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None or not boards:
        return {board.number: Share(1.0, board.mig) for board in boards}, []

    ordered = sorted(boards, key=lambda board: board.address)
    guessed = (
        environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len({b.model for b in boards}) > 1
    )
    if guessed:
        ordered.sort(key=lambda board: board.speed, reverse=True)

    shares: dict[int, Share] = {}
    warnings = []
    entries = list(dict.fromkeys(entry.strip() for entry in listed.split(",")))
    for entry in entries:
        match = _resolve(entry, ordered, parent_of)
        if match is None:
            if entry not in ("", "-1", "NoDevFiles"):  # the usual ways to ask for no GPU
                warnings.append(
                    f"{entry!r} in CUDA_VISIBLE_DEVICES names no single GPU, so it and what "
                    "follows are not metered. 'nvidia-smi -L' lists the names."
                )
            break
        board, fraction = match
        held = shares[board.number].fraction if board.number in shares else 0.0
        shares[board.number] = Share(min(held + fraction, 1.0), board.mig or entry[:4] == "MIG-")
    if guessed and 0 < len(shares) < len(boards) and any(map(str.isdecimal, entries)):
        warnings.append(
            "The GPUs differ and CUDA numbers them by its own idea of speed, so the wrong one may "
            "be metered. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name GPUs by UUID."
        )
    return shares, warnings


def _resolve(
    entry: str, ordered: Sequence[Board], parent_of: Callable[[str], str]
) -> tuple[Board, float] | None:
    if entry.isdecimal():
        return (ordered[int(entry)], 1.0) if int(entry) < len(ordered) else None
    if by_parent := _MIG_BY_PARENT.fullmatch(entry):
        matches = [(board, _one_slice(board)) for board in _named(f"GPU-{by_parent[1]}", ordered)]
    elif entry.startswith("MIG-"):
        matches = [
            (board, fraction)
            for board in ordered
            for uuid, fraction in board.slices.items()
            if _begins(uuid, entry)
        ] or [(board, _one_slice(board)) for board in _holding(entry, ordered, parent_of)]
    else:
        matches = [(board, 1.0) for board in _named(entry, ordered)]
    return matches[0] if len(matches) == 1 else None


def _named(prefix: str, boards: Sequence[Board]) -> list[Board]:
    return [board for board in boards if prefix[:4] == "GPU-" and _begins(board.uuid, prefix)]


def _holding(uuid: str, boards: Sequence[Board], parent_of: Callable[[str], str]) -> list[Board]:
    """The boards that may hold a MIG device which none of them lists."""
    return _named(parent_of(uuid), boards) or [b for b in boards if b.mig and not b.slices]


def _one_slice(board: Board) -> float:
    """The fraction for a slice of unknown size: the mean one, or else the whole board."""
    return sum(board.slices.values()) / len(board.slices) if board.slices else 1.0


def _begins(uuid: str, prefix: str) -> bool:
    return uuid.lower().startswith(prefix.lower())
