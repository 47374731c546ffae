"""`srun perwatt run` and `perwatt run -- srun`, on nodes that a stand-in srun plays."""

import json
import os
import signal
import subprocess
import sys

import pytest
from standins.cluster import cluster as cluster
from standins.cluster import draw, eventually, launch
from standins.command import PERWATT, perwatt, run_json
from standins.node import energies, gpu

from perwatt.runtime.processes import Process
from perwatt.store.runs import find_runs

RUN = [*PERWATT, "run"]
OWN_SHARE = draw("(10 + $SLURM_PROCID)")


def test_four_ranks_on_two_nodes_give_one_record_one_summary_and_one_json(cluster, home):
    done = launch("srun", "--ntasks=4", *RUN, "--json", "-", "sh", "-c", OWN_SHARE)
    data = json.loads(done.stdout)
    (run,) = find_runs()
    assert energies(run.reading) == pytest.approx({"n1/package-0": 21, "n2/package-0": 25})
    assert [part.details["host"] for part in run.reading.parts] == ["n1", "n2"]
    assert (data["id"], data["energy_j"], data["complete"]) == (run.id, pytest.approx(46), True)
    assert [(n["host"], n["ranks"]) for n in data["nodes"]] == [("n1", [0, 1]), ("n2", [2, 3])]
    assert 0 < data["job_energy_j"] <= data["energy_j"]
    assert (done.returncode, done.stderr.count("Energy ")) == (0, 1)
    assert list((home / "launches").iterdir()) == []


def test_the_ranks_gpus_are_united_even_where_each_sees_only_its_own(cluster):
    boards = [gpu(number) for number in range(4)]
    shared = {"STANDIN_GPUS": json.dumps(boards)}
    cluster.tasks(
        shared | {"CUDA_VISIBLE_DEVICES": "0,2"},
        shared | {"CUDA_VISIBLE_DEVICES": f"{boards[2]['uuid']},3"},
        *({"STANDIN_GPUS": json.dumps([gpu(n)]), "CUDA_VISIBLE_DEVICES": "0"} for n in (5, 6)),
    )
    launch("srun", "--ntasks=4", *RUN, "sleep", "0.3")
    (run,) = find_runs()
    metered = [part.details["uuid"] for part in run.reading.parts if "uuid" in part.details]
    assert sorted(metered) == [gpu(number)["uuid"] for number in (0, 2, 3, 5, 6)]
    assert len(run.reading.covered) == len(run.reading.parts)


def test_launches_at_once_do_not_mix(cluster):
    steps = [subprocess.Popen(["srun", *RUN, "--name", name, "true"]) for name in "ab"]
    assert [step.wait() for step in steps] == [0, 0]
    found = sorted((run.name, run.details["ranks"], run.reading.complete) for run in find_runs())
    assert found == [("a", 2, True), ("b", 2, True)]


def test_a_script_that_runs_two_commands_on_each_rank_gives_two_records(cluster):
    script = '"$@" --name a true; "$@" --name b true; :'
    launch("srun", "sh", "-c", script, "script", *RUN)
    found = sorted((run.name, len(run.details["nodes"])) for run in find_runs())
    assert found == [("a", 2), ("b", 2)]


def test_a_failed_and_a_killed_rank_are_named_and_lose_no_earlier_run(cluster):
    perwatt("run", "--name", "earlier", "true")
    fates = f"{draw(5)}; case $SLURM_PROCID in 1) exit 3;; 2) kill -9 $PPID;; esac"
    done = launch("srun", "--ntasks=4", *RUN, "sh", "-c", fates)
    earlier, run = find_runs()
    assert (earlier.name, run.exit_status, run.reading.complete) == ("earlier", 3, False)
    assert (run.details["failed_ranks"], run.details["missing_ranks"]) == ([1], [2])
    assert run.reading.energy_j == pytest.approx(20)
    assert "without the end of rank 2" in done.stderr


