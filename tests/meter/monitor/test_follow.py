import json
import socket
import threading
from dataclasses import replace

import pytest
from standins.monitors import eventually, node, part, totals
from standins.monitors import refusing as refusing
from standins.monitors import serve as serve

from perwatt.errors import InputError
from perwatt.meter.monitor.client import Unavailable, fetch
from perwatt.meter.monitor.follow import addresses
from perwatt.meter.monitor.watch import Monitor
from perwatt.meter.sensors.protocol import Reach

ROOM = node("room", part("wall", 450.0, kind="platform", reach=Reach.WALL))
ITS_HOST = node("room", part("acpi", 90.0, kind="platform", source="acpi", reach=Reach.NODE))
TWO = node("a", part(watts=100.0)), node("b", part(watts=200.0))
DOWN = node("c", part().uncounted(), complete=False, fault="cannot be reached")


def until(monitor, wanted):
    return eventually(lambda: wanted(latest := monitor.update()) and latest)


@pytest.mark.parametrize(
    ("nodes", "settings", "expected"),
    [
        (TWO, {}, (None, None, 700, 700)),
        (TWO, {"stated_pue": 1.2}, (1.2, "stated", 640, 640)),
        (TWO, {"facility": ROOM, "stated_pue": 1.2}, (1.5, "meter", 550, 550)),
        (TWO, {"facility": DOWN, "stated_pue": 1.2}, (1.2, "stated", 640, 640)),
        (TWO, {"facility": DOWN}, (None, None, None, None)),
        (TWO, {"facility": node("r", part(origin="estimated"))}, (None, None, None, None)),
        (TWO, {"facility": ITS_HOST}, (None, None, None, None)),
        (TWO, {"facility": node("r", part("psys", kind="platform"))}, (None, None, None, None)),
        ((*TWO, DOWN), {}, (None, None, None, 700)),
        ((*TWO, DOWN), {"stated_pue": 1.2}, (1.2, "stated", None, 640)),
        ((*TWO, DOWN), {"facility": ROOM}, (None, "meter", 550, 550)),
        ((DOWN,), {"stated_pue": 1.2}, (1.2, "stated", None, None)),
    ],
)
def test_pue_and_headroom(nodes, settings, expected):
    found = totals(*nodes, cap_w=1000.0, **settings)
    assert (found.pue, found.pue_source, found.headroom_w, found.most_headroom_w) == expected


def test_nodes_add_up_and_each_counts_once(serve, tmp_path):
    a, b, room = serve(TWO[0]), serve(node("b", part(watts=200.0, origin="estimated"))), serve(ROOM)
    listed = tmp_path / "nodes.txt"
    listed.write_text(f"# rack 1\n{a.url}/metrics\n\n{b.url.removeprefix('http://')}  # b\n")
    alias = a.url.replace("127.0.0.1", "localhost")
    with Monitor([a.url, alias, str(listed)], interval_s=0.1, facility=room.url) as monitor:
        found = until(monitor, lambda latest: latest.pue)
    assert [n.name for n in found.nodes] == ["a", "b"]
    assert (found.power_w, found.origin, found.pue) == (300, "mixed", 1.5)
    assert "counted once" in found.warnings[0]


def test_a_node_goes_down_and_restarts_without_its_energy_falling(serve):
    a, b = serve(TWO[0]), serve(TWO[1])
    with Monitor([a.url, b.url], interval_s=0.1, cap_w=1000.0) as monitor:
        assert until(monitor, lambda latest: latest.complete).headroom_w == 700
        b.say(TWO[1], following=True)
        found = until(monitor, lambda latest: latest.missing == ["b"])
        assert (found.power_w, found.high_w, found.headroom_w) == (100, None, None)
        assert (found.nodes[1].power_w, found.nodes[1].energy_j) == (None, 1000)
        b.say(node("b", part(joules=5.0), instance="second"))
        assert until(monitor, lambda latest: latest.complete).nodes[1].energy_j == 1005


def test_hung_and_absent_nodes_hold_up_no_other(serve, refusing, monkeypatch):
    monkeypatch.setattr("perwatt.meter.monitor.watch.TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        urls = [f"127.0.0.1:{hung.getsockname()[1]}", refusing, serve(TWO[0]).url]
        with Monitor(urls, interval_s=0.1) as monitor:
            found = until(monitor, lambda latest: latest.power_w)
    assert (found.power_w, len(found.missing), found.complete) == (100, 2, False)


def answer(node):
    data = totals(node).to_json() | {"age_s": 0}
    return b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(data).encode()


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"not HTTP\r\n",
        b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n<html>",
        b"HTTP/1.0 200 OK\r\n\r\n[]",
        b"HTTP/1.0 200 OK\r\n\r\n" + b"[" * 10_000,
        answer(node("n", part(watts=float("nan")))),
        answer(node("n", part(watts=-1.0))),
        answer(node("n", part(origin="guessed"))),
        answer(replace(node(), name=7)),
    ],
    ids=lambda reply: str(len(reply)),
)
def test_a_wrong_answer_is_no_value(reply):
    def reply_once():
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=reply_once, daemon=True).start()
        with pytest.raises(Unavailable):
            fetch(f"http://127.0.0.1:{listener.getsockname()[1]}")


def test_no_proxy_is_used(serve, refusing, monkeypatch):
    monkeypatch.setenv("http_proxy", refusing)
    monkeypatch.setenv("no_proxy", "")
    assert fetch(serve(node()).url)[0].power_w == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [("127.0.0.1:1\nftp://x\n", "line 2"), ("# none\n", "names no"), ("http://u:secret@x", "user")],
)
def test_a_bad_list_is_refused(tmp_path, content, message):
    (tmp_path / "nodes").write_text(content)
    with pytest.raises(InputError, match=message) as refusal:
        addresses([str(tmp_path / "nodes")])
    assert "secret" not in str(refusal.value)
