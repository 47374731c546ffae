from dataclasses import replace

import pytest

from perwatt.machine.load import load_machine
from perwatt.machine.toml_file import catalogue_names, to_document, to_toml

NAMES = catalogue_names()


def figure_keys(table):
    for key, value in table.items():
        if key in ("name", "note", "source"):
            continue
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in value)
        elif (key, value) not in [("kind", kind) for kind in ("cpu", "gpu", "accelerator")]:
            yield key


def test_the_catalogue_is_whole():
    assert set(NAMES) == {
        *("tsubame1", "tsubame1.2", "tsubame2", "megaproto", "k", "fx10", "fx10-max", "icarus"),
        *("icarus-desktop", "grape-6", "grape-dr", "zettascaler1", "zettascaler2", "fugaku"),
        *("frontier", "marconi100", "dgx-h100"),
    }


@pytest.mark.parametrize("name", NAMES)
def test_every_figure_names_one_source_or_is_assumed(name):
    machine = load_machine(name)
    document = to_document(machine)
    for title, part in machine.parts().items():
        group, _, member = title.partition(".")
        keys = list(figure_keys(document[group][member] if member else document.get(group, {})))
        for key in keys:
            assert part.source_of(key) in (*machine.sources, "assumed"), f"{title}.{key}"
        claimed = [key for listed in part.source.values() for key in listed]
        assert len(claimed) == len(set(claimed))
        assert set(claimed) <= {*keys, *(key.partition(".")[0] for key in keys)}
    cited = {source for part in machine.parts().values() for source in part.source}
    assert cited - {"assumed"} == set(machine.sources)


@pytest.mark.parametrize("name", NAMES)
def test_every_machine_has_what_a_study_needs(name):
    totals = load_machine(name).totals()
    assert 0 < totals.idle_power_w < totals.peak_power_w
    assert 0 < totals.peak_flops_per_s["fp64"] <= totals.peak_flops_per_s["fp32"]
    assert totals.memory_bandwidth_bytes_per_s > 0


@pytest.mark.parametrize("name", NAMES)
def test_printed_toml_reads_back(name, tmp_path):
    machine = load_machine(name)
    (tmp_path / "mine.toml").write_text(to_toml(machine), encoding="utf-8")
    assert load_machine(tmp_path / "mine.toml") == replace(machine, name="mine")


def test_tsubame2_peak():
    machine = load_machine("tsubame2")
    totals = machine.totals()
    assert totals.peak_flops_per_s["fp64"] == pytest.approx(2391.35e12, abs=0.01e12)
    assert totals.cpu_cores == 16_896
    assert totals.device_memory_bytes == pytest.approx(12.7e12, abs=0.05e12)
    assert totals.rests_on["fp64"] == ("talk",)
    assert totals.rests_on["fp32"] == ("assumed", "talk")


# Fujitsu's table cuts its figures off, so each lies between the printed one and the next.
@pytest.mark.parametrize(
    ("name", "counts", "printed"),
    [
        (
            "fx10",
            (64, 6_144, 384, 1_536, 384 * 2**40),
            [(1.4e15, 0.1e15), (522e12, 1e12), (245e12, 1e12), (7.6e12, 0.1e12), (1.4e6, 0.1e6)],
        ),
        (
            "fx10-max",
            (1_024, 98_304, 6_144, 24_576, 6 * 2**50),
            [(23e15, 1e15), (8.3e15, 0.1e15), (3.9e15, 0.1e15), (30.7e12, 0.1e12), (23e6, 1e6)],
        ),
    ],
)
def test_fx10_system_table(name, counts, printed):
    machine = load_machine(name)
    t = machine.totals()
    assert (t.racks, t.nodes, t.io_nodes, t.expansion_slots, t.memory_bytes) == counts
    derived = [
        t.peak_flops_per_s["fp64"],
        t.memory_bandwidth_bytes_per_s,
        t.interconnect_bandwidth_bytes_per_s,
        machine.network.bisection_bandwidth_bytes_per_s,
        t.peak_power_w,
    ]
    for value, (figure, last_digit) in zip(derived, printed, strict=True):
        assert figure <= value < figure + last_digit


@pytest.mark.parametrize(
    ("name", "chip", "tflops", "threads", "cache_mib"),
    [
        ("zettascaler1", "pezy-sc", {"fp64": 1.5, "fp32": 3.0}, 8_192, [1, 4, 8]),
        ("zettascaler2", "pezy-sc2", {"fp64": 4.1, "fp32": 8.2, "fp16": 16.4}, 16_384, [4, 8, 40]),
    ],
)
def test_pezy_chips(name, chip, tflops, threads, cache_mib):
    pezy = load_machine(name).processors[chip]
    assert {p: round(peak / 1e12, 1) for p, peak in pezy.peak_flops_per_s.items()} == tflops
    assert pezy.cores * pezy.threads_per_core == threads
    whole_chip = [c.size_bytes * pezy.cores / c.shared_by / 2**20 for c in pezy.caches.values()]
    assert whole_chip == cache_mib


@pytest.mark.parametrize(
    ("name", "published", "tolerance"),
    [
        ("tsubame1", 79.43e12, 0.002),
        ("megaproto", 627e9, 0.001),
        ("k", 10.62e15, 0.001),
        ("fugaku", 537.212e15, 1e-5),
    ],
)
def test_other_published_peaks(name, published, tolerance):
    peak = load_machine(name).totals().peak_flops_per_s["fp64"]
    assert peak == pytest.approx(published, rel=tolerance)


def test_k_has_its_published_racks_and_io_nodes():
    totals = load_machine("k").totals()
    assert (totals.racks, totals.nodes + totals.io_nodes) == (864, 88_128)


def test_tsubame12_has_its_published_accelerators():
    partitions = load_machine("tsubame1.2").partitions.values()
    chips = ("clearspeed", "t10", "opteron")
    counts = [sum(p.nodes * p.processors.get(chip, 0) for p in partitions) for chip in chips]
    assert counts == [648, 680, 655 * 8]
