"""NVIDIA boards through a stand-in NVML. `fault_N` marks a fault reported of other tools."""

import time
from types import SimpleNamespace

import pytest
from standins.node import energies, every, gpu

from perwatt.meter.sampler import Meter
from perwatt.meter.sensors import nvml, survey

SLICED = gpu(1, 140, slices=[{"uuid": "MIG-aaaa-1", "size": 3}, {"uuid": "MIG-aabb-2", "size": 1}])


def metered():
    return sorted(int(sensor.spec.name.removeprefix("gpu-")) for sensor in survey().sensors)


def test_a_measured_gpu_beside_an_estimated_cpu_is_mixed(node):
    node.gpus([gpu(0, 300)])
    reading = node.play(every(0.1, 10))
    assert reading.origin == "mixed"
    assert {p.name: p.origin for p in reading.parts} == {"cpu": "estimated", "gpu-0": "measured"}
    board = reading.part("gpu-0")
    assert board.energy_j == pytest.approx(3000)
    assert board.high_j == pytest.approx((3000 + 30) * 1.07)
    assert board.trace.power_w == pytest.approx([300] * 100)
    assert reading.warnings == ()


@pytest.mark.parametrize(
    ("visible", "expected", "warns"),
    [
        (None, list(range(8)), False),
        ("5", [5], False),
        ("6, 2", [2, 6], False),
        ("3,3", [3], False),
        ("1,", [1], False),
        ("", [], False),
        ("-1", [], False),
        ("NoDevFiles", [], False),
        ("0,2,-1,1", [0, 2], False),
        ("0,8,1", [0], True),
        ("1,junk,2", [1], True),
        (gpu(4)["uuid"], [4], False),
        ("GPU-7c0f,GPU-2C0FFEE0", [2, 7], False),
        ("GPU-", [], True),
        ("GPU-3c,GPU-ffff,GPU-1c", [3], True),
        ("MIG-unheard-of", [], True),
    ],
)
def test_fault_8_only_visible_boards_are_charged(node, monkeypatch, visible, expected, warns):
    node.gpus([gpu(number) for number in range(8)])
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert metered() == expected
    assert bool(survey().warnings) == warns


