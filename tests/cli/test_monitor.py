import json
import os
import pty
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families
from standins import monitors
from standins.command import PATIENCE_S, PERWATT, run_json
from standins.live_browser import opened
from standins.monitors import AWKWARD, ask, eventually, part
from standins.monitors import refusing as refusing
from standins.monitors import serve as serve
from standins.node import gpu
from standins.node import node as node

from perwatt.cli import main
from perwatt.report import server as server_module

DOWN = monitors.node("gone", part().uncounted(), complete=False, fault="cannot be reached")
NAMED = [monitors.node(name, part(name)) for name in AWKWARD]


def monitor(*arguments):
    return CliRunner().invoke(main, ["monitor", *arguments], catch_exceptions=False)


@contextmanager
def listening(*arguments):
    argv = [*PERWATT, "monitor", "--listen", "0", "--quiet", *arguments]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stderr.readline().split()[-1]
        finally:
            process.kill()


def samples(url):
    families = text_string_to_metric_families(ask(url, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def test_a_pipe_gets_a_line_for_each_update():
    result = monitor("--count", "2", "--interval", "100ms", "--name", AWKWARD[2] + "\udcff")
    assert len(lines := result.stdout.splitlines()) == 2
    assert all("estimated" in line and "\\nforged_metric 2\\x1b" in line for line in lines)


def test_json_lines_until_the_duration_ends():
    result = monitor("--duration", "0.8s", "--interval", "100ms", "--json", "-", "--cap", "1MW")
    last = [json.loads(line) for line in result.stdout.splitlines()][-1]
    assert last["headroom_w"] == pytest.approx(1e6 - last["power_w"])
    assert (last["origin"], last["pue"]) == ("estimated", None)


def test_a_missing_node_is_said_with_the_total_and_the_headroom(serve, refusing):
    urls = ["--follow", serve(monitors.node()).url, "--follow", refusing]
    line = monitor(*urls, "--count", "1", "--cap", "1kW", "--pue", "1.5").stdout
    assert "Power at least 100 W (measured; 1 of 2 nodes missing" in line
    assert "Headroom at most 850 W" in line
    assert "PUE 1.50 (stated" in line


def test_a_facility_meter_of_its_own(serve):
    follow = ["--follow", serve(monitors.node()).url, "--json", "-", "--count", "1"]
    found = json.loads(monitor(*follow, "--facility", "command:echo 130").stdout)
    assert found["pue_source"] == "meter"
    assert found["facility_power_w"] == pytest.approx(130, rel=0.02)


@pytest.mark.parametrize(
    "arguments",
    [
        "--interval 0s",
        "--interval 5",
        "--duration -1s",
        "--cap 0W",
        "--cap 4kWh",
        "--pue 0.9",
        "--pue nan",
        "--listen 70000",
        "--listen http://127.0.0.1:0",
        "--follow no-such-file",
        "--follow ftp://127.0.0.1",
        "--follow http://127.0.0.1:1 --name n",  # refused before anything is asked
        "--meter nonsense",
    ],
)
def test_bad_input_is_refused(arguments):
    result = monitor(*arguments.split(), "--count", "1")
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_busy_port_is_refused(serve):
    result = monitor("--listen", str(serve(monitors.node()).server_address[1]))
    assert (result.exit_code, "already in use" in result.stderr) == (2, True)


def test_names_stay_text_on_a_terminal(serve):
    urls = [word for named in NAMED for word in ("--follow", serve(named).url)]
    ours, theirs = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "200", "LINES": "40"}
    argv, shown = [*PERWATT, "monitor", *urls, "--count", "2", "--interval", "100ms"], b""
    with subprocess.Popen(argv, stdout=theirs, env=environ), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    for text in (b"</script>[red]", b"\\nforged_metric 2\\x1b[2J", b"=1+1", b"400 W", b"\x1b[?25h"):
        assert text in shown
    assert b"\x1b[2J" not in shown


def test_a_monitor_meters_a_run_and_ends_cleanly(node, tmp_path):
    node.gpus([gpu(0, 250.0)])
    latest, still = tmp_path / "latest.json", tmp_path / "still.html"
    with listening("--interval", "100ms", "--json", latest, "--html", still) as (process, url):
        assert url.startswith("http://127.0.0.1:")
        node.gpus(None)
        run = run_json("--", "sleep", "2", env=os.environ | {"PERWATT_METER": url})
        origins = {s.labels["part"]: s.labels["origin"] for s in samples(url) if "part" in s.labels}
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == 0
    assert origins == {"cpu": "estimated", "gpu-0": "measured"}
    parts = {part["name"]: part for part in run["parts"]}
    assert (parts["cpu"]["source"], parts["gpu-0"]["source"]) == ("model", "monitor")
    assert parts["gpu-0"]["low_j"] < 250 * run["time_s"] < parts["gpu-0"]["high_j"]
    assert json.loads(latest.read_text())["origin"] == "mixed"
    assert "gpu-0" in still.read_text()


def test_prometheus_parses_the_metrics_and_names_stay_text(serve):
    url = serve(*NAMED, DOWN, following=True, cap_w=1000.0, stated_pue=1.2).url
    found = samples(url)
    power = {s.labels["node"]: s for s in found if s.name == "perwatt_power_watts"}
    assert {name: (s.labels["part"], s.value) for name, s in power.items()} == {
        name: (name, 100) for name in AWKWARD
    }
    gone = {s.name: s.value for s in found if s.labels.get("node") == "gone"}
    assert (gone["perwatt_node_up"], gone["perwatt_energy_joules_total"]) == (0, 1000)
    rest = {s.name: s for s in found if "node" not in s.labels}
    assert rest["perwatt_total_power_watts"].labels["complete"] == "false"
    assert not {"perwatt_headroom_watts", "perwatt_facility_power_watts", "forged_metric"} & {*rest}
    newer = ask(url, "/metrics", Accept="application/openmetrics-text; version=1.0.0")[1]
    families = list(openmetrics.text_string_to_metric_families(newer))
    assert [sample for family in families for sample in family.samples] == found


def test_only_reads_for_loopback_names_are_served(serve):
    url = serve(monitors.node()).url
    hosts = ["localhost:8000", "[::1]:1", "127.0.0.1", "example.test", "127.0.0.1.example.test", ""]
    assert [ask(url, "/metrics", Host=host)[0] for host in hosts] == [200] * 3 + [403] * 3
    methods = ["HEAD", "POST", "PUT", "DELETE"]
    assert [ask(url, "/status.json", method)[0] for method in methods] == [200, 405, 405, 405]
    assert ask(url, "/page.html")[0] == 404


def test_stale_values_are_not_served(serve, monkeypatch):
    server = serve(monitors.node())
    later = SimpleNamespace(monotonic=lambda: server.latest[1] + 1300)
    monkeypatch.setattr(server_module, "time", later)
    assert [ask(server.url, path)[0] for path in ("/metrics", "/status.json")] == [503, 503]


def test_slow_and_broken_clients_shut_nobody_out(serve, capfd, monkeypatch):
    monkeypatch.setattr(server_module, "MOST_CLIENTS", 8)
    server = serve(monitors.node())
    requests = [b"", b"GET /metr", b"\xff\x00\r\n\r\n", b"GET / HTTP/1.0\r\n\r\n"] * 6
    with ExitStack() as stack:
        for request in requests:
            stack.enter_context(socket.create_connection(server.server_address)).sendall(request)
        assert ask(server.url, "/metrics")[0] == 200
        assert len(server._clients) <= 8
    eventually(lambda: not server._clients)
    assert capfd.readouterr().err == ""


def test_the_live_page_in_a_browser(serve, tmp_path):
    server = serve(monitors.node(AWKWARD[0], part(watts=123.0)), interval_s=0.5)

    def shows(text, *nodes, **more):
        eventually(lambda: server.say(*nodes, interval_s=0.5, **more) or text in tab.text())

    with opened(server.url, tmp_path / "profile") as tab:
        shows("123 W", monitors.node(AWKWARD[0], part(watts=123.0)))
        assert tab.value("document.querySelector('h1').textContent") == AWKWARD[0]
        shows("at most 600 W", *NAMED, DOWN, following=True, cap_w=1000.0)
        names = tab.value(
            "[...document.querySelectorAll('td:first-child')].map(c => c.textContent)"
        )
        assert names == ["gone", *AWKWARD]
        assert tab.value("[!!window.ran, document.querySelectorAll('img').length]") == [False, 0]
        eventually(lambda: tab.value("document.querySelectorAll('#history .js-line').length"))
        server.server_close()
        eventually(lambda: "does not answer" in tab.text())
