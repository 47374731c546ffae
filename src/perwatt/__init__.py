"""What a computation costs in energy, and how to make it cost less.

Names load on first use, so that `import perwatt` costs no NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perwatt.compute.stencil import Stencil as Stencil
    from perwatt.compute.stencil import StencilError as StencilError
    from perwatt.compute.stencil import Tiling as Tiling
    from perwatt.compute.stencil import index as index
    from perwatt.compute.stencil import max as max
    from perwatt.compute.stencil import min as min
    from perwatt.compute.stencil import sequence as sequence
    from perwatt.compute.stencil import stencil as stencil
    from perwatt.compute.stencil import sum as sum
    from perwatt.compute.stencil import where as where
    from perwatt.errors import PerwattError as PerwattError
    from perwatt.facility.study import simulate as simulate
    from perwatt.machine.description import Machine as Machine
    from perwatt.machine.load import load_machine as load_machine
    from perwatt.meter.green500.rating import green500 as green500
    from perwatt.meter.logs.analysis import trace as trace
    from perwatt.meter.region import measure as measure
    from perwatt.meter.repeated import measure_repeated as measure_repeated
    from perwatt.reading import Reading as Reading
    from perwatt.studies.bench import bench as bench
    from perwatt.work import Work as Work

__version__ = "0.1.0"

_STENCILS = "stencil sequence where index sum min max Stencil StencilError Tiling"
_HOMES = {
    **dict.fromkeys(_STENCILS.split(), "compute.stencil"),
    "PerwattError": "errors",
    "simulate": "facility.study",
    "Machine": "machine.description",
    "load_machine": "machine.load",
    "measure": "meter.region",
    "measure_repeated": "meter.repeated",
    "trace": "meter.logs.analysis",
    "green500": "meter.green500.rating",
    "Reading": "reading",
    "bench": "studies.bench",
    "Work": "work",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'perwatt' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"perwatt.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
