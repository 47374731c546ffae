import json
import os
import statistics
import sys

import pytest
from standins.command import perwatt, run_json
from standins.node import RANGE_J, gpu
from standins.node import node as node

from perwatt.store.runs import find_runs


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def burner(zone, joules):
    """A command that draws energy from a zone. The arithmetic is in microjoules."""
    step, wrap = round(joules * 1e6), round(zone.range_j * 1e6)
    line = f'echo $(( ($(cat "$0") + {step}) % {wrap} )) > "$0.new"; mv "$0.new" "$0"'
    return ["sh", "-c", line, str(zone.file)]


def test_streams_pass_through_byte_for_byte_and_the_summary_goes_to_stderr():
    data = b"\xff\x00 no newline"
    done = perwatt("run", "--", "sh", "-c", "cat; echo mine >&2", input=data, text=False)
    assert (done.returncode, done.stdout) == (0, data)
    assert done.stderr.startswith(b"mine\nEnergy ")


def test_a_measured_run_gives_its_json_and_is_stored(node, tmp_path, monkeypatch):
    command = burner(node.zone("0", "package-0", start_j=RANGE_J - 10), 40)
    for name, value in {"JOB_ID": "4711", "JOB_NAME": "flow", "JOB_NUM_NODES": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    done = perwatt("run", "--json", tmp_path / "out.json", "--name", "solve", "--", *command)
    data = json.loads((tmp_path / "out.json").read_text())
    assert (data["energy_j"], data["origin"], data["exit_status"]) == (
        pytest.approx(40),
        "measured",
        0,
    )
    assert 0 < data["job_energy_j"] <= data["energy_j"]
    assert 2 <= data["uncertainty_j"] < 40
    assert [part["name"] for part in data["parts"]] == ["package-0"]
    assert done.stdout == ""
    assert "(measured)" in done.stderr
    assert "To measure" not in done.stderr
    (run,) = find_runs()
    assert (run.id, run.name, list(run.command)) == (data["id"], "solve", command)
    assert run.slurm[:3] == ("4711", "flow", 1)


def test_an_estimate_is_labelled_and_the_fix_is_given_once(node):
    node.zone("0", "package-0").forbid()
    node.zone("1", "package-1").forbid()
    lines = perwatt("run", "--repeat", "2", "true").stderr.splitlines()
    assert "(estimated; mean of 2 runs)" in lines[0]
    assert not any("measured" in line for line in lines)
    assert sum("chmod" in line for line in lines) == 1


def test_a_gpu_chosen_by_env_is_measured_beside_the_estimated_cpu(node):
    node.gpus([gpu(0, 500), gpu(1, 200)])
    data = run_json("env", "CUDA_VISIBLE_DEVICES=1", "sleep", "0.3")
    cpu, board = data["parts"]
    assert (data["origin"], cpu["origin"], board["name"]) == ("mixed", "estimated", "gpu-1")
    assert board["details"]["integrated_energy_j"] == pytest.approx(200 * data["time_s"])


def test_json_on_stdout_stands_alone_and_later_options_are_the_commands():
    done = perwatt("run", "--json", "-", "echo", "--json", "--repeat", "3", "--help", "--", "x")
    assert json.loads(done.stdout)["repeats"] == 1
    assert done.stderr.startswith("--json --repeat 3 --help -- x\n")


@pytest.mark.parametrize(
    ("code", "status"),
    [("import os; os._exit(7)", 7), ("raise RuntimeError", 1), ("exit(255)", 255)],
)
def test_fault_15_a_failure_is_reported_stored_and_passed_on(code, status):
    done = perwatt(
        "run", "--json", "-", "--", sys.executable, "-S", "-c", f"from sys import *\n{code}"
    )
    assert done.returncode == json.loads(done.stdout)["exit_status"] == status
    assert [run.exit_status for run in find_runs()] == [status]


def test_fault_15_a_daemon_left_behind_holds_nothing_up():
    reader, writer = os.pipe()
    line = f"cat <&{reader} >/dev/null 2>&1 &"
    try:
        assert perwatt("run", "bash", "-c", line, pass_fds=[reader]).returncode == 0
    finally:
        os.close(writer)
        os.close(reader)


def test_commands_that_cannot_start_exit_as_in_a_shell(tmp_path):
    (tmp_path / "data").write_text("not executable")
    for program, status in (("no-such-program", 127), (tmp_path / "data", 126), (tmp_path, 126)):
        done = perwatt("run", program)
        assert (done.returncode, done.stdout) == (status, "")
        assert done.stderr.startswith("Error: Cannot run ")
    assert find_runs() == []


def test_a_script_without_a_first_line_runs_in_the_shell(tmp_path):
    assert perwatt("run", script(tmp_path / "job", 'echo "$1"'), "hello").stdout == "hello\n"


def test_the_command_inherits_exactly_the_callers_descriptors_and_variables(tmp_path):
    environ = {n: os.environ[n] for n in ("PATH", "PERWATT_HOME", "PERWATT_SYSFS")} | {"LANG": "C"}
    with (tmp_path / "extra").open("w") as extra:
        line = "ls /proc/$$/fd; env -u PWD -u SHLVL -u _"
        done = perwatt("run", "sh", "-c", line, pass_fds=[extra.fileno()], env=environ)
        expected = {"0", "1", "2", str(extra.fileno())} | {f"{n}={v}" for n, v in environ.items()}
    assert set(done.stdout.splitlines()) == expected


def test_repeats_show_their_spread(node, tmp_path):
    zone = node.zone("0", "package-0", start_j=10)
    double = 'echo $(( $(cat "$0") * 2 )) > "$0.new"; mv "$0.new" "$0"'
    done = perwatt("run", "--repeat", "3", "--json", "-", "sh", "-c", double, zone.file)
    data = json.loads(done.stdout)
    assert [run["energy_j"] for run in data["runs"]] == pytest.approx([10, 20, 40])
    assert data["energy_j"] == pytest.approx(70 / 3)
    assert data["energy_stdev_j"] == pytest.approx(statistics.stdev([10, 20, 40]))
    assert "standard deviation 15 J, range 10.0 J to 40.0 J" in done.stderr
    assert len(find_runs()) == 3


def test_repeats_stop_at_a_failure_and_leave_it_out_of_the_mean(tmp_path):
    data = run_json("--repeat", "5", "mkdir", tmp_path / "only-once")
    assert (data["exit_status"], data["repeats"], len(data["runs"])) == (1, 1, 2)
    assert data["energy_j"] == data["runs"][0]["energy_j"]
    assert "from 1 of 5 runs" in data["warnings"][0]


def test_a_remote_launcher_makes_the_reading_incomplete(tmp_path):
    done = perwatt("run", "--json", "-", script(tmp_path / "srun", "#!/bin/sh\n"), "-N", "4", "app")
    data = json.loads(done.stdout)
    assert (data["complete"], data["not_covered"][0]["name"]) == (False, "other nodes")
    assert "incomplete)" in done.stderr


@pytest.mark.skipif(
    not os.access(f"/proc/self/task/{os.getpid()}/children", os.R_OK),
    reason="this kernel does not list children",
)
def test_a_launcher_inside_a_script_is_noticed(tmp_path):
    stand_in = script(tmp_path / "ssh", "#!/bin/sh\nsleep 1.2\n")
    assert not run_json(script(tmp_path / "job", f"#!/bin/sh\n{stand_in} far app\n:\n"))["complete"]


def test_srun_on_this_node_is_complete_but_the_share_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "1")
    monkeypatch.setenv("SLURMD_NODENAME", "here")
    data = run_json(script(tmp_path / "srun", "#!/bin/sh\n"), "app")
    assert (data["complete"], data["job_energy_j"]) == (True, None)


