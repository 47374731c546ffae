"""A BMC's power reading by DCMI, through `ipmitool`, as its lib/ipmi_dcmi.c prints it."""

import re
import shutil
import time
from collections.abc import Callable, Generator

from perwatt.meter.sensors.background import (
    PATIENCE_S,
    Background,
    RefusedError,
    SensorError,
    started,
)
from perwatt.meter.sensors.child import Group
from perwatt.meter.sensors.protocol import Reach, Sample, Survey
from perwatt.meter.sensors.setting import (
    BMC_GAIN,
    BMC_LATE_S,
    BMC_PERIOD_S,
    BMC_UPDATE_S,
    PASSWORD,
    USER,
    Setting,
)

_INSTANT = re.compile(r"Instantaneous power reading:\s*(\d+) Watts")  # its mean may span weeks
_ACTIVE = re.compile(r"Power reading state is:\s*activated")
_HOST = re.compile(r"(?:\[([\w:.%]+)\]|(\w[\w.-]*))(?::(\d{1,5}))?")
_MOST_FAILURES = 3  # in a row: ipmitool's status does not tell a refused login from a timeout
_CHECK = (
    "To use IPMI, make 'ipmitool dcmi power reading' work: on the node it needs access to "
    "/dev/ipmi0, and over the network a login with the USER privilege."
)


def prepare(setting: Setting) -> Callable[[], Survey]:
    spec = setting.spec("credentials", reach=Reach.NODE, update_s=BMC_UPDATE_S, gain=BMC_GAIN)
    period_s, environ = setting.period_s(BMC_PERIOD_S), setting.program_environ
    remote = []
    if setting.target:
        if not (host := _HOST.fullmatch(setting.address)):
            raise setting.error("the address is not a host. Write ipmi:HOST or ipmi:HOST:PORT.")
        if (login := setting.login()) is None:
            raise setting.error(f"a login is needed. Set {USER} and {PASSWORD}, or credentials=.")
        user, environ["IPMITOOL_PASSWORD"] = login
        remote = ["-I", "lanplus", "-H", host[1] or host[2], "-p", host[3] or "623"]
        remote += ["-L", "USER", "-U", user, "-E"]
    if (program := shutil.which("ipmitool")) is None:
        raise setting.error("the program 'ipmitool' was not found. Install it, or add it to PATH.")
    argv = [setting.absolute(program), *remote, "dcmi", "power", "reading"]
    failures = 0

    def feed() -> Generator[Sample, None, None]:
        nonlocal failures
        with Group() as group:
            while True:
                due_at = time.monotonic() + period_s
                try:
                    printed = list(group.run(argv, environ, PATIENCE_S))
                except SensorError as error:
                    failures += 1
                    if remote and failures >= _MOST_FAILURES:
                        raise RefusedError(str(error)) from None
                    raise
                failures = 0
                yield parse("\n".join(line for lines in printed for line in lines))
                time.sleep(max(due_at - time.monotonic(), 0.0))

    return lambda: started(Background(spec, feed, stale_s=2 * period_s + BMC_LATE_S), _CHECK)


def parse(printed: str) -> Sample:
    instant = _INSTANT.search(printed)
    if not (instant and int(instant[1])):
        raise SensorError("the BMC gave no power")
    if not _ACTIVE.search(printed):
        raise SensorError("the BMC's power reading is deactivated")
    return Sample(power_w=float(instant[1]))
