"""Redfish against a BMC on loopback, with resources shaped like DMTF's mock-ups."""

import base64
import http.server
import json
import shutil
import ssl
import subprocess
import threading

import pytest

from perwatt.errors import InputError
from perwatt.meter.sensors import redfish, survey
from perwatt.meter.sensors.setting import Setting

SECRET = "s3cret-Pa55"
CHASSIS = "/redfish/v1/Chassis"
OLD = {"PowerControl": [{"PowerConsumedWatts": 344, "PowerMetrics": {"AverageConsumedWatts": 9}}]}
NEW = {"PowerWatts": {"Reading": 374.0}}


def link(path):
    return {"@odata.id": path}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.asked.append(self.path)
        resource = self.server.resources.get(self.path, 404)
        login = base64.b64encode(f"reader:{SECRET}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            resource = 401
        body = json.dumps(resource).encode()
        self.send_response(resource if isinstance(resource, int) else 200)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = self.server.drops

    def log_message(self, *_):
        pass


class Bmc(http.server.ThreadingHTTPServer):
    drops = False

    def chassis(self, name, links=None, **meters):
        path = f"{CHASSIS}/{name}"
        self.resources[CHASSIS]["Members"].append(link(path))
        self.resources[path] = {kind: link(f"{path}/{kind}") for kind in meters}
        self.resources[path]["Links"] = links or {}
        self.resources |= {f"{path}/{kind}": meter for kind, meter in meters.items()}

    def find(self, path="", trusted=True, host="127.0.0.1"):
        options = f",ca={self.certificate}" * trusted
        return survey(meters=[f"redfish{options}:https://{host}:{self.server_port}{path}"])

    def watts(self, path=""):
        (sensor,) = self.find(path).sensors
        sensor.close()
        return sensor.read().power_w


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bmc "
    words += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out bmc.pem"
    subprocess.run(words.split(), cwd=folder, check=True, capture_output=True)
    return folder / "bmc.pem"


@pytest.fixture
def bmc(certificate, monkeypatch):
    monkeypatch.setenv("PERWATT_BMC_USER", "reader")
    monkeypatch.setenv("PERWATT_BMC_PASSWORD", SECRET)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with Bmc(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.certificate, server.asked = certificate, []
        server.resources = {CHASSIS: {"Members": []}}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("meters", "watts"),
    [
        ({"Power": OLD}, 344),
        ({"Power": OLD, "EnvironmentMetrics": NEW}, 374),
        ({"Power": OLD, "EnvironmentMetrics": {"PowerWatts": {"Reading": None}}}, 344),
    ],
)
def test_the_chassis_that_reports_power_is_found(bmc, meters, watts):
    bmc.chassis("Backplane")
    bmc.chassis("1U", **meters)
    assert bmc.watts() == bmc.watts(f"{CHASSIS}/1U/") == watts


def test_a_url_may_name_the_sensor_itself(bmc):
    bmc.resources["/redfish/v1/Total"] = {"Reading": 412.5, "ReadingUnits": "W"}
    assert bmc.watts("/redfish/v1/Total") == 412.5


def test_of_several_chassis_only_the_computers_own_is_taken(bmc):
    bmc.chassis("GPU", Power=OLD)
    bmc.chassis("Blade1", {"ComputerSystems": [link("/1")]}, EnvironmentMetrics=NEW)
    assert bmc.watts() == 374
    bmc.chassis("Blade2", {"ComputerSystems": [link("/2")]}, EnvironmentMetrics=NEW)
    assert "must name one" in bmc.find().warnings[0]


def test_a_dropped_connection_is_made_again(bmc):
    bmc.drops = True
    bmc.chassis("1", Power=OLD)
    assert bmc.watts() == 344


@pytest.mark.parametrize("how", [{"trusted": False}, {"host": "localhost"}])
def test_no_login_goes_to_an_untrusted_or_misnamed_server(bmc, how):
    assert "not trusted" in bmc.find(**how).warnings[0]
    assert bmc.asked == []


def test_a_refused_login_is_tried_once_and_not_shown(bmc, monkeypatch):
    monkeypatch.setenv("PERWATT_BMC_PASSWORD", f"old-{SECRET}")
    found = bmc.find()
    assert "refused the login" in found.warnings[0]
    assert SECRET not in repr(found)
    assert bmc.asked == [CHASSIS]


def test_redirects_links_to_other_hosts_and_proxies_are_not_followed(bmc, monkeypatch):
    here = f"127.0.0.1:{bmc.server_port}"
    monkeypatch.setenv("https_proxy", f"http://{here}")
    monkeypatch.setenv("no_proxy", "")
    bmc.resources[CHASSIS]["Members"] += [link(f"https://{here}/a"), link(f"//{here}/b")]
    assert "no chassis" in bmc.find().warnings[0]
    bmc.resources[CHASSIS] = 307
    assert "redirect" in bmc.find().warnings[0]
    assert bmc.asked == [CHASSIS, CHASSIS]


def test_plain_http_is_refused_beyond_loopback():
    with pytest.raises(InputError, match="unprotected"):  # preparing makes no connection
        redfish.prepare(Setting.parse("redfish:http://bmc.invalid", {}))
