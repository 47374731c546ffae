import csv
import json

import pytest
from click.testing import CliRunner
from standins.browser import drawn
from standins.meter_logs import EPOCH_S, written

from perwatt.cli import main

MARKUP = "=<b>x</b></script>"


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def log(tmp_path):
    rows = [(EPOCH_S + t, name, 100) for t in range(61) for name in ("a", MARKUP)]
    return written(tmp_path, "time,meter,power_w", rows)


def test_json_is_alone_on_standard_output(log):
    found = json.loads(invoke("trace", log, "--every", "25s", "--json", "-").stdout)
    keys = ("energy_j", "low_j", "high_j", "mean_power_w", "time_s")
    assert [found[key] for key in keys] == [12_000, 11_400, 12_600, 200, 60]
    assert [found["meters"][0][key] for key in keys] == [6000, 5700, 6300, 100, 60]
    assert [row["energy_j"] for row in found["intervals"]] == [5000, 5000, 2000]


def test_names_stay_text(log, tmp_path):
    regions = written(tmp_path, "name,start,end", [(MARKUP, 10, 20)], "regions.csv")
    page, table = tmp_path / "page.html", tmp_path / "out.csv"
    shown = invoke("trace", log, "--regions", regions, "--html", page, "--csv", table).stdout
    assert "12.00 kJ" in shown
    assert MARKUP in shown
    assert next(csv.DictReader(table.read_text().splitlines()))["name"] == f"'{MARKUP}"
    dom = drawn(page)
    assert dom.count('class="js-line"') >= 3
    assert dom.count("&lt;b&gt;x&lt;/b&gt;") >= 4  # two tables, the legend and the shade
    assert "<b>" not in dom.replace('data-unformatted="', "")


def test_the_log_is_never_overwritten(log):
    refused = invoke("trace", log, "--csv", log)
    assert (refused.exit_code, "overwrite" in refused.stderr) == (2, True)


def test_green500(shared_data, tmp_path):
    folder, page = shared_data / "hpl-claix", tmp_path / "page.html"
    command = ["green500", folder / "gpu_hpl.log", folder / "gpu_pdus_Wh.csv.gz"]
    assert invoke(*command).exit_code == 2
    command += ["--timezone", "Europe/Berlin", "--twice", "pdu_443_2", "--twice", "pdu_444_1"]
    command += ["--list", shared_data / "green500" / "green500_top_202411.xlsx"]
    assert "154,952.640 W" in invoke(*command, "--html", page).stdout
    assert "Level 3: fails" in page.read_text()
    found = json.loads(invoke(*command, "--json", "-").stdout)
    assert (found["rank"], found["rmax_flops_per_s"]) == (48, 5.238e15)
