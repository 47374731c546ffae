import csv
import io
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from standins.readings import part, reading

from perwatt.cli import main
from perwatt.store.record import Run, SlurmJob
from perwatt.store.runs import save, save_runs


def runs(*arguments):
    return CliRunner().invoke(main, ["runs", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def three():
    solver = replace(
        Run.here(reading(part(energy_j=100)), "run", "solver"),
        command=("./solver", "a b"),
        exit_status=0,
        slurm=SlurmJob("4711", "flow", 2, 8),
    )
    save_runs([solver])
    save(reading(part(energy_j=50), time_s=3), "bench", "gemm", {"size": "small"})
    save(reading(part("cpu", 80, "estimated"), part("gpu-0", 400)), "region", "train")


def test_an_empty_store_says_how_to_fill_it():
    assert "perwatt run --" in runs().stdout
    assert json.loads(runs("--json", "-").stdout) == {"runs": []}


@pytest.mark.usefixtures("three")
def test_the_list_labels_every_figure():
    first, _, third = (" ".join(line.split()) for line in runs().stdout.splitlines()[-3:])
    assert first.endswith("run 2.00 s 100 J measured 0 4711 solver")
    assert third.endswith("480 J mixed, part estimated train")


@pytest.mark.usefixtures("three")
@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ([], [1, 2, 3]),
        (["--kind", "bench"], [2]),
        (["list", "--job", "4711"], [1]),
        (["list", "--limit", "2"], [2, 3]),
        (["export", "--name", "train"], [3]),
        (["export", "3", "1"], [3, 1]),
    ],
)
def test_runs_are_selected(arguments, ids):
    assert [run["id"] for run in json.loads(runs(*arguments, "--json", "-").stdout)["runs"]] == ids


def test_a_long_list_shows_its_end():
    save_runs([Run.here(reading(), "run", f"job-{number}.") for number in range(25)])
    result = runs()
    assert ("job-4." in result.stdout, "job-5." in result.stdout) == (False, True)
    assert "--limit" in result.stderr


@pytest.mark.usefixtures("three")
def test_one_run_is_shown_in_full():
    text = runs("show", 1).stdout
    assert "./solver 'a b'" in text
    assert "job_id 4711, job_name flow, nodes 2, tasks 8" in text
    assert "100 J ± 20 J  (measured)" in text
    data = json.loads(runs("show", "--json", "-").stdout)
    assert (data["id"], data["parts"][1]["trace"]["power_w"]) == (3, [200, None])


@pytest.mark.usefixtures("three")
def test_csv_has_numbers_origins_and_empty_cells_for_the_unknown(tmp_path):
    assert runs("export", "--csv", tmp_path / "runs.csv").stdout == ""
    assert (tmp_path / "runs.csv").read_text() == runs("export").stdout
    first, second, third = csv.DictReader(io.StringIO(runs("export").stdout))
    assert (first["energy_j"], first["exit_status"], first["slurm_nodes"]) == ("100", "0", "2")
    assert first["started_at"] == "2023-11-14T22:13:20.000+00:00"
    assert (second["exit_status"], json.loads(second["details"])) == ("", {"size": "small"})
    assert (third["origin"], third["parts"]) == ("mixed", "cpu (estimated); gpu-0 (measured)")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-2", "@SUM(A1)", " =1", '=A1,"b"'])
def test_formulas_stay_text_in_csv_and_exact_in_json(name):
    save_runs([replace(Run.here(reading(), "run", name), slurm=SlurmJob("1", name))])
    (row,) = csv.DictReader(io.StringIO(runs("export").stdout))
    assert row["name"] == row["slurm_job_name"] == f"'{name}"
    assert json.loads(runs("export", "--json", "-").stdout)["runs"][0]["name"] == name


@pytest.mark.parametrize("arguments", [[], ["show"], ["export"], ["compare", 1, 1]])
def test_names_cannot_steer_the_terminal(arguments):
    save(reading(), "run", "[red]a\x1b]0;b\x07\r\x9b\u202e")
    assert r"[red]a\x1b]0;b\x07\r\x9b\u202e" in runs(*arguments).stdout


@pytest.mark.usefixtures("three")
def test_like_runs_are_compared():
    other = json.loads(runs("compare", 1, 2, "--json", "-").stdout)["runs"][1]
    assert (other["energy_ratio"], other["time_ratio"], other["distinct"]) == (0.5, 1.5, True)
    assert "0.500 3.00 s 1.500 apart" in " ".join(runs("compare", 1, 2).stdout.split())
    assert "estimated" in runs("compare", 3, "last").stderr


@pytest.mark.usefixtures("three")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", 1, 2, 3], "different parts (package-0 against cpu + gpu-0)"),
        (["compare", 1, 4], "4 is incomplete"),
        (["show", 99], "has no run '99'"),
        (["export", 1, "--kind", "run"], "not both"),
        (["export", "--csv", "-", "--json", "-"], "the same output"),
        (["--json", "-", "show"], "after 'show'"),
    ],
)
def test_refusals_exit_with_2_and_say_why(arguments, message):
    save(reading(complete=False), "run", "srun app")
    result = runs(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_show_and_export_present_what_the_options_recorded():
    parts = [part(f"{host}/package-0", details={"host": host}) for host in ("n1", "n2")]
    log = reading(part(energy_j=300)).to_json() | {
        "meters": [{"name": "=pdu"}],
        "alignment": {"offset_s": 30.0, "drift": 1e-4, "resolution_s": 1.0},
    }
    details = {
        "markers": [{"start_s": 0, "edges_s": [1, 2], "end_s": 23}] * 2,
        "meter_log": log,
        "limits": [{"parts": ["gpu-0", "gpu-1"], "power_limit_w": 200.0}],
        **{f"idle_{end}_j": 50.0 for end in ("energy", "low", "high")},
        "baseline_origin": "measured",
        "baseline_power_w": 25.0,
        "baseline_time_s": 5.0,
        "own": list(range(100)),
    }
    save(reading(*parts), "run", "solver", details)
    shown = " ".join(runs("show").stdout.split())
    for words in (
        "Markers 23.0 s and 23.0 s",
        "Meter log 300 J ± 60 J (measured) from =pdu",
        "+30.00 s off and drifts +100 ppm",
        "Baseline 25.0 W over 5.00 s",
        "n2/package-0: 100 J measured",
        "Details own (100 entries, in --json) Energy",
    ):
        assert words in shown
    (row,) = csv.DictReader(io.StringIO(runs("export").stdout))
    cells = [row[key] for key in ("nodes", "idle_energy_j", "meter_log_energy_j", "limits")]
    assert cells == ["2", "50.0", "300", "gpu-0 gpu-1: 200 W"]
