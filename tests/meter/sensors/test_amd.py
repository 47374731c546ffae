"""AMD SMI on a stand-in library. `fault_N` marks a fault that users of other tools reported."""

import sys

import pytest
from standins.node import amd_gpu, energies, every, gpu


def gpus(reading):
    return {name: joules for name, joules in energies(reading).items() if "gpu" in name}


def mi250(number, watts):
    model = {"model": "AMD Instinct MI250X", "chip": "0x740c"}
    return amd_gpu(number, watts, instant_w="N/A", average_w=watts, **model)


@pytest.mark.parametrize("key", ["energy_accumulator", "power"])
def test_the_counter_is_its_steps_times_their_size(node, key):
    node.amd_gpus([amd_gpu(0, 300, counter_w=310, counter_key=key)])
    part = node.play(every(0.1, 10)).part("gpu-0")
    assert (part.energy_j, part.details["integrated_energy_j"]) == pytest.approx((3100, 3000))
    assert (part.source, part.origin) == ("amdsmi", "measured")


@pytest.mark.parametrize("counter_w", [0, 300 / 15.3, 300 * 15.3, 3e9])
def test_fault_13_a_stuck_or_impossible_counter_gives_way_to_power(node, counter_w):
    node.amd_gpus([amd_gpu(0, 300, counter_w=counter_w)])
    reading = node.play(every(0.1, 3))
    assert gpus(reading) == pytest.approx({"gpu-0": 900})
    assert "power was integrated" in reading.warnings[0]


def test_fault_13_an_impossible_counter_does_not_spoil_a_short_span(node):
    node.amd_gpus([amd_gpu(0, 300, counter_w=30_000)])
    assert gpus(node.play([0, 0.15])) == pytest.approx({"gpu-0": 45})


def test_fault_14_a_two_die_card_counts_once(node):
    node.amd_gpus([mi250(0, 400), mi250(1, 0), mi250(2, 500), mi250(3, 0)])
    reading = node.play(every(0.1, 2))
    assert gpus(reading) == pytest.approx({"gpu-0": 800, "gpu-2": 1000})
    assert (reading.not_covered, reading.warnings) == ((), ())


def test_fault_14_a_job_on_the_silent_die_is_given_its_card_as_shared(node, monkeypatch):
    node.amd_gpus([mi250(0, 400), mi250(1, 0), mi250(2, 500), mi250(3, 0)])
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")
    reading = node.play(every(0.1, 2))
    assert gpus(reading) == pytest.approx({"gpu-2": 1000})
    assert reading.part("gpu-2").shared
    assert reading.part("gpu-2").job_energy_j == pytest.approx(500)


def test_fault_14_a_silent_die_alone_is_missing_and_not_zero(node):
    node.amd_gpus([mi250(0, 0)])
    reading = node.play(every(0.1, 2))
    assert (gpus(reading), reading.not_covered[0].name) == ({}, "gpu-0")


@pytest.mark.parametrize("absent", ["N/A", 0xFFFF, 0xFFFFFFFF, 0])
@pytest.mark.parametrize("field", ["instant_w", "average_w"])
def test_fault_14_whichever_power_field_works_is_used(node, field, absent):
    fields = {"instant_w": 250, "average_w": 250, field: absent}
    node.amd_gpus([amd_gpu(0, counter_w=None, **fields)])
    assert gpus(node.play(every(0.1, 4))) == pytest.approx({"gpu-0": 1000})


def test_partitions_of_one_card_count_once(node):
    node.amd_gpus([amd_gpu(n, 600, address=f"0000:0c:00.{n}") for n in range(4)])
    assert gpus(node.play(every(0.1, 1))) == pytest.approx({"gpu-0": 600})


@pytest.mark.parametrize(
    ("variables", "metered"),
    [
        ({"HIP": "0"}, {"gpu-2"}),
        ({"CUDA": "2,7,0"}, {"gpu-1"}),
        ({"ROCR": "1,2", "HIP": "1", "CUDA": "0"}, {"gpu-1"}),
        ({"ROCR": "GPU-000000000000ABC0"}, {"gpu-0"}),
        ({"HIP": ""}, set()),
    ],
)
def test_visible_devices_go_by_hips_order(node, monkeypatch, variables, metered):
    node.amd_gpus([amd_gpu(n, hip_id=(n + 1) % 3) for n in range(3)])
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert set(gpus(node.play(every(0.1, 1)))) == metered


def test_an_apu_includes_its_processor(node):
    node.zone("0", "package-0", watts=200)
    node.amd_gpus([amd_gpu(0, 500, model="AMD Instinct MI300A")])
    assert energies(node.play(every(0.1, 1))) == pytest.approx({"gpu-0": 500})


def test_integrated_graphics_are_inside_the_package(node):
    node.zone("0", "package-0", watts=25)
    node.amd_gpus([amd_gpu(0, 24)])
    node.write("bus/pci/drivers/amdgpu/0000:c1:00.0/hwmon/hwmon4", in1_label="vddnb")
    assert energies(node.play(every(0.1, 1))) == pytest.approx({"package-0": 25})


def test_two_makers_cards_have_their_own_names(node):
    node.gpus([gpu(0, 100)])
    node.amd_gpus([amd_gpu(0, 200)])
    assert gpus(node.play(every(0.1, 1))) == pytest.approx({"gpu-0": 100, "amd-gpu-0": 200})


def test_a_binding_without_its_library_prints_nothing(node, tmp_path, monkeypatch, capsys):
    (tmp_path / "amdsmi.py").write_text("print('Unable to find'); raise KeyError('libamd_smi.so')")
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["amdsmi"]
    node.pci_device("amdgpu")
    reading = node.play([0, 1])
    assert any("amdsmi" in remedy for remedy in reading.remedies)
    assert capsys.readouterr().out == ""