def test_a_store_that_cannot_be_written_does_not_fail_the_job(home):
    home.write_text("a file where the folder should be")
    done = perwatt("run", "--repeat", "2", "--json", "-", "true")
    assert (done.returncode, json.loads(done.stdout)["id"]) == (0, None)
    assert done.stderr.count("not stored") == 1


def test_a_run_can_stay_out_of_the_store(home):
    assert perwatt("run", "--no-store", "true").returncode == 0
    assert not home.exists()


def test_readers_that_have_gone_do_not_change_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    done = perwatt("run", "--json", "-", "sh", "-c", "exit 5", stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 5


def test_a_bad_json_path_is_refused_before_the_job_starts(tmp_path):
    done = perwatt("run", "--json", tmp_path / "no/such.json", "touch", tmp_path / "ran")
    assert done.returncode == 2
    assert not (tmp_path / "ran").exists()


def test_closed_streams_matter_only_when_json_needs_one():
    closed = {"preexec_fn": lambda: os.closerange(0, 3)}
    assert perwatt("run", "sh", "-c", "exit 5", **closed).returncode == 5
    assert perwatt("run", "--json", "-", "true", **closed).returncode == 2


def test_finished_repeats_are_reported_when_a_later_one_cannot_start(tmp_path):
    once = tmp_path / "once"
    once.write_text('#!/bin/sh\nrm "$0"\n')
    once.chmod(0o700)
    done = perwatt("run", "--repeat", "3", "--json", "-", "--", str(once))
    assert (done.returncode, json.loads(done.stdout)["repeats"]) == (127, 1)
