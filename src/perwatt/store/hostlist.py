"""Slurm's short way to write many node names, as in `n[01-04,7],gpu3`."""

import functools
import itertools
import re

_NAME = re.compile(r"(?:[^,\[\]]|\[\d{1,9}(?:[-,]\d{1,9})*\])+")
_MOST = 1 << 20


@functools.lru_cache(maxsize=4096)
def expand(text: str) -> tuple[str, ...]:
    """The names, or none if `text` is no list, as when sacct has cut it short with a `+`."""
    patterns = _NAME.findall(text)
    if ",".join(patterns) != text or re.search(r"[\s+]", text):
        return ()
    names: list[str] = []
    for pattern in patterns:
        pieces = re.split(r"[\[\]]", pattern)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        names += map("".join, itertools.islice(itertools.product(*choices), _MOST))
    return tuple(dict.fromkeys(names)) if len(names) < _MOST else ()


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for item in ranges.split(","):
        first, *_, last = item.split("-") * 2
        numbers += [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)[:_MOST]]
    return numbers
