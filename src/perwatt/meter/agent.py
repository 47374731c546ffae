"""The sampler that `allocation.py` starts on each node, and steers through standard input.

It answers each line with one message, and ends with its input.
"""

import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from perwatt.errors import PerwattError
from perwatt.meter.relay import RELAYED
from perwatt.meter.station import Options, reading_for, stationed
from perwatt.store.nodes import thinned
from perwatt.store.record import Run

TAG = "perwatt"
_PIECE = 800  # srun keeps a task's line in one piece only up to 1024 bytes


def answers(orders: Iterator[str]) -> Iterator[dict[str, Any]]:
    if not (first := next(orders, "")):
        return
    brief = json.loads(first)
    yield {"host": os.uname().nodename}
    if not next(orders, ""):
        return
    with stationed(
        Options(*brief["options"]), os.environ, among_others=brief["nodes"] > 1
    ) as station:
        yield {}
        for order in map(str.strip, orders):
            if order != "report":
                steps = {"prepare": station.prepare, "open": station.open, "mark": station.mark}
                (steps | {"close": station.close})[order]()
                yield {}
                continue
            reading = thinned(reading_for(station.window, None), brief["nodes"])
            yield Run.here(reading, "run", "", station.details(reading)).to_json(traces=True)


def _say(name: str, message: dict[str, Any]) -> None:
    text = json.dumps(message)
    for start in range(0, len(text), _PIECE):
        more = "+" if start + _PIECE < len(text) else "."
        os.write(1, f"{TAG} {name} {more}{text[start : start + _PIECE]}\n".encode())


def main() -> None:
    # Slurm signals every step of a job. This one has yet to report, and is killed if it lingers.
    signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
    name = os.urandom(8).hex()
    try:
        try:
            for message in answers(sys.stdin):
                _say(name, message)
        except PerwattError as error:
            _say(name, {"error": str(error)})
    except BrokenPipeError:
        pass


if __name__ == "__main__":
    main()
