"""Limits are only ever set on a sysfs tree and on the stand-in NVML."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from standins.command import PATIENCE_S, PERWATT, perwatt, python
from standins.node import gpu

from perwatt.errors import InputError
from perwatt.meter.limits import applied, journal, knobs, recover, session

ALL = {"power_limit": ["cpu=90W", "gpu=200W"], "clock": ["cpu=1.2GHz", "gpu=1GHz"]}
HOLDER = f"""
import sys
from perwatt.meter.limits import applied
with applied(**{ALL}):
    print("ready", flush=True)
    sys.stdin.read()
"""


class Rig:
    """Two sockets with memory, two clock policies and two GPUs."""

    def __init__(self, node):
        self.node, self.root = node, node.root
        for place, name in ("0", "package-0"), ("0:0", "dram"), ("1", "package-1"), ("2", "psys"):
            self.fill(
                node.zone(place, name).file.parent,
                constraint_0_name="long_term",
                constraint_0_power_limit_uw=150_000_000,
                constraint_0_max_power_uw=165_000_000,
                constraint_1_name="short_term",
                constraint_1_power_limit_uw=180_000_000,
                enabled=int(place != "1"),
            )
        cpus = self.root / "devices/system/cpu"
        for number in 0, 1:
            self.fill(
                cpus / f"cpufreq/policy{number}",
                cpuinfo_min_freq=800_000,
                cpuinfo_max_freq=3_500_000,
                scaling_min_freq=(800_000, 2_000_000)[number],
                scaling_max_freq=3_000_000,
            )
            (cpus / f"cpu{number}").mkdir()
            (cpus / f"cpu{number}/cpufreq").symlink_to(cpus / f"cpufreq/policy{number}")
            self.fill(self.root, **{f"gpu{number}": '{"limit_mw": 650000, "locked_mhz": null}'})
        self.boards()
        self.earlier = self.state()

    def boards(self, **second):
        files = [str(self.root / f"gpu{number}") for number in (0, 1)]
        self.node.gpus([gpu(0, settings=files[0]), gpu(1, settings=files[1], **second)])

    @staticmethod
    def fill(folder, **files):
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (folder / name).write_text(f"{value}\n")

    def state(self):
        files = (path for path in self.root.rglob("*") if path.is_file() and not path.suffix)
        return {f"{path.parent.name}/{path.name}": path.read_text().strip() for path in files}

    def changed(self):
        return {k: json.loads(v) for k, v in self.state().items() if v != self.earlier.get(k, v)}


@pytest.fixture
def rig(node, tmp_path, monkeypatch):
    monkeypatch.setenv("PERWATT_JOURNAL", str(tmp_path))
    monkeypatch.setattr(session, "_SETTLE_S", 0.01)
    return Rig(node)


@contextmanager
def holding(*argv):
    """A process that holds limits, and its guardian."""

    def interruptible():
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, process_group=0, preexec_fn=interruptible, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        children = psutil.Process(process.pid).children()
        yield process, next(child for child in children if "guardian" in str(child.cmdline()))


def await_end(process):
    deadline = time.monotonic() + PATIENCE_S
    try:
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass


def test_limits_take_effect_on_the_jobs_own_devices_and_are_undone(rig):
    with applied(**ALL, environ={"CUDA_VISIBLE_DEVICES": "1"}) as settings:
        assert rig.changed() == {
            **{f"intel-rapl:{s}/constraint_{c}_power_limit_uw": 90e6 for s in "01" for c in "01"},
            "intel-rapl:1/enabled": 1,
            "policy0/scaling_max_freq": 1_200_000,
            "policy1/scaling_max_freq": 1_200_000,
            "policy1/scaling_min_freq": 1_200_000,
            "sys/gpu1": {"limit_mw": 200_000, "locked_mhz": [990, 990]},
        }
    assert [list(setting.values()) for setting in settings] == [
        [["gpu-1"], 990e6, 1e9, None, False],
        [["package-0", "package-1"], 90, 90, 150, True],
        [["gpu-1"], 200, 200, 650, True],
        [["cpu-0", "cpu-1"], 1.2e9, 1.2e9, 3e9, True],
    ]
    assert rig.changed() == {}
    assert not list(journal.folder().glob("*.jsonl"))


def test_a_bare_value_is_for_the_only_kind_of_device(rig):
    with applied(["100W", "dram=20W"], environ={"CUDA_VISIBLE_DEVICES": ""}) as settings:
        assert [s["parts"] for s in settings] == [["package-0", "package-1"], ["dram-0"]]
    for file in list(rig.root.rglob("scaling_max_freq")):
        file.unlink(missing_ok=True)
    with applied(clock="1.2GHz") as settings:
        assert settings[0]["parts"] == ["gpu-0", "gpu-1"]


@pytest.mark.parametrize(
    ("power_limit", "clock", "second", "message"),
    [
        (["200W"], [], {}, "Write cpu=200W or gpu=200W"),
        (["cpu=90"], [], {}, "unit is missing"),
        (["cpu=0W"], [], {}, "above zero"),
        (["disk=5W"], [], {}, "no device"),
        (["cpu=90W", "cpu=80W"], [], {}, "two limits"),
        (["gpu=200W", "cpu=4186W"], [], {}, "package-0 accepts 1.000 W to 165.0 W"),
        (["cpu=90W", "gpu=50W"], [], {}, "gpu-0 accepts 100.0 W to 700.0 W"),
        (["gpu-2=200W"], [], {}, "it has gpu-0, gpu-1"),
        ([], ["cpu=5GHz"], {}, "800.0 MHz to 3.500 GHz"),
        (["gpu=200W"], [], {"slices": []}, "MIG"),
        (["cpu=90W", "gpu=200W"], [], {"denies": ["limit_mw"]}, "gpu-1 .* needs root"),
        (["cpu=90W"], ["gpu=1GHz"], {"denies": ["locked_mhz"]}, "gpu-1 .* needs root"),
        (["cpu=90W", "gpu=200W"], [], {"ignores": ["limit_mw"]}, "but shows 650000"),
    ],
)
def test_a_refusal_runs_nothing_and_leaves_nothing(rig, power_limit, clock, second, message):
    rig.boards(**second)
    with pytest.raises(InputError, match=message), applied(power_limit, clock):
        pytest.fail("the block ran")
    assert rig.changed() == {}
    assert not list(journal.folder().glob("*.jsonl"))


def test_a_node_without_controls_refuses(node, tmp_path, monkeypatch):
    monkeypatch.setenv("PERWATT_JOURNAL", str(tmp_path))
    with pytest.raises(InputError, match="no RAPL power limit"), applied(["90W"]):
        pass


@pytest.mark.parametrize("failure", [PermissionError(13, "locked by BIOS"), KeyboardInterrupt()])
def test_a_failure_half_way_undoes_the_first_half(rig, monkeypatch, failure):
    write, seen = knobs.FileKnob.write, {}

    def failing(knob, value):
        if "intel-rapl:1" in knob.address and value == 90e6:
            seen.update(rig.changed())
            raise failure
        write(knob, value)

    monkeypatch.setattr(knobs.FileKnob, "write", failing)
    with pytest.raises((InputError, KeyboardInterrupt)), applied(**ALL):
        pytest.fail("the block ran")
    assert seen
    assert rig.changed() == {}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.parametrize("user", ["library", "command"])
def test_fault_18_limits_are_restored_on_every_exit_path(rig, user, name):
    options = ["--power-limit", "cpu=90W", "--clock", "gpu=1GHz"]
    command = [*PERWATT, "run", *options, "sh", "-c", "echo ready; exec cat"]
    argv = command if user == "command" else [sys.executable, "-c", HOLDER]
    with holding(*argv) as (process, guardian):
        assert rig.changed()
        os.killpg(process.pid, getattr(signal, name))
        await_end(guardian)
    assert rig.changed() == {}


def test_the_command_is_not_run_unlimited(rig, tmp_path):
    done = perwatt("run", "--power-limit", "gpu=1W", "touch", str(tmp_path / "ran"))
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "gpu-0 accepts" in done.stderr


def kill_with_guardian():
    with holding(sys.executable, "-c", HOLDER) as (process, guardian):
        guardian.kill()
        await_end(guardian)
        process.kill()


def test_a_later_run_undoes_what_a_killed_guardian_left(rig, caplog):
    kill_with_guardian()
    assert rig.changed()
    with applied(["cpu=80W"]) as settings:
        assert settings[0]["earlier_w"] == 150
    assert rig.changed() == {}
    assert "Restored gpu-0" in caplog.text


def test_recovery_keeps_what_an_administrator_has_set_since(rig):
    kill_with_guardian()
    rig.fill(rig.root / "class/powercap/intel-rapl:0", constraint_0_power_limit_uw=120_000_000)
    assert python("import runpy; runpy.run_module('perwatt.meter.limits')").returncode == 0
    assert rig.changed() == {"intel-rapl:0/constraint_0_power_limit_uw": 120e6}


def test_a_limit_that_cannot_be_undone_is_reported_and_tried_again(rig, caplog):
    with applied(**ALL):
        rig.boards(denies=["limit_mw"])
    assert list(rig.changed()) == ["sys/gpu1"]
    assert "gpu-1 is still limited" in caplog.text
    rig.boards()
    assert recover()
    assert rig.changed() == {}


def test_runs_share_equal_limits_and_the_last_to_leave_restores(rig):
    with ExitStack() as first:
        settings = first.enter_context(applied(**ALL))
        limited = rig.changed()
        with pytest.raises(InputError, match="holds another"), applied(["cpu=80W"]):
            pass
        with applied(**ALL) as shared:
            first.close()
            assert (shared, rig.changed()) == (settings, limited)
    assert rig.changed() == {}


def test_runs_on_different_gpus_are_independent(rig):
    with applied(["gpu-0=200W"]):
        with applied(["gpu=300W"], environ={"CUDA_VISIBLE_DEVICES": "1"}):
            assert len(rig.changed()) == 2
        assert list(rig.changed()) == ["sys/gpu0"]


def test_another_users_run_is_respected(rig, tmp_path):
    (tmp_path / "perwatt-limits-4711").mkdir()
    theirs = journal.Journal(tmp_path / "perwatt-limits-4711")
    with theirs.noting(journal.Entry(f"gpu-power:{gpu(0)['uuid']}", "gpu-0", 1, 2, 200, 99)):
        pass
    with pytest.raises(InputError, match="process id 99"), applied(["gpu=200W"]):
        pass
    theirs.close()
    with applied(["gpu=200W"]):
        pass
    assert rig.changed() == {}


def test_a_journal_folder_that_others_can_write_is_refused(rig):
    journal.folder().chmod(0o777)
    with pytest.raises(InputError, match="PERWATT_JOURNAL"), applied(["cpu=90W"]):
        pass


def test_a_journal_in_a_folder_where_anyone_can_swap_it_is_refused(rig, tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="sticky"), applied(["cpu=90W"]):
        pass
    tmp_path.chmod(0o1777)
    with applied(["cpu=90W"]):
        assert rig.changed()


def test_other_users_can_see_a_journal_whatever_the_umask(rig):
    """Else one would take this run's limit for the earlier value, and leave it behind."""
    usual = os.umask(0o077)
    try:
        with applied(["cpu=90W"]):
            paths = [journal.folder(), *journal.folder().glob("*.jsonl")]
            assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o755, 0o644]
    finally:
        os.umask(usual)