def test_a_node_that_is_killed_whole_counts_up_to_its_last_report(cluster, home):
    argv = ["srun", *RUN, "sh", "-c", f"while [ ! -e {home}/go ]; do sleep 0.05; done"]
    with subprocess.Popen(argv) as step:
        seat, _ = eventually(lambda: (s := list(home.glob("launches/*/*/*.json")))[1:] and s)
        os.kill(keeper := int(seat.name.split("_")[1]), signal.SIGKILL)
        eventually(lambda: Process.find(keeper) is None)
        (home / "go").touch()
    (run,) = find_runs()
    assert (step.returncode, run.reading.complete, len(run.details["nodes"])) == (0, False, 2)
    assert "stopped reporting" in " ".join(run.reading.warnings)


def test_a_script_that_meters_one_rank_does_not_wait_for_ranks_that_have_ended(
    cluster, monkeypatch
):
    monkeypatch.setenv("STANDIN_NODES", json.dumps([cluster.nodes["n1"]]))
    monkeypatch.setenv(
        "PERWATT_RANK_WAIT", "1h" if Process.find(os.getpid()).children is not None else "1s"
    )
    launch("srun", "--ntasks=3", "sh", "-c", '[ $SLURM_PROCID != 0 ] || "$@"; :', "-", *RUN, "true")
    assert [run.details["missing_ranks"] for run in find_runs()] == [[1, 2]]


