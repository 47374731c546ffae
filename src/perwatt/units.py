"""Quantities as people type and read them. Inside perwatt every value is an SI float."""

import math
import re

from perwatt.errors import InputError

_DECIMAL = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_SMALL = {"m": 1e-3, "µ": 1e-6, "n": 1e-9, "p": 1e-12}
_BINARY = {f"{letter}i": 1024.0 ** (power + 1) for power, letter in enumerate("KMGTPE")}


def _spellings(prefixes: dict[str, float], units: dict[str, float]) -> dict[str, float]:
    return {p + u: scale * size for p, scale in prefixes.items() for u, size in units.items()}


_LARGE = _DECIMAL | {"K": 1e3}
_FINE = _SMALL | {"u": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6}

# For each SI unit: an example for messages, and every accepted spelling with its size.
_UNITS: dict[str, tuple[str, dict[str, float]]] = {
    "W": ("1.2 kW", _spellings(_LARGE | _FINE, {"W": 1})),
    "J": ("40 kWh", _spellings(_LARGE | _FINE, {"J": 1, "Wh": 3600})),
    "s": ("90 min", _spellings(_FINE, {"s": 1}) | {"s": 1, "min": 60, "h": 3600, "d": 86400}),
    "Hz": ("2.9 GHz", _spellings(_LARGE, {"Hz": 1})),
    "B": ("64 GiB", _spellings(_DECIMAL | _BINARY, {"B": 1})),
    "B/s": (
        "85 GB/s",
        _spellings(_DECIMAL | _BINARY, {"B/s": 1})
        | _spellings(_LARGE, {"bit/s": 1 / 8, "b/s": 1 / 8, "bps": 1 / 8}),
    ),
    "flop/s": ("515 Gflop/s", _spellings(_LARGE, {"flop/s": 1, "flops": 1})),
    "kg/J": (  # of CO2, for each unit of electricity
        "380 g/kWh",
        {
            f"{mass}{gas}/{energy}": kg / joules
            for mass, kg in {"g": 1e-3, "kg": 1.0, "t": 1e3, "lb": 0.45359237}.items()
            for gas in ("", "CO2", "CO2e", "CO2eq")
            for energy, joules in {"J": 1.0, "kWh": 3.6e6, "MWh": 3.6e9}.items()
        },
    ),
}
_LARGEST = 1e100  # so that sums and products of quantities stay finite

_QUANTITY = re.compile(r"([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(\S*)")
_FLOPS = re.compile(r"flop(/s|s)$", re.IGNORECASE)


def parse(text: str, unit: str) -> float:
    """The SI value of `text`, such as "1.2 MW", which must be a quantity in `unit`."""
    example, spellings = _UNITS[unit]
    if "," in text:
        raise InputError(
            f"{text!r} is ambiguous: a comma may mark decimals or thousands. "
            f"Write it with a point and no separators, as in '{example}'."
        )
    match = _QUANTITY.fullmatch(text.strip().replace("_", ""))
    if not match:
        raise InputError(f"{text!r} is not a number with a unit. Write it as in '{example}'.")
    spelling = _FLOPS.sub(lambda found: found[0].lower(), match[2])
    if spelling == "KB" and unit == "B":
        raise InputError(f"{text!r} is ambiguous. Write 'kB' for 1000 bytes or 'KiB' for 1024.")
    if spelling not in spellings:
        fault = f"{spelling!r} does not convert to {unit}" if spelling else "the unit is missing"
        # Case is never guessed: "mw" may be mW or MW, and "gb/s" bits or bytes.
        if meant := [known for known in spellings if known.lower() == spelling.lower()]:
            raise InputError(f"In {text!r}, the unit's case is wrong. Write {' or '.join(meant)}.")
        raise InputError(f"In {text!r}, {fault}. Write it as in '{example}'.")
    value = float(match[1]) * spellings[spelling]
    if not abs(value) < _LARGEST:
        raise InputError(f"{text!r} is too large to be a quantity in {unit}.")
    # Drop the product's rounding error, so that "0.49 µs" equals 0.49e-6.
    return float(f"{value:.15g}") if abs(value) < 1e15 else value


def spell(value: float, unit: str) -> str:
    """The shortest text that `parse` reads back as `value`, to 15 digits."""
    prefixes = {"": 1.0} if unit == "s" else _DECIMAL
    prefixes = prefixes | (_BINARY if unit == "B" else _SMALL if unit in ("s", "J") else {})
    fitting = sorted((scale, p) for p, scale in prefixes.items() if scale <= abs(value))
    choices = [(f"{value / scale:.15g}", p) for scale, p in reversed(fitting or [(1.0, "")])]
    number, prefix = min(choices, key=lambda choice: len(choice[0].replace(".", "")))
    return f"{number} {prefix}{unit}"


def show(value: float | None, unit: str, digits: int = 3, *, binary: bool = False) -> str:
    """`value` with an SI (or binary) prefix and `digits` significant digits."""
    if value is None:
        return "unknown"
    if value == 0:
        return f"0 {unit}"
    if unit == "s" and abs(value) >= 1:
        prefixes = {"": 1.0}
    else:
        prefixes = {"": 1.0} | _BINARY if binary else _DECIMAL | _SMALL
    size = abs(value) if binary else float(f"{abs(value):.{digits}g}")
    by_scale = sorted(prefixes.items(), key=lambda item: item[1], reverse=True)
    prefix, scale = next((item for item in by_scale if item[1] <= size), by_scale[-1])
    decimals = max(0, digits - 1 - math.floor(math.log10(size / scale) + 1e-12))
    number = f"{value / scale:.{decimals}f}"
    if binary and decimals:
        number = number.rstrip("0").rstrip(".")
    return f"{number} {prefix}{unit}"
