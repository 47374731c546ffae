import bz2
import csv
import gzip
import io
import lzma
import os
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perwatt import tables
from perwatt.errors import InputError
from perwatt.tables import durations, find_column, numbers, read_table, times

PLAIN = "name,watts\nsolver,1450.5\nmesh,380\n"
NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return read


def column(*cells, name="x"):
    return pd.DataFrame({name: cells})


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, PLAIN)
    return data.getvalue()


PARQUET = pd.read_csv(io.StringIO(PLAIN)).to_parquet()
FORMS = {
    "bom": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,watts\nsolver,"1.450,5"\nmesh,380\n',
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": PLAIN.replace(",", " , "),
    "title": "Power, by job\n\n" + PLAIN,
    "details": "Site,Aachen\nExported,2024-01-01\n" + PLAIN,
    "units row": "name,watts\n,kW\nsolver,1.4505\nmesh,0.38\n",
    "blank rows": "name,watts\n\nsolver,1450.5\n  \n,\nmesh,380\n,\n\n",
    "repeated header": "name,watts\nsolver,1450.5\nname,watts\nmesh,380\n",
    "totals": PLAIN + "Total,1830.5\n",
    "trailing separators": "name,watts\nsolver,1450.5,\nmesh,380,\n",
    "code fence": f"```csv\n{PLAIN}```\n",
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "zip": zipped("a.csv"),
    "parquet": PARQUET,
    "parquet in gzip": gzip.compress(PARQUET),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_alike(read, form):
    table = read(FORMS[form])
    assert list(table["name"]) == ["solver", "mesh"]
    assert numbers(table, find_column(table, "Watts"), "W") == pytest.approx([1450.5, 380])


def test_a_pipe_is_read_like_a_file():
    out, into = os.pipe()
    os.write(into, FORMS["gzip"])
    os.close(into)
    assert len(read_table(f"/dev/fd/{out}")) == 2
    os.close(out)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (FORMS["gzip"][:-12], "cut short"),
        (PARQUET[:-20], "cut short"),
        (zipped("a.csv", "b.csv"), "several files"),
        (zipped("[Content_Types].xml"), "workbook"),
        ("1,2\n3,4\n", "no header"),
        (PLAIN + "fft,12,5\n", "line 4: 3 cells under 2"),
    ],
    ids=range(8),
)
def test_unreadable_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("value", ["about 12", "#DIV/0!", "inf", "1.2.3", "12 kg"])
def test_a_refusal_names_file_line_value_and_column(read, value):
    table = read(f"Title\n\nname,watts\nsolver,{value}\n\nmesh,380\n")
    with pytest.raises(InputError, match=f"table, line 4: '{value}' in column 'watts'"):
        numbers(table, "watts", "W")


@settings(max_examples=40)
@given(st.lists(st.text('ab ,"\né', max_size=6), min_size=1, max_size=12), st.integers(30, 60))
def test_block_ends_lose_no_row(tmp_path_factory, names, block):
    path = tmp_path_factory.mktemp("blocks") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("id", "x", "y", "name"), *((i, 1, 2, name) for i, name in enumerate(names))]
        csv.writer(file).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables.files, "BLOCK_CHARS", block)
        assert list(read_table(path)["name"]) == [name.strip() for name in names]


def test_names_are_matched_loosely_and_in_order():
    columns = ["Time Stamp", "Power [kW]", "run_s", "submitTime", "energy_j [J]"]
    assert find_column(columns, "timestamp") == "Time Stamp"
    assert find_column(columns, "absent", "power", "run") == "Power [kW]"
    assert find_column(columns, "run") == "run_s"
    assert find_column(columns, "submit_time") == "submitTime"
    assert find_column(columns, "energy") == "energy_j [J]"
    assert find_column(columns, "submit") is None


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "", "n/a", "-", "1e3"], [1.234, NAN, NAN, NAN, 1000]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\N{NO-BREAK SPACE}234,5", "\N{MINUS SIGN}2"], [1234.5, -2]),
        (["1'234.5", "50 %"], [1234.5, 0.5]),
    ],
)
def test_numbers(cells, values):
    np.testing.assert_array_equal(numbers(column(*cells), "x"), values)


