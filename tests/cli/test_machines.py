import json
import re

import pytest
from click.testing import CliRunner

from perwatt.cli import main
from perwatt.machine.toml_file import catalogue_names


def machines(*arguments):
    return CliRunner().invoke(main, ["machines", *map(str, arguments)])


def test_the_list_marks_what_is_assumed():
    row = r"tsubame2 +1,408 +2\.39 Pflop/s +~4\.78 Pflop/s +1\.54 MW"
    assert re.search(row, machines().stdout)


def test_the_list_as_json():
    listed = json.loads(machines("--json", "-").stdout)["machines"]
    assert [machine["name"] for machine in listed] == catalogue_names()


def test_one_machine_shows_its_sources():
    shown = machines("tsubame2").stdout
    assert re.search(r"Peak fp64 +2\.391 Pflop/s +1\.698 Tflop/s", shown)
    assert re.search(r"peak\.fp32 +1\.03 Tflop/s +assumed", shown)
    assert "talk: Tokyo Institute of Technology" in shown


def test_several_partitions_are_shown_node_by_node():
    assert re.search(r"tesla +~330 Gflop/s .* 1\.70 kW", machines("tsubame1.2").stdout)


@pytest.mark.parametrize("name", [*catalogue_names(), "this"])
def test_every_machine_can_be_shown(name):
    assert machines(name).stdout.startswith(f"{name}: ")


def test_json_is_si_with_null_for_unknown():
    data = json.loads(machines("fx10", "--json", "-").stdout)
    assert data["processors"]["ixfx"]["peak_flops_per_s"]["fp64"] == 236.544e9
    assert data["partitions"]["compute"]["node"]["memory_bytes"] == 2**36
    assert data["totals"]["peak_power_w"] == 6144 * 234
    assert data["network"]["bisection_bandwidth_bytes_per_s"] == 7.68e12
    assert data["cooling"]["pue"] is None


def test_starting_a_file_from_a_machine(tmp_path):
    path = tmp_path / "lab.toml"
    assert machines("icarus", "--toml", path).exit_code == 0
    path.write_text(path.read_text("utf-8").replace("nodes = 60", "nodes = 6"), "utf-8")
    data = json.loads(machines(path, "--json", "-").stdout)
    assert (data["name"], data["totals"]["peak_power_w"]) == ("lab", 78)


def test_a_bare_file_is_shown(tmp_path):
    (tmp_path / "bare.toml").write_text('[processors."a.b"]\n[partitions."[x]"]\nnodes = 2\n')
    assert re.search(r"Peak power +unknown +unknown", machines(tmp_path / "bare.toml").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fugaky"], "Did you mean 'fugaku'?"),
        (["--toml", "-"], "Name it"),
        (["k", "--toml", "-", "--json", "-"], "Give each its own"),
    ],
)
def test_bad_input_exits_with_2(arguments, message):
    result = machines(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
