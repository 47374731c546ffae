import json
from dataclasses import replace

import pytest

from perwatt.errors import InputError
from perwatt.facility.job_power import JobPower, read_job_power
from perwatt.meter.repeats import Repeats
from perwatt.reading import Missing, Part, Reading
from perwatt.report.runs import runs_csv
from perwatt.store.record import Run, SlurmJob


def run(name, watts, time_s=10.0, *, share=1.0, origin="measured", missing=(), **fields):
    energy_j = watts * time_s
    job_j = None if share is None else share * energy_j
    part = Part("package-0", origin, energy_j, 0.9 * energy_j, 1.1 * energy_j, job_j)
    reading = Reading(time_s, (part,), tuple(Missing(name, "") for name in missing))
    return replace(Run(reading, "run", name, "n1", exit_status=0), **fields)


def incomplete(run):
    return replace(run, reading=replace(run.reading, complete=False))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "power").write_text(text, encoding="utf-8")
        return read_job_power(tmp_path / "power")

    return read


@pytest.fixture(params=["csv", "json"])
def exported(request, read):
    if request.param == "csv":
        return lambda *runs: read(runs_csv(runs))
    return lambda *runs: read(json.dumps({"runs": [run.to_json() for run in runs]}))


def test_runs_are_weighted_by_time_and_already_hold_idle(exported):
    powers = exported(run("a", 100, 30), run("a", 500, 10, origin="estimated"), run("-b", 50))
    assert powers["a"] == JobPower(200, False, pytest.approx(180), pytest.approx(220), "mixed")
    assert (powers["-b"].watts, powers["-b"].origin) == (50, "measured")


def test_neighbours_lower_only_the_low_end(exported):
    powers = exported(run("a", 100, share=0.5), run("b", 100, share=None, missing=["rest of node"]))
    assert (powers["a"].watts, powers["a"].low_w, powers["a"].partial) == (100, 45, False)
    assert (powers["b"].watts, powers["b"].low_w, powers["b"].partial) == (100, 90, True)


def test_failed_empty_and_incomplete_runs_are_not_zero(exported):
    bad = run("a", 5, exit_status=1), run("a", 0), incomplete(run("a", 5))
    powers = exported(run("a", 100), *bad, run("b", 5, exit_status=137))
    assert {name: power.watts for name, power in powers.items()} == {"a": 100}
    with pytest.raises(InputError, match="no run that succeeded"):
        exported(*bad)


def test_slurm_job_names(exported):
    job = SlurmJob("7", "climate", nodes=4)
    first_node = incomplete(run("srun ./a", 300, missing=["other nodes"], slurm=job))
    region = run("solve", 400, kind="region", exit_status=None, slurm=job)
    watts = {name: power.watts for name, power in exported(first_node, region).items()}
    assert watts == {"climate": 300, "srun ./a": 300, "solve": 400}


def test_the_json_of_one_command(read):
    assert read(json.dumps(Repeats([run("a", 100)]).to_json()))["a"].watts == 100
    stopped = Repeats([run("a", 100), run("a", 5, exit_status=1)], asked=3)
    assert read(json.dumps(stopped.to_json()))["a"].watts == 100


def test_a_plain_table(read):
    powers = read("Job name;Power [kW]\nsolver;0,4\nsolver;0,6\nmesh;0\nfft;\n")
    assert powers == {"solver": JobPower(500, False, 400, 600, "given")}
    assert read("name,watts_above_idle\nsleep,0\n") == {"sleep": JobPower(0, True, 0, 0, "given")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,joules\na,1\n", "no column 'watts'"),
        ("name,watts\na,-1\n", "line 2: '-1'.*negative"),
        ('{"runs": [1]}', "does not hold perwatt's runs"),
        ('{"runs": [\n', "line 2"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
