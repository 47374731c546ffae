"""Meters that print watts: commands, serial ports and ipmitool."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner
from standins.command import PATIENCE_S, PERWATT, perwatt

from perwatt.cli import main
from perwatt.meter.sensors import background, child, command, configured, ipmi, survey, watts
from perwatt.meter.sensors.protocol import Sample, Spec
from perwatt.meter.sensors.setting import Setting

SECRET = "s3cret-Pa55"
DCMI = """
    Instantaneous power reading:                   312 Watts
    Minimum during sampling period:                 20 Watts
    Average power reading over sample period:      190 Watts
    IPMI timestamp:   Thu Jan  1 00:00:00 2026    Sampling period:   01987200 Seconds.
    Power reading state is:                   activated
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def write(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("options", "line", "expected"),
    [
        ("", " 231.5 ", 231.5),
        ("", "12:00:01 outlet 3: 1.2kW, 230 V", 1200),
        ("", "Power = 95 Watts", 95),
        (",unit=mW", "4200", 4.2),
        (",field=3", "#d,-,88.5,230", 88.5),
        (",field=2", "1700000000  61", 61),
        (",field=apower", '{"id":0, "apower": 8.9, "voltage":237.5}', 8.9),
        (",covers=extra", "0", 0),
        *(("", line, None) for line in ("error 404", "231,5 W", "-3 W", "nan", "0", "")),
        *(("", line, None) for line in ("5 W of 9 W", "12 Wh", "1700000000 61")),
        *(("", line, None) for line in ("1 234 W", "load 12'345.6 W", "1\u202f234 W")),
        *(("", line, 234) for line in ("12:00:01 234 W", "1700000000 234 W", "230.1 234 W")),
        (",field=4", "1,2", None),
    ],
)
def test_a_line_gives_watts_only_if_it_is_plain(options, line, expected):
    assert watts.parser(Setting.parse(f"command{options}:x", {}))(line) == pytest.approx(expected)


def test_settings_divide_at_semicolons_outside_quotes():
    assert configured.split("ipmi; command:awk 'a; b' x\nparts;") == [
        "ipmi",
        "command:awk 'a; b' x",
        "parts",
    ]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        (SECRET, "no known kind"),
        (f"command,password={SECRET}:true", "option is unknown"),
        (f"command:no-such-meter --token {SECRET}", "not found"),
        (f"command:echo '{SECRET}", "quote"),
        ("command:", "not found"),
        ("command,update=5:true", "update must be"),
        ("command,tolerance=0.02:true", "percentage"),
        ("command,covers=rack:true", "covers must be"),
        ("command,name=a/b:true", "name may hold"),
        ("command,name=cpu:echo 5", "belongs to a part"),
        ("command,field=0:true", "count from 1"),
        ("serial,baud=9601:port", "standard rate"),
        ("serial", "device is missing"),
        ("ipmi:-oProxy", "not a host"),
        ("ipmi:127.0.0.1", "login is needed"),
        (f"ipmi:admin:{SECRET}@127.0.0.1", "holds a login"),
        (f"redfish:https://admin:{SECRET}@127.0.0.1", "holds a login"),
        (f"redfish:https://127.0.0.1/?token={SECRET}", "plain URL"),
        ("redfish:https://127.0.0.1:port", "plain URL"),
        ("redfish,ca=missing.pem:https://127.0.0.1", "PEM"),
        ("redfish,credentials=missing:https://127.0.0.1", "USER:PASSWORD"),
    ],
)
def test_a_bad_setting_is_explained_and_not_repeated(setting, advice):
    result = CliRunner().invoke(main, ["sensors", "--meter", setting])
    assert result.exit_code == 2
    assert advice in result.output
    assert SECRET not in result.output


def test_a_command_runs_again_and_again_without_a_shell(script, tmp_path):
    script("plug", 'printf %s "$1" > argument; echo x >> calls; wc -l < calls')
    (sensor,) = survey(meters=["command,update=10ms:plug '$(touch hit);*'"]).sensors
    until(lambda: (sensor.read().power_w or 0) >= 3)
    sensor.close()
    until(lambda: (tmp_path / "argument").read_text() == "$(touch hit);*")


