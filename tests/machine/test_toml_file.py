import json
import re
import tomllib
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from perwatt.errors import InputError
from perwatt.machine.load import load_machine
from perwatt.machine.parts import Network

SITE = """\
format = 1

[processors.epyc]
cores = 32
clock = "2.5 GHz"
flops_per_cycle = { fp64 = 16, fp32 = 32 }
caches.L3 = { size = "32 MiB", shared_by = 8 }
idle_power = "50 W"
peak_power = "200 W"

[processors.a100]
kind = "gpu"
peak = { fp64 = "9.7 Tflop/s" }
memory = "40 GiB"
idle_power = "55 W"
peak_power = "400 W"

[partitions.cpu]
nodes = 100
nodes_per_rack = 40
processors = { epyc = 2 }
node_memory = "256 GiB"
node_base_power = "100 W"

[partitions.gpu]
nodes = 10
processors = { epyc = 1, a100 = 4 }
node_base_power = "150 W"
node_peak_power = "2.1 kW"

[network]
topology = "torus"
shape = [4, 4, 8]
link_bandwidth = "100 Gbit/s"

[cooling]
pue = 1.2
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return load_machine(tmp_path / "site.toml")

    return load


def test_totals_are_sums_of_parts(load):
    machine = load(SITE)
    totals = machine.totals()
    assert (machine.name, totals.nodes, totals.cpu_cores) == ("site", 110, 6720)
    assert totals.peak_flops_per_s["fp64"] == 210 * 1.28e12 + 40 * 9.7e12
    assert totals.device_memory_bytes == 1600 * 2**30
    assert totals.idle_power_w == 100 * 200 + 10 * 420
    assert totals.peak_power_w == 100 * 500 + 10 * 2100
    assert machine.totals("cpu").racks == 3
    assert (machine.node().peak_power_w, machine.node("gpu").idle_power_w) == (500, 420)


def test_a_sum_with_an_unknown_term_is_unknown(load):
    machine = load(SITE)
    assert machine.totals("cpu").peak_flops_per_s["fp32"] == 200 * 2.56e12
    assert machine.totals().peak_flops_per_s["fp32"] is None
    assert machine.totals().memory_bytes is None
    assert load(SITE.replace('node_base_power = "100 W"', "")).totals().idle_power_w is None


def test_nodes_and_watts_are_enough(load):
    totals = load('[partitions.all]\nnodes = 5\nnode_peak_power = "400 W"').totals()
    assert totals.peak_power_w == 2000
    assert (totals.cpu_cores, totals.peak_flops_per_s["fp64"], totals.idle_power_w) == (None,) * 3


@pytest.mark.parametrize(
    ("topology", "shape", "links"),
    [("mesh", (4, 8), 4), ("torus", (4, 8), 8), ("torus", (2, 2, 2), 4), ("torus", (1, 6), 2)],
)
def test_bisection(topology, shape, links):
    network = Network(topology=topology, shape=shape, link_bandwidth_bytes_per_s=1e9)
    assert network.bisection_bandwidth_bytes_per_s == 2e9 * links


def test_files_from_windows(load):
    assert load(SITE.replace("\n", "\r\n"), "utf-8-sig") == load(SITE)
    with pytest.raises(InputError, match=r"site\.toml is not UTF-8 text\. Save it as UTF-8"):
        load(SITE, "utf-16")


def test_like_inherits_all_but_what_is_given(load):
    machine = load(
        'like = "dgx-h100"\n[partitions.compute]\nnodes = 4\n'
        '[processors.h100]\npeak_power = "500 W"\n'
    )
    assert (machine.name, machine.description) == ("site", None)
    assert machine.totals().peak_power_w == 4 * 8400
    h100 = machine.processors["h100"]
    assert (h100.peak_power_w, h100.source_of("peak_power"), h100.note) == (500, None, None)
    assert (h100.idle_power_w, h100.source_of("idle_power")) == (70, "assumed")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("cores =", "coers =", "processors.epyc.coers: unknown key. Did you mean 'cores'?"),
        ("node_memory", "memory", "partitions.cpu.memory: unknown key. Did you mean 'node_memory'"),
        ("shared_by", "shared", "caches.L3.shared: unknown key. Did you mean 'shared_by'?"),
        ("[cooling]", "[Cooling]", "Cooling: unknown key. Did you mean 'cooling'?"),
        ("pue =", "xyzzy =", "cooling.xyzzy: unknown key. Choose from"),
        ('"200 W"', "200", "processors.epyc.peak_power: In '200', the unit is missing. Write"),
        ('"200 W"', '"200 kWh"', "processors.epyc.peak_power: In '200 kWh', 'kWh' does not"),
        ('"2.5 GHz"', '"2,5 GHz"', "processors.epyc.clock: '2,5 GHz' is ambiguous"),
        ('"2.5 GHz"', '"0 GHz"', "processors.epyc.clock: '0 GHz' must be above zero"),
        ('"2.5 GHz"', "2.5 GHz", "(at line 5, column 13)"),
        ('"50 W"', '"-50 W"', "processors.epyc.idle_power: '-50 W' must be zero or more"),
        ('"50 W"', '"0.3 kW"', "processors.epyc: idle_power (300 W) is above peak_power (200 W)"),
        ('"2.1 kW"', '"2.1 W"', "partitions.gpu: node_idle_power (420 W) is above node_peak_power"),
        ("nodes = 100", "nodes = -100", "partitions.cpu.nodes: -100 is out of range. Write a"),
        ("nodes = 100", "nodes = 1.408", "partitions.cpu.nodes: 1.408 is not a whole number"),
        ("nodes = 100", "nodes = 1.000", "partitions.cpu.nodes: 1.0 is not a whole number"),
        ("nodes = 100", "nodes = true", "partitions.cpu.nodes: True is not a whole number"),
        ("nodes = 100\n", "", "partitions.cpu.nodes: this is required"),
        ("pue = 1.2", "pue = nan", "cooling.pue: nan is out of range"),
        ("pue = 1.2", "pue = 0.8", "cooling.pue: 0.8 is out of range. Write a number from 1"),
        ("fp32 = 32", "float = 32", "flops_per_cycle.float: 'float' is not known. Write 'fp64'"),
        ('clock = "2.5 GHz"', "", "processors.epyc: flops_per_cycle needs cores and clock"),
        ("cores = 32", 'cores = 32\npeak.fp64 = "1 Tflops"', "fp64 is in both"),
        ('kind = "gpu"', "", "processors.a100: memory is for a device"),
        ("a100 = 4", "h100 = 4", "partitions.gpu.processors: 'h100' is not described"),
        ("{ epyc = 2 }", '"epyc"', "partitions.cpu.processors: 'epyc' does not fit here"),
        ("[4, 4, 8]", "[4, 4, 4]", "network.shape holds 64 nodes, but there are 110"),
        ('"torus"', '"tofu"', "network: A Tofu shape has six axes"),
        ("pue = 1.2", 'source.me = ["pue"]', "cooling.source: 'me' is not cited"),
        ("pue = 1.2", 'source.assumed = ["puee"]', "Did you mean 'pue'?"),
        ("[partitions.cpu]", "[partitions]", "needs a name. Head it [partitions.NAME]"),
        ("format = 1", "format = 2", "format: this perwatt reads format 1, not 2. Upgrade"),
        ("format = 1", 'like = "fugako"', "like: 'fugako' is not in the catalogue. Did you mean"),
    ],
)
def test_errors_name_the_file_the_key_and_the_remedy(load, right, wrong, message):
    assert right in SITE
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        load(SITE.replace(right, wrong))
    assert "site.toml" in str(refusal.value)


def slots(table):
    for key, value in table.items():
        yield table, key
        if isinstance(value, dict):
            yield from slots(value)


@given(
    place=st.integers(0, 1000),
    like=st.booleans(),
    value=st.sampled_from(
        [0, -1, 1e308, 10**400, float("inf"), True, "", "1e308 W", [], [[1]], [{"a": 1}], {"x": {}}]
    ),
)
def test_any_value_anywhere_is_read_or_refused(tmp_path_factory, place, like, value):
    document = tomllib.loads(SITE)
    document["cooling"]["source"] = {"assumed": ["pue"]}
    if like:
        document["like"] = "dgx-h100"
    places = list(slots(document))
    table, key = places[place % len(places)]
    table[key] = value
    path = tmp_path_factory.getbasetemp() / "odd.toml"
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    try:
        machine = load_machine(path)
    except InputError:
        return
    json.dumps(machine.to_json(), allow_nan=False)


def test_a_name_wins_over_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k").write_text(SITE)
    assert [load_machine(name).totals().nodes for name in ("K", "./k")] == [82_944, 110]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tsubame-2", "Did you mean 'tsubame2'?"),
        ("absent.toml", "Cannot read absent.toml: No such file"),
        (".", "Is a directory"),
    ],
)
def test_what_cannot_be_found(name, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_machine(name)


def test_the_examples_in_the_docs_load(load):
    page = (Path(__file__).parents[2] / "docs" / "machines.md").read_text(encoding="utf-8")
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert [load(example).totals().peak_power_w for example in examples] == [21_000, 268_800]
