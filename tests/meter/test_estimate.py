import pytest
from standins.node import energies, every

from perwatt.machine.cpu import host_cpu
from perwatt.machine.typical import typical_power
from perwatt.meter.sampler import replay


@pytest.mark.parametrize("load", [0.0, 0.5, 1.0])
def test_the_estimate_follows_the_nodes_cpu_time(node, load):
    cpu = host_cpu()
    watts = typical_power(cpu).at(load)
    reading = node.play(every(0.5, 4), node_cpus=load * cpu.threads)
    assert (reading.low_j, reading.energy_j, reading.high_j) == pytest.approx(
        (4 * watts.low_w, 4 * watts.mid_w, 4 * watts.high_w)
    )
    assert reading.parts[0].trace.power_w == pytest.approx([watts.mid_w] * 8)


def test_the_jobs_own_cpu_time_counts_where_the_kernel_reports_none(node):
    cpu = host_cpu()
    reading = node.play(every(0.5, 2), job_cpus=cpu.threads)
    assert (
        reading.energy_j
        == reading.job_energy_j
        == pytest.approx(2 * typical_power(cpu).at(1).mid_w)
    )


def test_the_curve_is_applied_to_each_phase_and_not_to_their_mean():
    cpu = host_cpu()
    idle, full = (typical_power(cpu).at(load).mid_w for load in (0, 1))
    reading = replay([], [0, 1, 2], busy_cpu_s=[0, 0, cpu.threads])
    assert reading.parts[0].trace.power_w == pytest.approx((idle, full))
    assert reading.energy_j == pytest.approx(idle + full)


def test_an_unreadable_socket_gets_only_its_share_and_that_includes_its_memory(node):
    node.zone("0", "package-0", watts=100)
    node.zone("0:0", "dram", watts=10)
    node.zone("1", "package-1").forbid()
    node.zone("1:0", "dram", watts=10)
    reading = node.play(every(0.5, 1))
    half = typical_power(host_cpu()).at(0).mid_w / 2
    assert energies(reading) == pytest.approx({"package-0": 100, "dram-0": 10, "cpu-1": half})
    assert reading.origin == "mixed"


@pytest.mark.parametrize("inner", ["dram", "core"])
def test_a_zone_that_is_readable_alone_is_not_added_to_the_estimate(node, inner):
    node.zone("0", "package-0").forbid()
    node.zone("0:0", inner, watts=10)
    reading = node.play(every(0.5, 1))
    assert (reading.covered, reading.origin, reading.not_covered) == ({"cpu"}, "estimated", ())


def test_a_readable_platform_zone_needs_no_estimate(node):
    node.zone("0", "package-0").forbid()
    node.zone("1", "psys", watts=12)
    assert energies(node.play(every(0.5, 1))) == pytest.approx({"psys": 12})


@pytest.mark.parametrize(("dram", "name"), [(False, "memory"), (True, "dram-0")])
def test_memory_without_a_reading_is_listed_as_not_covered(node, dram, name):
    node.zone("0", "package-0", watts=100)
    if dram:
        node.zone("0:0", "dram").forbid()
    reading = node.play(every(0.5, 1))
    assert reading.origin == "measured"
    assert [missing.name for missing in reading.not_covered] == [name, "rest of node"]
