"""Asking a monitor for its node. `http.client` uses no proxy and follows no redirect."""

import json
from dataclasses import replace
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLContext, create_default_context
from urllib.parse import urlsplit

from perwatt.errors import InputError, PerwattError
from perwatt.meter.monitor.status import FORMAT, NodeStatus, amount

STATUS_PATH = "/status.json"
TIMEOUT_S = 3.0
_LARGEST_ANSWER = 1 << 20


class Unavailable(PerwattError):
    """A monitor gave no usable answer. The message completes "The monitor ..."."""


def address(url: str) -> str:
    """The one spelling of a monitor's URL. HOST:PORT stands for http://HOST:PORT."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if "@" in url:
        raise InputError("A monitor takes no user or password. Write http://HOST:PORT.")
    if not sound or not all("!" <= c <= "~" for c in url.strip()):
        raise InputError(f"{url!r} is not the address of a monitor. Write http://HOST:PORT.")
    path = parts.path.removesuffix(STATUS_PATH).removesuffix("/metrics").rstrip("/")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def fetch(url: str) -> tuple[NodeStatus, float]:
    """The node of the monitor at an `address`, and the seconds since its latest update."""
    body = _get(url + STATUS_PATH)
    try:
        data = json.loads(body)
        if data["format"] != FORMAT:
            raise Unavailable("runs a version of perwatt that this one cannot read")
        if data["following"]:
            raise Unavailable("follows other monitors, and has no node of its own")
        (node,) = data["nodes"]
        return replace(NodeStatus.from_json(node), address=url), amount(data["age_s"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Unavailable("does not answer as perwatt monitor does") from error


def _get(url: str) -> bytes:
    parts = urlsplit(url)
    connection = (
        HTTPSConnection(parts.netloc, timeout=TIMEOUT_S, context=_trusted())
        if parts.scheme == "https"
        else HTTPConnection(parts.netloc, timeout=TIMEOUT_S)
    )
    try:
        connection.request("GET", parts.path)
        with connection.getresponse() as response:
            if response.status == 503:
                raise Unavailable("has stopped updating")
            if response.status != 200:
                raise Unavailable(f"answers with HTTP status {response.status}")
            return response.read(_LARGEST_ANSWER)
    except OSError as error:
        raise Unavailable(f"cannot be reached ({error.strerror or error})") from error
    except (HTTPException, ValueError) as error:
        raise Unavailable("does not answer in HTTP") from error
    finally:
        connection.close()


@cache
def _trusted() -> SSLContext:
    return create_default_context()
