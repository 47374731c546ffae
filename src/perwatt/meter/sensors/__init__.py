"""Power sensors, one file each, behind the protocol in `protocol.py`."""

import os
from collections.abc import Mapping, Sequence

from perwatt.meter.sensors import nvml, pci, rapl
from perwatt.meter.sensors.protocol import Survey


def survey(environ: Mapping[str, str] = os.environ, meters: Sequence[str] = ()) -> Survey:
    """This node's sensors, for a job whose environment is `environ`.

    `meters` are settings as for `--meter`. They add to those in PERWATT_METER.
    """
    named = Survey()
    if meters or environ.get("PERWATT_METER"):
        from perwatt.meter.sensors import configured

        listed = configured.split(environ.get("PERWATT_METER", ""))
        named = configured.find([*listed, *meters], environ)
    gpus = nvml.find(environ) + pci.find()
    return rapl.find(beside_gpu=gpus.has_gpu) + gpus + named
