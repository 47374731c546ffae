"""Watts from the lines that a meter prints."""

import os
import re
import select
import time
from collections.abc import Callable, Generator, Iterator

from perwatt.meter.sensors.setting import Setting

OPTIONS = ("field", "unit")

_SCALES = {"W": 1.0, "mW": 1e-3, "kW": 1e3, "uW": 1e-6}
_NUMBER = r"\+?(\d+\.?\d*(?:[eE][+-]?\d+)?|\.\d+)"
_UNIT = r"\s*(?:([mku]?)(?:W|[Ww]atts?)\b)"
_ALONE = re.compile(rf"{_NUMBER}{_UNIT}?")
# Not the end of "1 234 W" or "1'234 W". A time or a longer number before a value is no such thing.
_AFTER_THOUSANDS = "".join(
    rf"(?!(?<=(?<![\w.:,/-])\d{{{digits}}}[ '\u00a0\u202f])\d{{3}}(?!\d))" for digits in (1, 2)
)
_AMONG_WORDS = re.compile(rf"(?<![\w.+-])(?<!\d,){_AFTER_THOUSANDS}{_NUMBER}{_UNIT}")
_LONGEST_LINE = 4096
_FLOOD = 100  # lines at once


def parser(setting: Setting) -> Callable[[str], float | None]:
    """What gives the watts in a line, or None for a line that is ambiguous or has none."""
    unit, field = setting.options.get("unit", "W"), setting.options.get("field", "")
    if unit not in _SCALES:
        raise setting.error(f"unit must be one of {', '.join(_SCALES)}.")
    if field.isdecimal() and not int(field):
        raise setting.error("fields count from 1. Write field=1 for the first.")
    whole_node = setting.options.get("covers", "node") == "node"
    keyed = re.compile(rf"(?<!\w){re.escape(field)}[\"']?\s*[:=]\s*[\"']?{_NUMBER}{_UNIT}?")

    def watts(line: str) -> float | None:
        line = line.strip()
        if field.isdecimal():
            cells = re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else line.split()
            found = _ALONE.fullmatch("".join(cells[int(field) - 1 : int(field)]).strip())
        elif field:
            found = keyed.search(line)
        else:
            several = list(_AMONG_WORDS.finditer(line))
            found = several[0] if len(several) == 1 else _ALONE.fullmatch(line)
        if found is None:
            return None
        value = float(found[1]) * _SCALES[unit if found[2] is None else f"{found[2]}W"]
        return None if value == 0 and whole_node else value  # a running node draws something

    return watts


def chunks(
    descriptor: int, patience_s: float, hold_s: float = 0.0
) -> Generator[list[str], None, list[str]]:
    """Lines as they come. Silence raises TimeoutError.

    The first are held back for `hold_s`. The end returns those still held, and an unended one.
    """
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    rest, release_at = b"", None
    held: list[str] = []
    while True:
        if not waiting.poll(patience_s * 1000):
            raise TimeoutError
        if not (data := os.read(descriptor, 1 << 16)):
            return [*held, rest.decode(errors="replace")]
        *lines, rest = re.split(rb"[\r\n]", rest + data)
        rest = rest if len(rest) < _LONGEST_LINE else b"?"
        held += [line[:_LONGEST_LINE].decode(errors="replace") for line in lines]
        release_at = release_at or time.monotonic() + hold_s
        left_s = release_at - time.monotonic()
        if not (left_s > 0 and len(held) <= _FLOOD and waiting.poll(left_s * 1000)):
            yield held
            held = []


def latest(
    arriving: Iterator[list[str]], parse: Callable[[str], float | None], patience_s: float
) -> Iterator[float]:
    """The newest value in each batch of lines. A long time without one raises TimeoutError."""
    due_at = time.monotonic() + patience_s
    for lines in arriving:
        value = next((w for w in map(parse, reversed(lines)) if w is not None), None)
        if value is not None:
            yield value
            due_at = time.monotonic() + patience_s
        elif time.monotonic() > due_at:
            raise TimeoutError
        if len(lines) > _FLOOD:  # a flood must not take the job's processor
            time.sleep(0.05)
