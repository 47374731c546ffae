"""A page kept open in a real browser, which is driven through a pipe and listens on no port."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

_FLAGS = """headless disable-gpu disable-quic no-first-run disable-sync no-proxy-server
disable-background-networking disable-component-update remote-debugging-pipe""".split()
_NO_NAMES = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"  # so the page is offline
_ON_3_AND_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]


class Tab:
    def __init__(self, process, url):
        self._process, self._calls, self._session = process, 0, {}
        target = self.call("Target.createTarget", url=url)
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            message = json.loads(b"".join(iter(self._byte, b"\0")))
            if message.get("id") == self._calls:
                return message.get("result", {})

    def _byte(self):
        return self._process.stdout.read(1) or pytest.fail("the browser has gone")

    def value(self, script):
        """None while the page is loading."""
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return answer.get("result", {}).get("value")

    def text(self):
        return self.value("document.querySelector('main').textContent") or ""


@contextmanager
def opened(url, profile):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = [*_FLAGS, _NO_NAMES, f"user-data-dir={profile}", *["no-sandbox"] * (os.geteuid() == 0)]
    argv = [*_ON_3_AND_4, browser, *(f"--{flag}" for flag in flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, **pipes, start_new_session=True) as process:
        try:
            yield Tab(process, url)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
