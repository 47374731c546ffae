import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perwatt.errors import InputError
from perwatt.units import parse, show, spell


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("1.2MW", "W", 1.2e6),
        ("1.2 mW", "W", 1.2e-3),
        (" 1_538\N{NO-BREAK SPACE}kW ", "W", 1.538e6),
        ("40 kWh", "J", 1.44e8),
        ("90min", "s", 5400),
        ("0.49 us", "s", 0.49e-6),
        ("3.196 GHz", "Hz", 3.196e9),
        ("64 GiB", "B", 2**36),
        ("6 PiB", "B", 6 * 2**50),
        ("100 Gbit/s", "B/s", 12.5e9),
        ("4.1 TFLOPS", "flop/s", 4.1e12),
    ],
)
def test_parse(text, unit, value):
    assert parse(text, unit) == value


@pytest.mark.parametrize(
    ("text", "unit", "message"),
    [
        ("1,5 MW", "W", "is ambiguous"),
        ("32 KB", "B", "Write 'kB' for 1000 bytes or 'KiB' for 1024"),
        ("300", "W", "the unit is missing"),
        ("3 kWh", "W", "'kWh' does not convert to W"),
        ("2 mw", "W", "Write MW or mW"),
        ("2.9 Ghz", "Hz", "Write GHz"),
        ("1 500 W", "W", "is not a number with a unit"),
        ("1e999 W", "W", "too large"),
    ],
)
def test_parse_refuses(text, unit, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text, unit)


def test_show():
    assert [show(value, "W") for value in (None, 0, 999.7, 0.01234)] == [
        "unknown",
        "0 W",
        "1.00 kW",
        "12.3 mW",
    ]
    assert show(5400, "s") == "5400 s"
    assert show(1.5 * 2**30, "B", binary=True) == "1.5 GiB"


def test_spell_is_exact_and_brief():
    cases = [(2**36, "B"), (3e9, "B"), (1.848e9, "Hz"), (1092, "W"), (0, "W"), (2e-6, "s")]
    assert [spell(*case) for case in cases] == [
        *("64 GiB", "3 GB", "1.848 GHz", "1.092 kW", "0 W", "2 µs")
    ]


@given(st.floats(0, 1e20), st.sampled_from(["W", "J", "s", "Hz", "B", "B/s", "flop/s"]))
def test_spell_reads_back(value, unit):
    assert parse(spell(value, unit), unit) == pytest.approx(value, rel=1e-13, abs=1e-300)
