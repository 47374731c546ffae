"""Any program that prints watts: once each time it is run, or line after line."""

import shlex
import shutil
import time
from collections.abc import Callable, Generator, Iterator

from perwatt.meter.sensors import watts
from perwatt.meter.sensors.background import LATE_S, PATIENCE_S, Background, SensorError, started
from perwatt.meter.sensors.child import Group
from perwatt.meter.sensors.protocol import Reach, Sample, Survey
from perwatt.meter.sensors.setting import WALL_GAIN, WALL_UPDATE_S, Setting

_CHECK = (
    "To use a command as a meter, run it by hand and check that it prints watts, such as "
    "'231.5', and flushes each line. Pick one value of several with field=."
)


def prepare(setting: Setting) -> Callable[[], Survey]:
    spec = setting.spec(*watts.OPTIONS, reach=Reach.WALL, update_s=WALL_UPDATE_S, gain=WALL_GAIN)
    parse, period_s = watts.parser(setting), setting.period_s(WALL_UPDATE_S)
    try:
        argv = shlex.split(setting.target)
    except ValueError:
        raise setting.error("a quote is not closed. Close it.") from None
    if not (argv and (program := shutil.which(argv[0]))):
        raise setting.error(
            "the program was not found or cannot be executed. Write command:PROGRAM ARGUMENTS. "
            "No shell is used, so put a pipeline in a script."
        )
    argv[0] = setting.absolute(program)
    environ, patience_s = setting.program_environ, PATIENCE_S + 2 * period_s

    def printed(group: Group) -> Iterator[list[str]]:
        """Of several values at once, such as one for each outlet, none stands for the rest."""
        for count, lines in enumerate(group.run(argv, environ, patience_s)):
            if not (count or group.busy) and sum(parse(line) is not None for line in lines) > 1:
                raise SensorError("its program printed several values at once and ended")
            yield lines

    def feed() -> Generator[Sample, None, None]:
        with Group() as group:
            while True:
                due_at, value = time.monotonic() + period_s, None
                for value in watts.latest(printed(group), parse, patience_s):
                    yield Sample(power_w=value)
                if value is None:
                    raise SensorError("its program printed no watts")
                time.sleep(max(due_at - time.monotonic(), 0.0))

    return lambda: started(
        Background(spec, feed, stale_s=2 * period_s + LATE_S), _CHECK, PATIENCE_S + period_s
    )