def test_a_meter_sees_neither_blocked_signals_nor_the_bmc_login(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PERWATT_BMC_PASSWORD", SECRET)
    script("plug", "echo ${PERWATT_BMC_PASSWORD:-7}; exec sleep 600")
    (sensor,) = survey(meters=["command,update=1min:plug"]).sensors
    assert sensor.read().power_w == 7
    (child,) = (
        p
        for p in psutil.Process().children()
        if p.cwd() == str(tmp_path) and p.pid != os.getpgid(p.pid)
    )
    child.terminate()
    sensor.close()
    until(lambda: ended(child.pid))


@pytest.mark.parametrize(
    ("body", "reason"),
    [(f"echo {SECRET} >&2; exit 3", "status 3"), (f"echo {SECRET}", "printed no watts")],
)
def test_a_failing_command_is_left_out_and_not_quoted(script, body, reason):
    script("plug", body)
    found = survey(meters=[f"command:plug {SECRET}"])
    assert found.sensors == []
    assert reason in found.warnings[0]
    assert SECRET not in repr(found)


def test_a_hung_command_gives_a_gap_and_is_replaced(script, tmp_path, monkeypatch):
    script("plug", "[ -e pid ] && exec echo 20; sleep 600 & echo $! > pid; echo 10; wait")
    monkeypatch.setattr(command, "PATIENCE_S", 1.5)
    monkeypatch.setattr(command, "LATE_S", 0.3)
    monkeypatch.setattr(command, "started", lambda sensor, *_: sensor)
    sensor = command.prepare(Setting.parse("command,update=10ms:plug", os.environ))()
    assert sensor.wait(PATIENCE_S)
    until(lambda: sensor.read() == Sample())
    until(lambda: sensor.read().power_w == 20)
    sensor.close()
    until(lambda: ended(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_a_meters_processes_end_with_the_run(script, tmp_path, monkeypatch, end):
    script("plug", "trap '' TERM HUP PIPE; sleep 600 & echo $$ $! > pids; echo 230; wait")
    monkeypatch.setenv("PERWATT_METER", "command,update=1min:plug")
    argv = [*PERWATT, "run", "--no-store", "--", "sh", "-c", "echo up; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
        assert not any(map(ended, pids))
        if end == "kill":
            run.send_signal(signal.SIGKILL)
            until(lambda: all(map(ended, pids)))
    until(lambda: all(map(ended, pids)))


def test_a_read_never_waits_for_a_hung_feed():
    release = threading.Event()
    feed = background.polled(lambda: release.wait() and Sample(power_w=5), 0.01)
    sensor = background.Background(Spec("hung", "platform", "test", update_s=60), feed)
    assert sensor.read() == Sample()
    release.set()
    assert sensor.wait(PATIENCE_S)
    thread = sensor._thread
    del sensor
    until(lambda: not thread.is_alive())


def test_a_serial_meter_skips_the_line_that_it_joined_and_may_be_unplugged():
    ours, theirs = os.openpty()
    stop = threading.Event()

    def talk():
        while not stop.wait(0.02):
            with suppress(OSError):
                os.write(ours, b"1.5\r\n231.5\r\n23")

    talker = threading.Thread(target=talk, daemon=True)
    talker.start()
    setting = f"serial,baud=115200,update=20ms:{os.ttyname(theirs)}"
    (sensor,) = survey(meters=[setting]).sensors
    until(lambda: sensor.read().power_w is not None)
    assert sensor.read().power_w in (231.5, None)
    assert "another process" in survey(meters=[setting]).warnings[0]
    stop.set()
    talker.join()
    os.close(ours)
    os.close(theirs)
    until(lambda: sensor.read() == Sample())
    sensor.close()


def test_a_plain_file_is_not_a_serial_port(tmp_path):
    (tmp_path / "log").write_text("1\n2\n")
    assert "not a serial port" in survey(meters=[f"serial:{tmp_path}/log"]).warnings[0]


def test_dcmi_gives_its_instant_line_only_while_activated():
    assert ipmi.parse(DCMI).power_w == 312
    for printed in (DCMI.replace("activated", "deactivated"), DCMI.replace("312", "0"), ""):
        with pytest.raises(background.SensorError):
            ipmi.parse(printed)


def test_ipmitool_runs_only_when_asked(script, tmp_path):
    script("ipmitool", "touch ran")
    survey()
    assert not (tmp_path / "ran").exists()


def test_an_ipmi_password_reaches_only_ipmitools_environment(script, tmp_path, home, monkeypatch):
    record = '[ -e seen ] || echo "$IPMITOOL_PASSWORD|$*" > seen'
    script("ipmitool", f"{record}; cat <<END\n{DCMI}\nEND")
    (tmp_path / "login").write_text(f"reader:{SECRET}\n")
    monkeypatch.setenv("PERWATT_METER", "ipmi,credentials=login:127.0.0.1")
    done = perwatt("run", "--json", "-", "true")
    (part,) = json.loads(done.stdout)["parts"]
    assert (part["name"], part["origin"]) == ("ipmi", "estimated")
    password, arguments = (tmp_path / "seen").read_text().split("|")
    assert password == SECRET
    assert arguments == "-I lanplus -H 127.0.0.1 -p 623 -L USER -U reader -E dcmi power reading\n"
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert SECRET not in done.stdout + done.stderr + stored.decode(errors="replace")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo 404; exit 1", "status 1"),
        ("echo 'now 300 W'; echo 'mean 200 W'", "several values"),
        ("echo 70; printf 70", "several values"),
    ],
)
def test_a_program_that_fails_or_prints_several_values_is_no_meter(
    script, monkeypatch, body, reason
):
    monkeypatch.setattr(child, "_HOLD_S", PATIENCE_S)
    monkeypatch.setattr(command, "PATIENCE_S", PATIENCE_S)
    script("meter", body)
    found = configured.find(["command:meter"], os.environ)
    assert found.sensors == []
    assert reason in found.warnings[0]


def test_every_meter_gets_the_short_host_name(script, monkeypatch):
    named = os.uname_result(("Linux", "n7.cluster.example", "", "", ""))
    monkeypatch.setattr(os, "uname", lambda: named)
    monkeypatch.setattr(command, "PATIENCE_S", PATIENCE_S)
    script("meter", 'test "$1" = n7-pdu && echo 250')
    (sensor,) = configured.find(["command,update=60s:meter {host}-pdu"], os.environ).sensors
    sensor.close()
    assert sensor.read().power_w == 250


@pytest.mark.parametrize(
    ("listed", "warns"),
    [
        ("redfish,ca=site.pem:https://127.0.0.1", True),
        ("command:plug {host}; ipmi:127.0.0.1", True),
        ("command,covers=extra:switch", True),
        ("redfish,ca=site.pem:https://{host}-bmc; ipmi; command:plug", False),
    ],
)
def test_one_device_for_many_nodes_is_warned_of(listed, warns):
    assert len(configured.repeated_on_each_node({"PERWATT_METER": listed})) == warns
