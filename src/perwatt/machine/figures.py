"""The kinds of figure in a machine file, and the table that holds them with their sources.

The dataclasses built from these are also the file's schema. Pydantic finds its hooks here when
a file is read, so describing a machine in Python does not import it.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self, cast

from perwatt import units
from perwatt.errors import InputError

# Sources that need no entry under [sources].
ASSUMED, DETECTED, ESTIMATED = "assumed", "detected", "estimated"

_LARGEST_NUMBER = 1_000_000_000
_NOT_IN_KEY = re.compile(r"^stated_|_(flops_per_s|bytes_per_s|bytes|hz|w|s)$")


def file_key(field_name: str) -> str:
    """A field's key in a file. The value there carries the unit, so the key does not."""
    return _NOT_IN_KEY.sub("", field_name)


def choose_from(word: str, choices: Collection[str]) -> str:
    """The remedy for a `word` that is not among `choices`."""
    if close := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from {', '.join(choices)}."


class _Figure:
    def read(self, value: object) -> float:
        raise NotImplementedError

    def write(self, value: float) -> float | str:
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        writer = core_schema.plain_serializer_function_ser_schema(self.write)
        return core_schema.no_info_plain_validator_function(self.read, serialization=writer)


@dataclass(frozen=True)
class Quantity(_Figure):
    """Text with a unit, such as "1.2 kW"."""

    unit: str
    may_be_zero: bool = False

    def read(self, value: object) -> float:
        size = units.parse(str(value), self.unit)
        if size < 0 or (size == 0 and not self.may_be_zero):
            least = "zero or more" if self.may_be_zero else "above zero"
            raise InputError(f"{value!r} must be {least}. Leave the key out if it is unknown.")
        return size

    def write(self, value: float) -> str:
        return units.spell(value, self.unit)


@dataclass(frozen=True)
class Number(_Figure):
    """A bare number."""

    least: float
    most: float = _LARGEST_NUMBER
    whole: bool = False

    def read(self, value: object) -> float:
        kind = "whole number" if self.whole else "number"
        # A count may not be a float, for "1.000" is a thousand in much of the world.
        if isinstance(value, bool) or not isinstance(value, int if self.whole else (int, float)):
            bare = "a point, quotes or a unit" if self.whole else "quotes or a unit"
            raise InputError(f"{value!r} is not a {kind}. Write digits without {bare}.")
        number = cast(float, value)
        if not self.least <= number <= self.most:
            raise InputError(
                f"{number} is out of range. Write a {kind} from {self.least} to {self.most}."
            )
        return number


Count = Annotated[int, Number(least=1, whole=True)]
Power = Annotated[float, Quantity("W", may_be_zero=True)]
Size = Annotated[float, Quantity("B", may_be_zero=True)]
FlopRate = Annotated[float, Quantity("flop/s", may_be_zero=True)]
Bandwidth = Annotated[float, Quantity("B/s")]
Frequency = Annotated[float, Quantity("Hz")]
Duration = Annotated[float, Quantity("s")]
Celsius = Annotated[float, Number(-50, 60)]


class Table:
    """A dataclass that is one table of a machine file."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "alias_generator": file_key}

    @classmethod
    def file_keys(cls) -> list[str]:
        return [file_key(each.name) for each in fields(cls)]


@dataclass(frozen=True, kw_only=True)
class Part(Table):
    """A table whose figures can each name a source."""

    note: str | None = None
    source: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # source: its keys

    def __post_init__(self) -> None:
        for source, keys in self.source.items():
            for key in keys:
                if key.partition(".")[0] not in self.file_keys():
                    remedy = choose_from(key, self.file_keys())
                    raise InputError(f"source.{source} lists '{key}', which is no key. {remedy}")

    def revised(self, source: str | None, /, **figures: Any) -> Self:
        """With figures from another `source`, or from none, and without the note on the old."""
        keys = {file_key(name): value for name, value in figures.items()}
        cited = {name: [key for key in old if key not in keys] for name, old in self.source.items()}
        if source:
            cited.setdefault(source, []).extend(key for key in keys if keys[key] is not None)
        sources = {name: tuple(listed) for name, listed in cited.items() if listed}
        return replace(self, **figures, source=sources, note=None)

    def source_of(self, key: str) -> str | None:
        """Where a figure came from. A source of "peak" is also that of "peak.fp64"."""
        by_key = {key: source for source, keys in self.source.items() for key in keys}
        return by_key.get(key) or by_key.get(key.partition(".")[0])
