"""Monitors on loopback that say what a test tells them to."""

import socket
import time
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from perwatt.meter.monitor.status import NodeStatus, PartStatus, this_boot
from perwatt.meter.monitor.totals import Totals
from perwatt.report.server import Server
from standins.command import PATIENCE_S

AWKWARD = [
    '<img src=x onerror="window.ran=1"></script>[red]',
    "say \"hi\" \\ 'there'",
    'a"} 1\nforged_metric 2\x1b[2J',
    "=1+1",
]


def part(name="package-0", watts=100.0, joules=1000.0, origin="measured", **more):
    return PartStatus(name, origin, joules, watts, 0.9 * watts, 1.1 * watts, **more)


def node(name="n1", *parts, **more):
    usual = {"identity": name, "instance": "first", "boot": this_boot(), "interval_s": 0.1}
    return NodeStatus(name, parts or (part(),), **usual | more)


def totals(*nodes, **more):
    return Totals(1.7e9, nodes, **{"interval_s": 600.0} | more)


class Standin(Server):
    def serve_forever(self):
        super().serve_forever(0.01)

    def say(self, *nodes, **more):
        self.publish(totals(*nodes, **more))


@pytest.fixture
def serve():
    """Starts a monitor that reports the given nodes."""
    with ExitStack() as stack:

        def start(*nodes, port=0, **more):
            server = stack.enter_context(Standin(str(port)))
            server.say(*nodes, **more)
            return server

        yield start


@pytest.fixture
def refusing():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def ask(url, path, method="GET", **headers):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE_S)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def eventually(look):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
