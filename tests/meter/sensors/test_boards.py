"""Jetson, Grace, ACPI, Cray and perf, on sysfs trees."""

import errno
import os
import shutil
import struct
import types

import pytest
from standins.node import energies, every, gpu

from perwatt.meter.sensors import acpi, cray, perf, survey


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(acpi, "_PATIENCE_S", 60)


def ina3221(node, number, **rails_w):
    files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "curr4_input": 9999}
    for channel, (label, watts) in enumerate(rails_w.items(), 1):
        files[f"in{channel}_label"], files[f"in{channel}_input"] = label, 5000
        files[f"curr{channel}_input"] = round(watts * 200)
    return node.write(f"class/hwmon/hwmon{number}", **files)


def power_meter(node, number, watts, label="", interval_ms=50, **more):
    return node.write(
        f"class/hwmon/hwmon{number}/device",
        name="power_meter",
        power1_oem_info=label,
        power1_average=round(watts * 1e6),
        power1_average_interval=interval_ms,
        **more,
    )


def test_a_jetsons_total_stands_for_its_rails(node):
    ina3221(node, 1, VDD_IN=7, VDD_CPU_GPU_CV=3, VDD_SOC=1.5)
    node.gpus([gpu(0, counter_w=None, instant_w=None, average_w=None)])
    reading = node.play(every(0.1, 2))
    assert energies(reading) == pytest.approx({"module": 14})
    assert reading.part("module").details["includes_j"] == pytest.approx({"vdd_cpu_gpu_cv": 6})
    assert [missing.name for missing in reading.not_covered] == ["rest of node"]
    assert reading.remedies == ()


def test_an_agx_orin_adds_three_rails_and_not_the_fourth(node):
    ina3221(node, 1, VDD_GPU_SOC=20, VDD_CPU_CV=5, VIN_SYS_5V0=6)
    ina3221(node, 2, NC=0, VDDQ_VDD2_1V8AO=2)
    assert energies(node.play(every(0.1, 1))) == pytest.approx({"module": 31})


def test_an_old_jetson_gives_milliwatts(node):
    rails = {"rail_name_0": "POM_5V_IN", "in_power0_input": 4200}
    rails |= {"rail_name_1": "POM_5V_GPU", "in_power1_input": 0}
    rails |= {"rail_name_2": "POM_5V_CPU", "in_power2_input": 900}
    node.write("bus/i2c/drivers/ina3221x/6-0040/iio:device0", **rails)
    reading = node.play(every(0.1, 1))
    assert (energies(reading), reading.warnings) == (pytest.approx({"module": 4.2}), ())


def test_another_boards_monitor_is_not_taken_for_the_node(node):
    ina3221(node, 0, FAN=2)
    assert node.play([0, 1]).covered == {"cpu"}


def grace_hopper(node):
    node.gpus([gpu(0, 400), gpu(1, 100)])
    rails_w = {"Module": 450, "Grace": 120, "CPU": 80, "SysIO": 1}
    return [
        power_meter(node, 4 * socket + place, watts, f"{rail} Power Socket {socket}")
        for socket in (0, 1)
        for place, (rail, watts) in enumerate(rails_w.items())
    ]


def test_nvml_is_never_added_to_a_grace_module(node):
    grace_hopper(node)
    reading = node.play(every(0.05, 1))
    assert energies(reading) == pytest.approx({"module-0": 450, "module-1": 450})
    inside = {"grace-0": 120, "grace-1": 120, "gpu-0": 400, "gpu-1": 100}
    assert reading.part("module-1").details["group_includes_j"] == pytest.approx(inside)


def test_one_failed_module_hands_the_whole_node_to_the_parts(node):
    (grace_hopper(node)[4] / "power1_average").unlink()
    reading = node.play(every(0.05, 1))
    assert reading.covered == {"grace-0", "grace-1", "gpu-0", "gpu-1"}
    assert "module-1 gave no reading" in reading.warnings[0]
    assert [missing.name for missing in reading.not_covered] == ["rest of node"]


def test_an_acpi_meter_declares_its_own_interval_and_accuracy(node):
    power_meter(node, 0, 310, interval_ms=4000, power1_accuracy="90.0%")
    (sensor,) = survey().sensors
    assert (sensor.spec.update_s, sensor.spec.gain) == pytest.approx((4, 0.1))
    assert sensor.read().power_w == pytest.approx(310)


@pytest.mark.parametrize("meter", [{"watts": 0}, {"watts": 12, "power1_is_battery": 1}])
def test_a_dead_acpi_meter_or_a_battery_is_passed_over_quietly(node, meter):
    power_meter(node, 0, **meter)
    assert (survey().sensors, survey().warnings) == ([], [])


