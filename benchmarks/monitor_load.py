"""CPU time and memory of `perwatt monitor`: alone, scraped, and following many nodes.

python -m benchmarks.monitor_load [SECONDS] [NODES]
"""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import psutil

from perwatt.meter.monitor.client import fetch
from perwatt.meter.monitor.totals import Totals
from perwatt.report.server import Server


@contextmanager
def monitor(*arguments):
    argv = [sys.executable, "-m", "perwatt", "monitor", "--listen", "0", *arguments]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, **streams) as child:
        try:
            yield psutil.Process(child.pid), child.stderr.readline().split()[-1]
        finally:
            child.terminate()


def report(label, process, seconds, each_second=lambda: None):
    began, before = time.monotonic(), sum(process.cpu_times()[:2])
    for _ in range(seconds):
        each_second()
        time.sleep(1)
    share = (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)
    print(f"{label:32}{share:7.2%} of a core{process.memory_info().rss / 2**20:6.0f} MiB")


class Quiet(Server):
    """Many of these share one process, so each sleeps until it is asked."""

    def serve_forever(self, poll_interval=None):
        while True:
            self.handle_request()

    def shutdown(self):
        """Its thread ends with the process."""


def main(seconds=30, nodes=300):
    with monitor() as (process, url):
        report("This node", process, seconds)
        report("This node, asked each second", process, seconds, lambda: fetch(url))
        node = fetch(url)[0]
    with ExitStack() as stack:
        follow = []
        for name in (f"n{number:03}" for number in range(nodes)):
            server = stack.enter_context(Quiet("0"))
            server.publish(Totals(time.time(), (replace(node, name=name, identity=name),), 3600.0))
            follow += ["--follow", server.url]
        with monitor(*follow) as (process, _):
            report(f"Following {nodes} nodes", process, seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