def test_fault_8_indices_follow_the_bus_and_not_nvml(node, monkeypatch):
    node.gpus([gpu(0, bus=0xC1), gpu(1, bus=0x3B)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert metered() == [1]


def test_fault_8_unlike_boards_are_numbered_fastest_first_unless_told(node, monkeypatch):
    node.gpus([gpu(0, model="Quadro P400", cores=256), gpu(1)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert metered() == [1]
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in survey().warnings[0]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert (metered(), survey().warnings) == ([0], [])


def test_fault_8_boards_that_a_cgroup_hides_have_no_index(node, monkeypatch):
    node.gpus([gpu(0, refuses=4), gpu(1)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert metered() == [1]
    assert node.play(every(0.1, 1)).not_covered == ()


@pytest.mark.parametrize(
    ("visible", "sevenths"),
    [
        ("MIG-aaaa-1", 3),
        ("MIG-aab", 1),
        ("MIG-aaaa-1,MIG-aabb-2", 4),
        (f"MIG-{SLICED['uuid']}/1/0", 2),
        ("MIG-GPU-1c0f/1/0", 2),
    ],
)
def test_fault_9_a_mig_slice_reports_its_board_once_as_shared(node, monkeypatch, visible, sevenths):
    node.gpus([gpu(0), SLICED])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    reading = node.play(every(0.1, 1))
    assert reading.covered == {"cpu", "gpu-1"}
    board = reading.part("gpu-1")
    assert (board.shared, board.energy_j) == (True, pytest.approx(140))
    assert board.job_energy_j == pytest.approx(20 * sevenths)


def test_fault_9_a_slice_that_its_board_does_not_list_is_found_by_uuid(node, monkeypatch):
    node.gpus([gpu(0), gpu(1, unlisted_slices=["MIG-cccc"])])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-cccc")
    assert [(s.spec.name, s.spec.shared) for s in survey().sensors] == [("gpu-1", True)]


def test_fault_11_a_counter_that_disagrees_with_power_is_flagged_and_both_are_kept(node):
    node.gpus([gpu(0, 65.4, counter_w=37.4)])
    reading = node.play(every(0.1, 5))
    board = reading.part("gpu-0")
    assert board.details["counter_energy_j"] == board.energy_j == pytest.approx(187)
    assert board.details["integrated_energy_j"] == pytest.approx(327)
    assert board.high_j > 327
    assert "disagree" in reading.warnings[0]


def test_sparse_samples_of_a_pulsed_load_raise_no_false_alarm(node):
    (board,) = node.gpus([gpu(0, 300)]).boards
    reading = node.play(every(1, 3), lambda now: board.update(instant_w=500 if now == 1 else 100))
    assert reading.warnings == ()
    assert reading.part("gpu-0").trace.power_w == pytest.approx([300] * 3)


@pytest.mark.parametrize("start_s", [0.01, 0.098])
def test_a_span_shorter_than_the_update_is_an_estimate_and_never_zero(node, start_s):
    """The counter gains nothing in the first case, and twenty times too much in the second."""
    node.gpus([gpu(0, 300)])
    reading = node.play([start_s, start_s + 0.005])
    board = reading.part("gpu-0")
    assert (board.origin, board.energy_j) == ("estimated", pytest.approx(1.5))
    assert (board.low_j, board.high_j) == (0, pytest.approx(700 * 0.005))
    assert "too short for gpu-0" in reading.warnings[0]


def test_a_short_span_without_any_power_value_is_not_covered(node):
    node.gpus([gpu(0, instant_w=None, average_w=None)])
    reading = node.play([0.01, 0.02])
    assert reading.covered == {"cpu"}
    assert "shorter than the sensor's update" in reading.not_covered[0].reason


@pytest.mark.parametrize("end_s", [0.11, 0.19, 0.25, 0.49, 1.03])
@pytest.mark.parametrize("start_s", [0.0, 0.009])
def test_the_interval_holds_the_truth_at_any_phase(node, start_s, end_s):
    node.gpus([gpu(0, 300)])
    board = node.play([start_s, end_s]).part("gpu-0")
    assert board.origin == "measured"
    assert board.low_j <= 300 * (end_s - start_s) <= board.high_j


def test_a_board_without_a_counter_has_its_power_integrated(node):
    (board,) = node.gpus([gpu(0, counter_w=None, instant_w=None, model="Tesla P100")]).boards
    reading = node.play(every(0.1, 10), lambda now: board.update(average_w=50 + 10 * now))
    assert reading.part("gpu-0").energy_j == pytest.approx(1000)
    assert (reading.part("gpu-0").origin, reading.warnings) == ("measured", ())
    assert reading.part("gpu-0").details["counter_energy_j"] is None


def test_a_long_gap_between_power_values_widens_the_interval(node):
    node.gpus([gpu(0, counter_w=None)])
    reading = node.play([0, 0.1, 9.9, 10])
    assert reading.part("gpu-0").uncertainty_j > 980
    assert "interpolated" in reading.warnings[0]


def test_the_instant_field_is_preferred_to_the_average(node):
    node.gpus([gpu(0, counter_w=None, instant_w=400, average_w=100)])
    assert energies(node.play(every(0.1, 1)))["gpu-0"] == pytest.approx(400)


def test_a_stuck_counter_gives_way_to_power(node):
    node.gpus([gpu(0, 80, counter_w=0)])
    reading = node.play(every(0.1, 2))
    assert energies(reading)["gpu-0"] == pytest.approx(160)
    assert "stopped, jumped or fell back" in reading.warnings[0]


@pytest.mark.parametrize("reset_at", [1001, -1000])
def test_a_counter_that_resets_or_leaps_loses_and_adds_nothing(node, reset_at):
    (board,) = node.gpus([gpu(0, 80)]).boards
    reading = node.play(every(0.1, 2), lambda now: now == 1 and board.update(reset_at=reset_at))
    assert energies(reading)["gpu-0"] == pytest.approx(160)


def test_a_board_that_falls_off_the_bus_leaves_a_gap(node):
    (board,) = node.gpus([gpu(0, 80)]).boards
    reading = node.play(every(0.1, 10), lambda now: board.update(lost=now > 4))
    assert energies(reading)["gpu-0"] == pytest.approx(320)
    assert not reading.complete
    assert reading.part("gpu-0").high_j > 800


def test_boards_without_a_reading_are_listed_as_not_covered(node):
    mute = gpu(1, counter_w=None, instant_w=None, average_w=None)
    node.gpus([gpu(0), mute, gpu(2, refuses=15)])
    node.pci_device("amdgpu")
    reading = node.play(every(0.1, 1))
    assert reading.covered == {"cpu", "gpu-0"}
    assert {m.name for m in reading.not_covered} == {"gpu-1", "gpu-2", "gpu at 0000:3b:00.0"}


def test_a_broken_driver_matters_only_where_there_is_a_board(node):
    assert node.play([0, 1]).not_covered == ()
    node.pci_device("nvidia")
    reading = node.play([0, 1])
    assert [missing.name for missing in reading.not_covered] == ["gpu"]
    assert any("nvidia-smi" in remedy for remedy in reading.remedies)


def test_a_costly_counter_is_left_out_of_most_polls(node):
    (board,) = node.gpus([gpu(0, 300, counter_cpu_s=0.02)]).boards
    meter = Meter()
    window = meter.open(period_s=0.01)
    while len(window.points) < 70:
        time.sleep(0.01)
    meter.close(window)
    reading = window.reading()
    part = reading.part("gpu-0")
    assert board["counter_reads"] <= 4  # to find it, at both ends, and in the first poll
    assert part.energy_j == pytest.approx(part.details["counter_energy_j"])
    assert part.low_j < 300 * reading.time_s < part.high_j
    assert part.trace.power_w == pytest.approx([300] * len(part.trace.power_w))
    assert (part.origin, reading.complete, reading.warnings) == ("measured", True, ())


def test_a_costly_value_serves_for_20_ms(node, monkeypatch):
    library = node.gpus([gpu(0, 300, counter_cpu_s=0.002)])
    (sensor,) = survey().sensors
    library.clock = lambda: now
    monkeypatch.setattr(nvml, "time", SimpleNamespace(monotonic=library.clock))
    values = []
    for now in (0.99, 1.005, 1.015):  # noqa: B007
        values.append(sensor.read().energy_j)
    assert values == [270, 270, 300]
    assert sensor.spec.update_s == pytest.approx(0.12)