def test_a_mark_before_three_digits_needs_evidence(read):
    for text in "a;b\n1.234;1\n", "a;b\n1,234;1\n", 'a,b\n"1,234",1\n':
        with pytest.raises(InputError, match=r"line 2.*ambiguous"):
            numbers(read(text), "a")
    assert numbers(read("a;b\n1.234;0,5\n"), "a") == [1234]


def test_units_come_from_the_cell_or_the_name():
    assert list(numbers(column("2", "3 W", name="power_kw"), "power_kw", "W")) == [2000, 3]
    assert numbers(column(2, name="E (kWh)"), "E (kWh)", "J") == [7.2e6]
    for name in "power_mw", "power [kWh]":
        with pytest.raises(InputError, match="unit of column"):
            numbers(column(2, name=name), name, "W")


def test_durations():
    spans = {"1-02:00:00": 93600, "36:00:00": 129600, "2 days 00:00:09": 172809, "90 min": 5400}
    spans |= {"1 day, 0:00:01": 86401, "00:01.5": 1.5, "05:30": 330, "2-12": 216000, "12.5": 12.5}
    spans |= {"UNLIMITED": np.inf, "": NAN, "Soon": 7}
    found = durations(column(*spans), "x", words={"soon": 7})
    np.testing.assert_array_equal(found, list(spans.values()))
    assert durations(column(pd.Timedelta("1.5s")), "x") == [1.5]
    assert durations(column("2", name="wall (hours)"), "wall (hours)") == [7200]
    assert durations(column("1:30"), "x", scale=3600) == [5400]
    with pytest.raises(InputError, match="hours:minutes or minutes:seconds"):
        durations(column("1:30"), "x")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31T13:30:00", "2024-01-31 13:30", "2024/01/31 13:30:00.000", "31.01.2024 13:30"),
        *("31/01/24 13:30", "1/31/2024 1:30 PM", "31 Jan 2024 13:30", "Wed Jan 31 13:30:00 2024"),
        "31.01.2024 13:30 - 31.01.2024 14:30",
    ],
)
def test_dates_without_a_zone_stay_as_written(text):
    found = times(column(text, "Unknown"), "x")
    assert found[0] == pd.Timestamp("2024-01-31 13:30")
    assert pd.isna(found[1])


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31T12:30:00Z", "2024-01-31 21:30:00+09", "2024-01-31 12:30:00 UTC"),
        *("2024-01-31 13:30", "1706704200", 1706704200_000, 1706704200_000_000_000),
    ],
)
def test_instants_are_in_utc(cell):
    assert times(column(cell), "x", "Europe/Berlin")[0] == pd.Timestamp("2024-01-31 12:30Z")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024"], "day or the month"),
        (["2024-01-01", "2024-02-30"], "row 1.*not a date"),
        (["45322.5"], "not a date"),
        (["13:30:00"], "not a date"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "no zone"),
        (["2024-03-31 02:30"], "does not exist"),
        (["2024-10-27 01:30", "2024-10-27 02:30", "2024-10-27 03:30"], "occurs twice"),
    ],
)
def test_unclear_dates_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        times(column(*cells), "x", "Europe/Berlin")


@pytest.mark.parametrize("step", ["1h", "15min"])
@pytest.mark.parametrize("direction", [1, -1])
def test_order_settles_the_repeated_hour(step, direction):
    truth = pd.date_range("2024-10-26 20:00Z", "2024-10-27 06:00Z", freq=step)[::direction]
    wall = truth.tz_convert("Europe/Berlin").strftime("%d.%m.%Y %H:%M")
    assert list(times(column(*wall), "x", "Europe/Berlin")) == list(truth)


def test_smard_prices(shared_data):
    table = read_table(next((shared_data / "grid").glob("Gro_handelspreise*")))
    prices = numbers(table, find_column(table, "Deutschland/Luxemburg"))
    known = pytest.approx((-135.45, 78.51, 936.28), abs=0.005)
    assert (prices.min(), prices.mean(), prices.max()) == known
    hours = times(table, "Datum von", "Europe/Berlin")
    assert set(hours[1:] - hours[:-1]) == {pd.Timedelta("1h")}