def cray_node(node, /, start_j=5_000_000, **parts_w):
    def show(now):
        for stem, watts in parts_w.items():
            stem = "" if stem == "node" else f"{stem}_"
            joules = watts and round(start_j + watts * now)
            lines = {f"{stem}energy": f"{joules} J 17 us", f"{stem}power": f"{watts} W 17 us"}
            node.write("cray/pm_counters", raw_scan_hz=10, **lines)

    show(0)
    return show


def test_a_cray_nodes_counter_includes_everything(node):
    node.zone("0", "package-0").forbid()
    node.gpus([gpu(0, 300)])
    show = cray_node(node, node=900, cpu=200, memory=80, accel0=310)
    reading = node.play(every(0.1, 2), show, node_cpus=2, job_cpus=1)
    assert energies(reading) == pytest.approx({"node": 1800})
    inside = {"gpu-0": 600, "cray-cpu": 400, "cray-memory": 160}
    assert reading.part("node").details["includes_j"] == pytest.approx(inside)
    assert reading.job_energy_j == pytest.approx(600 + 1200 / 2)
    assert (reading.not_covered, reading.remedies, reading.warnings) == ((), (), ())


def test_a_crays_parts_stand_in_where_nothing_finer_reads(node):
    node.pci_device("amdgpu")
    show = cray_node(node, node=900, cpu=200, memory=80, accel0=310, accel1=0)
    reading = node.play(every(0.1, 1), show, meters=["parts"])
    assert energies(reading) == {"cray-cpu": 200, "cray-memory": 80, "cray-accel0": 310}
    assert [missing.name for missing in reading.not_covered] == ["rest of node"]


def test_a_cray_counter_that_restarts_is_not_taken_for_a_wrap(node):
    after = cray_node(node, start_j=-4000, node=900)
    before = cray_node(node, node=900)
    reading = node.play(every(0.1, 10), lambda now: (before if now < 5 else after)(now))
    assert reading.low_j < 9000 < reading.high_j
    assert reading.energy_j == pytest.approx(9000, rel=0.02)
    assert reading.warnings


@pytest.mark.parametrize("fault", ["freezes", "vanishes"])
def test_a_cray_controller_that_stops_leaves_a_gap(node, monkeypatch, fault):
    show, clock = cray_node(node, node=900), [0.0]
    monkeypatch.setattr(cray, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))

    def event(now):
        clock[0] = now
        if now <= 10:
            show(now)
        elif fault == "vanishes":
            shutil.rmtree(node.root / "cray", ignore_errors=True)

    reading = node.play(every(0.25, 30), event)
    assert not reading.complete
    assert reading.energy_j < 900 * 13 < 900 * 30 < reading.high_j


@pytest.fixture
def events(node):
    unit = node.write("bus/event_source/devices/power", type=23, cpumask="0,18")
    for name, number in {"cores": 1, "pkg": 2, "ram": 3}.items():
        scale = "2.3283064365386962890625e-10"
        files = {f"energy-{name}": f"event=0x0{number}", f"energy-{name}.scale": scale}
        node.write(unit / "events", **files)
    for socket, cpu in enumerate((0, 18)):
        node.write(f"devices/system/cpu/cpu{cpu}/topology", physical_package_id=socket)


def test_perf_is_used_where_powercap_is_unreadable(node, events, monkeypatch, tmp_path):
    node.zone("0", "package-0").forbid()

    def open_event(unit_type, config, cpu):
        watts = {(23, 2): 100 + cpu, (23, 3): 10}[unit_type, config]
        counts = tmp_path / f"{config}-{cpu}"
        counts.write_bytes(struct.pack("=3Q", *(second * watts << 32 for second in range(3))))
        return os.open(counts, os.O_RDONLY)

    monkeypatch.setattr(perf, "open_event", open_event)
    reading = node.play([0, 1, 2])
    assert energies(reading) == {"package-0": 200, "package-1": 236, "dram-0": 20, "dram-1": 20}
    assert (reading.origin, reading.remedies) == ("measured", ())


def test_perf_is_left_alone_where_powercap_reads(node, events, monkeypatch):
    node.zone("0", "package-0", watts=50)
    monkeypatch.delattr(perf, "open_event")
    assert node.play([0, 1]).part("package-0").source == "rapl"


def test_a_refusal_by_perf_names_its_remedy(node, events, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(perf, "open_event", refuse)
    reading = node.play([0, 1])
    assert reading.origin == "estimated"
    assert any("perf_event_paranoid" in remedy for remedy in reading.remedies)