def test_without_a_shared_folder_each_node_says_what_it_lacks(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("PERWATT_RANK_WAIT", "0.1s")
    cluster.set("n2", PERWATT_HOME=str(tmp_path / "local"))
    done = launch("srun", *RUN, "true")
    (run,) = find_runs()
    assert (run.reading.complete, run.details["missing_ranks"]) == (False, [1])
    assert done.stderr.count("a folder that all nodes share") == 2


def test_a_folder_that_cannot_be_written_does_not_fail_the_job(cluster, home):
    home.write_text("a file where the folder should be")
    done = launch("srun", *RUN, "true")
    assert (done.returncode, done.stderr.count("cannot be used to meet them")) == (0, 2)


def test_a_nested_run_meters_alone_and_waits_for_nobody(cluster):
    inner = f'[ $SLURM_PROCID = 1 ] || "{sys.executable}" -m perwatt run --name inner true'
    launch("srun", *RUN, "--name", "outer", "sh", "-c", inner)
    inner, outer = find_runs()
    assert (inner.name, "nodes" in inner.details, outer.details["ranks"]) == ("inner", False, 2)


@pytest.mark.parametrize(
    "form", [["srun", "--ntasks=4", *RUN, "OPTIONS"], [*RUN, "OPTIONS", "srun"]]
)
def test_baseline_markers_and_meters_act_once_on_each_node(cluster, tmp_path, monkeypatch, form):
    monkeypatch.setenv("PERWATT_MARKER_BEAT", "1ms")
    meter = tmp_path / "meter"
    meter.write_text(f'#!/bin/sh\necho "$1" >> {meter}.log\nwhile echo 50; do sleep 0.05; done\n')
    meter.chmod(0o755)
    options = ["--baseline", "0.2s", "--markers", "--meter", f"command:{meter} {{host}}"]
    argv = [word for one in form for word in (options if one == "OPTIONS" else [one])]
    launch(*argv, "sleep", "0.2")
    (run,) = find_runs()
    assert sorted((tmp_path / "meter.log").read_text().split()) == ["n1", "n2"]
    assert [len(node["markers"]) for node in run.details["nodes"]] == [2, 2]
    assert all("idle_energy_j" in node for node in run.details["nodes"])


@pytest.mark.parametrize("ranks_first", [True, False])
def test_a_power_limit_holds_on_every_node_and_is_undone(cluster, tmp_path, ranks_first):
    limits = [zone.file.with_name("constraint_0_power_limit_uw") for zone in cluster.zones.values()]
    for host, limit in zip(cluster.zones, limits, strict=True):
        cluster.set(host, PERWATT_JOURNAL=str(tmp_path / host), LIMIT=str(limit))
        limit.write_text("150000000\n")
        limit.with_name("constraint_0_name").write_text("long_term\n")
        limit.with_name("enabled").write_text("1\n")
    words = [["srun", "--ntasks=4"], [*RUN, "--power-limit", "cpu=90W"]][
        :: 1 if ranks_first else -1
    ]
    done = launch(*words[0], *words[1], "sh", "-c", 'echo $(cat "$LIMIT")')
    assert done.stdout.split() == ["90000000"] * 4
    assert [int(limit.read_text()) for limit in limits] == [150_000_000] * 2
    nodes = find_runs()[0].details["nodes"]
    assert [node["limits"][0]["power_limit_w"] for node in nodes] == [90, 90]


@pytest.mark.parametrize("option", [["--repeat", "2"], ["--meter", "nonsense"], ["--clock", "x"]])
def test_a_bad_option_stops_every_rank_before_its_command(cluster, tmp_path, option):
    done = launch("srun", *RUN, *option, "touch", tmp_path / "ran")
    assert (done.returncode, done.stderr.count("Error: ")) == (2, 2)
    assert not (tmp_path / "ran").exists()


def test_wrapping_srun_samples_every_allocated_node_in_each_repeat(cluster):
    data = run_json("--repeat", "2", "srun", "--ntasks=4", "sh", "-c", OWN_SHARE)
    assert (data["energy_j"], data["complete"]) == (pytest.approx(46), True)
    assert [part["details"]["host"] for part in data["parts"]] == ["n1", "n2"]
    assert [run.reading.energy_j for run in find_runs()] == pytest.approx([46, 46])


def test_a_node_without_a_sampler_is_missing_from_the_total(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_PIDS", str(tmp_path / "pids"))
    monkeypatch.setenv("PERWATT_SAMPLER_WAIT", "3s")
    kill = f"kill -9 $(cut -d' ' -f2 {tmp_path}/pids)"
    data = run_json("--all-nodes", "sh", "-c", kill)
    assert [node["host"] for node in data["nodes"]] == ["n1"]
    assert (data["complete"], data["not_covered"][0]["name"]) == (False, "n2")


def test_the_job_runs_when_slurm_refuses_the_samplers(cluster, monkeypatch):
    monkeypatch.setenv("STANDIN_NO_OVERLAP", "srun: unrecognized option '--overlap'")
    data = run_json("srun", "true")
    assert (data["exit_status"], data["complete"]) == (0, False)
    assert "unrecognized option" in data["warnings"][0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_samplers_end_however_the_wrapper_does(cluster, tmp_path, monkeypatch, number):
    monkeypatch.setenv("STANDIN_PIDS", str(tmp_path / "pids"))
    argv = [*RUN, "--all-nodes", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(number)
        assert wrapper.wait() == -number
    samplers = map(int, (tmp_path / "pids").read_text().split())
    for pid in samplers:
        eventually(lambda pid=pid: Process.find(pid) is None)
    assert len(find_runs()) == (number == signal.SIGTERM)


def test_a_baseline_and_markers_on_one_node(cluster, monkeypatch):
    monkeypatch.setenv("PERWATT_MARKER_BEAT", "1ms")
    done = perwatt("run", "--baseline", "0.1s", "--markers", "--json", "-", "true")
    data = json.loads(done.stdout)
    assert data["idle_energy_j"] + data["dynamic_energy_j"] == pytest.approx(data["energy_j"])
    before, after = data["details"]["markers"]
    assert before["end_s"] <= data["started_at_s"] <= after["start_s"]
    assert "\nDynamic " in done.stderr


@pytest.mark.parametrize("wall_w", [900, 9])
def test_other_ranks_gpus_count_only_if_the_nodes_meter_gives_way(cluster, wall_w):
    cluster.tasks(*({"STANDIN_GPUS": json.dumps([gpu(number)])} for number in range(4)))
    meter = f"command,update=100ms:sh -c 'while echo {wall_w}; do sleep 0.05; done'"
    launch("srun", "--ntasks=4", *RUN, "--meter", meter, "sleep", "1")
    (run,) = find_runs()
    uuids = {part.details.get("uuid") for part in run.reading.parts} - {None}
    walls = [part for part in run.reading.parts if part.source == "command"]
    assert len(uuids) == 4 - 2 * len(walls)  # under load, even a sound meter may have a gap
    assert wall_w == 900 or not walls
