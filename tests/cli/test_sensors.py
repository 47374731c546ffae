import itertools
import json

from click.testing import CliRunner
from standins.node import gpu
from standins.node import node as node

from perwatt.cli import main
from perwatt.meter.inventory import inventory
from perwatt.meter.sampler import Meter
from perwatt.meter.sensors.protocol import Spec, Survey
from perwatt.meter.sensors.replay import Replay


def sensors(*arguments):
    return CliRunner().invoke(main, ["sensors", *arguments], catch_exceptions=False).stdout


def test_everything_found_is_listed_with_its_status_and_fix(node, monkeypatch):
    node.zone("0", "package-0").forbid()
    node.zone("0:0", "core")
    node.zone("0:1", "dram", watts=0)
    node.gpus([gpu(0), gpu(1)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    found = {entry["name"]: entry for entry in json.loads(sensors("--json", "-"))["sensors"]}
    assert {name: entry["status"] for name, entry in found.items()} == {
        "cpu": "estimated",
        "package-0": "unreadable",
        "core-0": "inside",
        "dram-0": "unreadable",
        "gpu-0": "hidden",
        "gpu-1": "measured",
    }
    assert "chmod" in found["package-0"]["remedy"]
    assert (found["gpu-0"]["power_w"], found["gpu-1"]["power_w"] > 0) == (None, True)


def test_a_node_without_sensors_is_told_how_to_get_them():
    text = sensors()
    assert "cpu model estimated" in " ".join(text.split())
    assert text.count("modprobe intel_rapl_msr") == 1


def test_a_mirrored_die_is_shown_as_such():
    dies = [
        Replay(Spec(name, "cpu", "replay", socket=0, mirror_group="0"), energy_j=itertools.count())
        for name in ("die-0", "die-1")
    ]
    counted, copy = inventory(Meter(Survey(dies))).entries
    assert (counted.status, copy.note) == ("measured", "shows the same counter as die-0")


def test_a_named_meter_is_listed_with_its_limits_even_if_the_trial_is_too_short_for_it(node):
    node.gpus([gpu(0)])
    setting = "command,name=wall,update=30s,tolerance=1%:echo 400"
    found = json.loads(sensors("--meter", setting, "--json", "-"))
    (wall,) = (entry for entry in found["sensors"] if entry["name"] == "wall")
    assert (round(wall["power_w"]), wall["update_s"], wall["tolerance"]) == (400, 30, 0.01)
    assert not any("wall" in warning for warning in found["warnings"])
