"""Power sensors, one file each, behind the protocol in `protocol.py`."""

import os
from collections.abc import Mapping

from perwatt.meter.sensors import nvml, pci, rapl
from perwatt.meter.sensors.protocol import Survey


def survey(environ: Mapping[str, str] = os.environ) -> Survey:
    """This node's sensors, for a job whose environment is `environ`."""
    gpus = nvml.find(environ) + pci.find()
    return rapl.find(beside_gpu=gpus.has_gpu) + gpus