def test_root_keeps_its_journal_where_no_user_can_take_the_name(rig, tmp_path, monkeypatch):
    monkeypatch.delenv("PERWATT_JOURNAL")
    for constant, name in ("_FOR_ROOT", "run"), ("_FOR_USERS", "tmp"):
        monkeypatch.setattr(journal, constant, tmp_path / name)
    assert journal.folder().parent == tmp_path / "tmp"
    journal.folder().chmod(0o777)
    (tmp_path / "run").mkdir()
    with applied(["cpu=90W"]):
        assert len(list(tmp_path.glob("run/*/*.jsonl"))) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_a_user_who_cannot_set_a_limit_cannot_block_one(rig, tmp_path):
    knob = knobs.FileKnob(rig.root / "class/powercap/intel-rapl:0/constraint_0_power_limit_uw")
    (place := tmp_path / "perwatt-limits-4711").mkdir()
    os.chown(place, 4711, 4711)
    theirs = journal.Journal(place)
    for address in knob.address, f"gpu-power:{gpu(0)['uuid']}":
        with theirs.noting(journal.Entry(address, "part", 1, 2, 200, 99)):
            pass
    with applied(["cpu=90W", "gpu=200W"]):
        assert knob.read() == 90_000_000
    (rig.root / "class/powercap/intel-rapl:0/constraint_0_power_limit_uw").chmod(0o664)
    with pytest.raises(InputError, match="process id 99"), applied(["cpu=90W"]):
        pass
    theirs.close()
