"""A monitor's latest totals over HTTP: a page, JSON and metrics. Nothing can be changed."""

import ipaddress
import json
import re
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from perwatt.errors import InputError
from perwatt.meter.monitor.client import STATUS_PATH
from perwatt.meter.monitor.totals import Totals
from perwatt.report.metrics import metrics
from perwatt.report.monitor_page import History, page, view

MOST_CLIENTS = 128
_LATE_S = 5.0  # beyond two intervals, after which the totals are not served
_PLACE = re.compile(r"(?:\[(?P<six>[\w:.%]+)\]:|(?P<host>[\w.-]*):)?(?P<port>\d{1,5})", re.ASCII)
_HOST = re.compile(r"(?:\[(?P<six>[^]]+)\]|(?P<host>[^:]+))(?::\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; connect-src 'self'",
}


class Server(socketserver.ThreadingTCPServer):
    """Binds to `[HOST:]PORT` at once, and answers from the first `publish` on."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CLIENTS

    def __init__(self, place: str) -> None:
        match = _PLACE.fullmatch(place)
        if not match or int(match["port"]) > 65535:
            raise InputError(f"Cannot listen on {place!r}. Write PORT or HOST:PORT, as in 9925.")
        self.host = match["six"] or match["host"] or "127.0.0.1"
        self.address_family = socket.AF_INET6 if match["six"] else socket.AF_INET
        self.history = History()
        self.latest: tuple[Totals, float] | None = None
        self._clients: dict[socket.socket, None] = {}  # oldest first
        self._lock = threading.Lock()
        try:
            super().__init__((self.host, int(match["port"])), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {place}: {error.strerror}. "
                "Name an address of this node and a free port, or port 0 for any."
            ) from error
        self.private = _is_loopback(str(self.server_address[0]))
        host = f"[{self.host}]" if match["six"] else self.host
        self.url = f"http://{host}:{self.server_address[1]}"

    def publish(self, totals: Totals) -> None:
        self.history.add(totals)
        earlier, self.latest = self.latest, (totals, time.monotonic())
        if earlier is None:
            threading.Thread(target=self.serve_forever, name="perwatt-http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        """A newcomer displaces the oldest client, so that stalled ones shut nobody out."""
        with self._lock:
            self._clients[request] = None
            if len(self._clients) > MOST_CLIENTS:
                del self._clients[oldest := next(iter(self._clients))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
            request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that left is no news
            super().handle_error(request, client_address)

    def server_close(self) -> None:
        if self.latest:
            self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    server_version, sys_version = "perwatt", ""
    error_content_type = "text/plain; charset=utf-8"
    error_message_format = "%(code)d %(explain)s\n"

    def do_GET(self) -> None:
        assert self.server.latest
        totals, taken_at = self.server.latest
        age_s = time.monotonic() - taken_at
        path = self.path.partition("?")[0]
        if not self._meant_for_us():
            self.send_error(HTTPStatus.FORBIDDEN, explain="Ask for localhost or 127.0.0.1.")
        elif path == "/":
            self._send(_page(), "text/html; charset=utf-8")
        elif path not in ("/metrics", "/view.json", STATUS_PATH):
            self.send_error(HTTPStatus.NOT_FOUND, explain=f"Try /, /metrics or {STATUS_PATH}.")
        elif age_s > 2 * totals.interval_s + _LATE_S:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="The values are out of date.")
        elif path == "/metrics":
            self._send(*metrics(totals, self.headers.get("Accept", "")))
        elif path == STATUS_PATH:
            self._send_json(totals.to_json() | {"age_s": age_s})
        else:
            self._send_json(view(totals, list(self.server.history.points)))

    do_HEAD = do_GET

    def _refuse(self) -> None:
        self.send_response(HTTPStatus.METHOD_NOT_ALLOWED)
        self.send_header("Allow", "GET, HEAD")
        self.end_headers()

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def _meant_for_us(self) -> bool:
        """A web page could otherwise read a loopback port by pointing its own name at it."""
        if not self.server.private:
            return True
        match = _HOST.fullmatch(self.headers.get("Host", "localhost").strip())
        name = (match["six"] or match["host"]).lower() if match else ""
        return name in ("localhost", self.server.host.lower()) or _is_loopback(name)

    def _send_json(self, data: Any) -> None:
        self._send(json.dumps(data, allow_nan=False).encode(), "application/json")

    def _send(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the live view."""


@cache
def _page() -> bytes:
    return page().encode()


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
