"""Problems with known answers. Each module here defines one, as `WORKLOAD`."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from perwatt.errors import InputError
from perwatt.work import Work

SIZES = ("small", "medium", "large")

Size = TypeVar("Size")


class Check(NamedTuple):
    what: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance  # false for NaN


class Trial(NamedTuple):
    """A problem that is set up. `solve` can be repeated, and starts afresh each time."""

    solve: Callable[[], Any]
    verify: Callable[[Any], list[Check]]


@dataclass(frozen=True)
class Workload(Generic[Size]):
    sizes: Mapping[str, Size]  # for each of SIZES
    describe: Callable[[Size], str]
    work: Callable[[Size], Work]  # of one solution; neither allocates nor compiles
    memory_bytes: Callable[[Size], float]
    prepare: Callable[[Size], Trial]


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def find(name: str) -> Workload[Any]:
    if name not in names():
        raise InputError(f"There is no workload {name!r}. Choose from {', '.join(names())}.")
    workload: Workload[Any] = import_module(f"{__name__}.{name}").WORKLOAD
    return workload
