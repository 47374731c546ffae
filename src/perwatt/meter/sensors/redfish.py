"""A BMC's power reading by Redfish, after DMTF's Chassis, EnvironmentMetrics and Power schemas.

`http.client` knows no proxies and follows no redirects, so a login reaches only the named host.
"""

import base64
import http.client
import json
import ssl
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from perwatt.meter.sensors.background import (
    PATIENCE_S,
    Background,
    RefusedError,
    SensorError,
    polled,
    started,
)
from perwatt.meter.sensors.protocol import Reach, Sample, Survey
from perwatt.meter.sensors.setting import (
    BMC_GAIN,
    BMC_LATE_S,
    BMC_PERIOD_S,
    BMC_UPDATE_S,
    PASSWORD,
    USER,
    Setting,
)

_CHASSIS = "/redfish/v1/Chassis"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LARGEST_REPLY = 1 << 20
_MOST_CHASSIS = 64
_FIRST_PATIENCE_S = 2 * PATIENCE_S  # finding the chassis takes several requests
_CHECK = (
    f"To use Redfish, give a login in {USER} and {PASSWORD}, name the BMC's certificate or its "
    f"issuer with ca=FILE, and if need be the chassis, as in redfish:https://BMC{_CHASSIS}/1."
)


class _Service:
    def __init__(self, connection: http.client.HTTPConnection, login: tuple[str, str] | None):
        self._connection = connection
        self._headers = {"Accept": "application/json", "OData-Version": "4.0"}
        if login:
            token = base64.b64encode(":".join(login).encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {token}"

    def get(self, path: str) -> Any:
        """The resource, or None if there is none."""
        reused = self._connection.sock is not None
        try:
            status, body = self._exchange(path)
        except (ConnectionError, ssl.SSLEOFError):
            if not reused:
                raise
            status, body = self._exchange(path)  # BMCs drop idle connections
        if status in (401, 403):
            raise RefusedError(f"the BMC refused the login (HTTP {status})")
        if status == 404:
            return None
        if status != 200:
            redirect = ", a redirect, which is not followed" * (300 <= status < 400)
            raise SensorError(f"the BMC answered HTTP {status}{redirect}")
        try:
            return json.loads(body)
        except ValueError:
            raise SensorError("the BMC's answer is not JSON") from None

    def _exchange(self, path: str) -> tuple[int, bytes]:
        keep = False
        try:
            self._connection.request("GET", quote(path, safe="/%:"), headers=self._headers)
            with self._connection.getresponse() as reply:
                body = reply.read(_LARGEST_REPLY)
                keep = len(body) < _LARGEST_REPLY
                return reply.status, body
        except ssl.SSLCertVerificationError as error:
            raise SensorError(f"its certificate is not trusted ({error.verify_message})") from None
        except ssl.SSLEOFError:
            raise
        except ssl.SSLError:
            raise SensorError("no TLS connection could be agreed") from None
        finally:
            if not keep:
                self.close()

    def close(self) -> None:
        self._connection.close()


def prepare(setting: Setting) -> Callable[[], Survey]:
    spec = setting.spec("ca", "credentials", reach=Reach.NODE, update_s=BMC_UPDATE_S, gain=BMC_GAIN)
    connect, start = _connector(setting)
    login, period_s = setting.login(), setting.period_s(BMC_PERIOD_S)
    path: str | None = None

    def feed() -> Generator[Sample, None, None]:
        nonlocal path
        with closing(_Service(connect(), login)) as service:
            path = found = path or _locate(service, start)

            def fetch() -> Sample:
                if (watts := _watts(service.get(found))) is None:
                    raise SensorError("the BMC gave no power")
                return Sample(power_w=watts)

            yield from polled(fetch, period_s)()

    return lambda: started(
        Background(spec, feed, stale_s=2 * period_s + BMC_LATE_S), _CHECK, _FIRST_PATIENCE_S
    )


def _connector(setting: Setting) -> tuple[Callable[[], http.client.HTTPConnection], str]:
    """What makes a connection, and the path to start from."""
    address = setting.address
    try:
        url = urlsplit(address if "://" in address else f"https://{address}")
        host, port = url.hostname or "", url.port
        http.client.HTTPConnection(host)  # only checks the name
    except (ValueError, http.client.InvalidURL):
        host = ""
    if not host or url.scheme not in ("http", "https") or url.query:
        raise setting.error("the address is not a plain URL. Write redfish:https://HOST.")
    path = url.path.rstrip("/")
    path = _CHASSIS if path in ("", "/redfish", "/redfish/v1") else path
    if url.scheme == "http":
        if host not in _LOOPBACK:
            raise setting.error("http:// would send the login unprotected. Write https://.")
        return lambda: http.client.HTTPConnection(host, port, timeout=PATIENCE_S), path
    try:
        ca = setting.options.get("ca")
        context = ssl.create_default_context(cafile=ca and Path(ca).expanduser())
    except (OSError, RuntimeError):
        raise setting.error("ca= must name a readable file of PEM certificates.") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that the BMC's own will do
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as before Python 3.13: few BMCs meet it
    return (
        lambda: http.client.HTTPSConnection(host, port, timeout=PATIENCE_S, context=context)
    ), path


def _locate(service: _Service, start: str) -> str:
    """The resource with the node's power. Of several, only that of the one outermost chassis."""
    resource = service.get(start)
    if _watts(resource) is not None:
        return start
    members = _dig(resource, "Members")
    paths = map(_link, members[:_MOST_CHASSIS]) if isinstance(members, list) else None
    chassis = {start: resource} if paths is None else {p: service.get(p) for p in paths if p}
    metered = {path: found for path, one in chassis.items() if (found := _meter(service, one))}
    if len(metered) > 1:
        # An enclosure may hold other nodes too, so go by the chassis that hold a computer.
        holders = [p for p in metered if _dig(chassis[p], "Links", "ComputerSystems")]
        inner = [p for p in holders if _link(_dig(chassis[p], "Links", "ContainedBy")) in holders]
        systems = {_link(s) for p in holders for s in chassis[p]["Links"]["ComputerSystems"]}
        outermost = [path for path in holders if path not in inner]
        if len(systems) != 1 or len(outermost) != 1:
            raise SensorError(f"{len(metered)} chassis report power, so the URL must name one")
        return metered[outermost[0]]
    if not metered:
        raise SensorError("no chassis there reports its power")
    return metered.popitem()[1]


def _meter(service: _Service, chassis: Any) -> str | None:
    links = (_link(_dig(chassis, name)) for name in ("EnvironmentMetrics", "Power"))
    return next((path for path in links if path and _watts(service.get(path)) is not None), None)


def _watts(resource: Any) -> float | None:
    """From EnvironmentMetrics, Power or a Sensor. Power's own mean spans minutes, and is unused."""
    values: list[Any] = [
        _dig(resource, "PowerWatts", "Reading"),
        _dig(resource, "PowerControl", 0, "PowerConsumedWatts"),
        _dig(resource, "Reading") if _dig(resource, "ReadingUnits") == "W" else None,
    ]
    return next((float(v) for v in values if type(v) in (int, float) and v > 0), None)


def _link(reference: Any) -> str | None:
    """The path that a reference gives. One to another host is not taken."""
    path = _dig(reference, "@odata.id")
    local = isinstance(path, str) and path.startswith("/") and not path.startswith("//")
    return str(path).partition("#")[0] if local else None


def _dig(data: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            data = data[key]
    except (LookupError, TypeError):
        return None
    return data
