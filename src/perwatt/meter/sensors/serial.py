"""A meter that prints lines of watts to a serial port, with 8 data bits and no parity."""

import fcntl
import os
import termios
import tty
from collections.abc import Callable, Generator, Iterator

from perwatt.meter.sensors import watts
from perwatt.meter.sensors.background import LATE_S, PATIENCE_S, Background, SensorError, started
from perwatt.meter.sensors.protocol import Reach, Sample, Survey
from perwatt.meter.sensors.setting import WALL_GAIN, WALL_UPDATE_S, Setting

_CHECK = (
    "To use a serial meter, check its device and baud=, and that you may open the device "
    "(often through the group 'dialout'). Pick one value of several with field=."
)


def prepare(setting: Setting) -> Callable[[], Survey]:
    spec = setting.spec(
        "baud", *watts.OPTIONS, reach=Reach.WALL, update_s=WALL_UPDATE_S, gain=WALL_GAIN
    )
    parse, baud = watts.parser(setting), setting.options.get("baud", "9600")
    if not (baud.isdecimal() and (speed := getattr(termios, f"B{baud}", 0))):
        raise setting.error("baud must be a standard rate, as in baud=115200.")
    if not setting.target:
        raise setting.error("the device is missing. Write it as in serial:/dev/ttyUSB0.")
    device = setting.absolute(setting.target)
    period_s = setting.period_s(WALL_UPDATE_S)
    patience_s = PATIENCE_S + 2 * period_s

    def feed() -> Generator[Sample, None, None]:
        port = os.open(device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            _set_up(port, speed)
            for value in watts.latest(_whole(watts.chunks(port, patience_s)), parse, patience_s):
                yield Sample(power_w=value)
        finally:
            os.close(port)

    return lambda: started(
        Background(spec, feed, stale_s=2 * period_s + LATE_S), _CHECK, patience_s
    )


def _set_up(port: int, speed: int) -> None:
    if not os.isatty(port):
        raise SensorError("its device is not a serial port")
    try:
        fcntl.flock(port, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:  # two readers would each get pieces of lines
        raise SensorError("another process is reading its port") from None
    tty.setraw(port, termios.TCSANOW)
    modes = termios.tcgetattr(port)
    modes[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
    modes[tty.ISPEED] = modes[tty.OSPEED] = speed
    termios.tcsetattr(port, termios.TCSAFLUSH, modes)


def _whole(arriving: Iterator[list[str]]) -> Iterator[list[str]]:
    """Without the first line, whose start may be lost: "31.5" of "231.5"."""
    first = True
    for lines in arriving:
        yield lines[1:] if first else lines
        first = first and not lines
