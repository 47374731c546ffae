from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perwatt.errors import InputError
from perwatt.machine.description import Machine
from perwatt.machine.draw import node_draw
from perwatt.machine.generic import generic_machine
from perwatt.machine.load import load_machine
from perwatt.machine.parts import Partition, Processor
from perwatt.machine.toml_file import to_toml

STATES = ("idle", "busy", "typical", "peak")


def machine_of(**watts):
    figures = {f"node_{state}_power_w": value for state, value in watts.items()}
    return Machine(name="site", partitions={"all": Partition(nodes=4, **figures)})


def test_load_runs_from_busy_to_peak():
    draw = node_draw(machine_of(idle=50, busy=100, typical=220, peak=300), "all")
    assert list(draw.at_load([0, 0.5, 1, 1.2, np.nan])) == [100, 200, 300, 300, 220]
    assert draw.assumed == ()


@given(st.lists(st.floats(0, 1e4), min_size=4, max_size=4), st.sets(st.sampled_from(STATES)))
def test_any_stated_watts_are_kept_and_the_rest_fit_around_them(watts, known):
    stated = {state: w for state, w in zip(STATES, sorted(watts), strict=True) if state in known}
    draw = node_draw(machine_of(**stated))
    found = {state: getattr(draw, f"{state}_w") for state in STATES}
    assert found | stated == found
    assert list(found.values()) == sorted(found.values())
    assert set(draw.assumed) == {f"{state}_w" for state in {*STATES} - known - {"busy"}}


def test_watts_out_of_order_are_refused():
    with pytest.raises(InputError, match=r"node_typical_power .* is above node_peak_power"):
        machine_of(typical=400, peak=300)


def test_processors_are_counted():
    draw = node_draw(load_machine("tsubame2"), "thin")
    assert (draw.cpus, draw.gpus, draw.assumed) == (12, 3, ())


def test_gpus_without_watts_still_draw_some():
    partitions = {"all": Partition(nodes=1, processors={"card": 4})}
    machine = Machine(name="m", processors={"card": Processor(kind="gpu")}, partitions=partitions)
    assert node_draw(machine).peak_w > node_draw(machine_of()).peak_w + 1000


def test_new_idle_or_peak_watts_drop_the_inherited_typical_ones(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('like = "tsubame2"\n[partitions.thin]\nnode_peak_power = "400 W"')
    assert node_draw(load_machine(path)).assumed == ("typical_w",)


@pytest.mark.parametrize(
    ("cpus", "least_w", "most_w"), [(1, 20, 100), (16, 150, 400), (128, 500, 900), (None, 300, 700)]
)
def test_generic_watts_suit_the_node(cpus, least_w, most_w):
    draw = node_draw(generic_machine(10, cpus_per_node=cpus))
    assert 0 < draw.idle_w < least_w < draw.peak_w < most_w
    assert (draw.cpus, draw.assumed) == (cpus, ("idle_w", "typical_w", "peak_w"))


@pytest.mark.parametrize("watts", [{"idle_w": 0}, {"idle_w": 2e3}, {"peak_w": 5}])
def test_one_generic_figure_brings_the_other(watts, tmp_path):
    machine = generic_machine(10, cpus_per_node=4, **watts)
    draw = node_draw(machine)
    assert draw.idle_w < draw.peak_w / 2
    assert vars(draw) | watts == vars(draw)
    (tmp_path / "mine.toml").write_text(to_toml(machine))
    assert load_machine(tmp_path / "mine.toml") == replace(machine, name="mine")


@pytest.mark.parametrize(
    "figures", [{"nodes": 0}, {"nodes": 1, "idle_w": -1}, {"nodes": 1, "idle_w": 9, "peak_w": 8}]
)
def test_impossible_generic_machines(figures):
    with pytest.raises(InputError):
        generic_machine(**figures)


def test_new_node_figures_lose_their_sources_and_drop_what_no_longer_fits():
    machine = load_machine("tsubame2")
    assert node_draw(machine.with_nodes(node_idle_power_w=0)).typical_w == 497
    small = machine.with_nodes(node_peak_power_w=400)
    assert node_draw(small).assumed == ("typical_w",)
    assert small.partitions["thin"].source_of("node_peak_power") is None
    assert load_machine("fugaku").with_nodes(nodes=200_000).network.shape == ()
