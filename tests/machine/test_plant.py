import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perwatt.errors import InputError
from perwatt.machine.cooling import CURVES, chiller_cop
from perwatt.machine.generic import generic_machine
from perwatt.machine.load import catalogue, load_machine
from perwatt.machine.parts import Conversion, Cooling, Network, Storage
from perwatt.machine.plant import plant_of

KINDS = list(CURVES)
WEATHER = np.linspace(-40, 55, 96)


def site(**cooling):
    return replace(
        generic_machine(100, idle_w=100, peak_w=500),
        network=Network(power_w=2e3),
        storage=Storage(power_w=3e3),
        conversion=Conversion(efficiency=0.95),
        cooling=Cooling(**cooling),
    )


@pytest.mark.parametrize(("node_w", "it_w", "pue"), [(678e3, 750e3, 1.31), (1538e3, 1610e3, 1.25)])
def test_tsubame2_has_the_pue_of_the_talk(node_w, it_w, pue):
    plant = plant_of(load_machine("tsubame2"))
    assert plant.it_power(node_w) == it_w
    assert plant.facility_power(node_w) / it_w == pytest.approx(pue, abs=0.005)
    assert plant.typical_node_w == pytest.approx(678e3, rel=1e-3)


def test_parts_by_hand():
    parts = plant_of(site(pue=1.2, fixed_power_w=0)).parts(14e3)
    watts = {"nodes": 14e3, "leakage": 0, "network": 2e3, "storage": 3e3, "conversion": 1e3}
    assert parts == pytest.approx(watts | {"cooling": 4e3})


@given(
    own=st.sampled_from(KINDS),
    kind=st.sampled_from([None, *KINDS]),
    pue=st.none() | st.floats(1, 3),
    fixed_w=st.none() | st.floats(0, 1e5),
    node_w=st.floats(1e3, 1e8),
)
def test_parts_sum_and_limits_invert(own, kind, pue, fixed_w, node_w):
    plant = plant_of(site(kind=own, pue=pue, fixed_power_w=fixed_w), kind)
    it_w, facility_w = plant.it_power(node_w, WEATHER), plant.facility_power(node_w, WEATHER)
    np.testing.assert_allclose(sum(plant.parts(node_w, WEATHER).values()), facility_w, rtol=1e-13)
    np.testing.assert_allclose(plant.node_limit(it_w, WEATHER, False), node_w, rtol=1e-12)
    np.testing.assert_allclose(plant.node_limit(facility_w, WEATHER, True), node_w, rtol=1e-12)
    assert (facility_w >= it_w).all()
    assert (plant.it_power(1.001 * node_w, WEATHER) > it_w).all()
    if pue and kind in (None, own):
        typical = plant.typical_node_w
        assert plant.facility_power(typical) / plant.it_power(typical) == pytest.approx(pue)


@pytest.mark.parametrize("facility", [False, True])
def test_no_cap_is_no_limit_and_a_tiny_cap_is_negative(facility):
    limits = plant_of(site(), "free-air").node_limit([np.inf, 0], 30, facility)
    assert limits[0] == np.inf
    assert limits[1] < 0


@pytest.mark.parametrize("kind", KINDS)
def test_bare_nodes_are_all_of_the_it_power_in_any_weather(kind):
    plant = plant_of(replace(generic_machine(7, idle_w=0), cooling=Cooling(kind=kind)))
    node_w = np.linspace(0, 1234.5, len(WEATHER))
    np.testing.assert_array_equal(plant.it_power(node_w, WEATHER), node_w)
    assert not plant.parts(node_w, WEATHER)["leakage"].any()


@pytest.mark.parametrize("kind", KINDS)
def test_warm_weather_never_helps(kind):
    watts = plant_of(site(kind=kind)).facility_power(3e4, WEATHER)
    assert (np.diff(watts) >= 0).all()
    assert watts[-1] > watts[0]


def test_a_chiller_stays_below_carnot():
    warm = WEATHER[WEATHER > 7]
    assert (chiller_cop(7, warm) < 280.15 / (warm - 7)).all()


def test_an_economiser_helps_only_in_the_cold():
    without, fitted = (
        plant_of(site(kind="room-air", economiser=has)).facility_power(3e4, [-5, 30])
        for has in (False, True)
    )
    assert fitted[0] < without[0]
    assert fitted[1] == pytest.approx(without[1])


def test_cooler_chips_leak_less_and_the_way_back_undoes_it():
    there = plant_of(site(kind="room-air"), "immersion").parts(1.0)["leakage"]
    back = plant_of(site(kind="immersion"), "room-air").parts(1.0)["leakage"]
    assert -0.1 < there < 0
    assert (1 + there) * (1 + back) == pytest.approx(1)


def test_naming_the_machines_own_kind_changes_nothing():
    machine = load_machine("tsubame2")
    assert plant_of(machine, "water-racks") == plant_of(machine)


def test_a_machine_that_draws_nothing():
    machine = replace(generic_machine(1, peak_w=0), cooling=Cooling(pue=1.5))
    assert plant_of(machine).facility_power(0) == 0


def test_every_catalogue_machine_has_a_plausible_plant():
    for machine in catalogue():
        plant = plant_of(machine)
        pue = plant.facility_power(plant.typical_node_w) / plant.it_power(plant.typical_node_w)
        assert 1.02 < pue < 1.6, machine.name


def test_notes_say_what_is_assumed():
    assert "assumed to be room-air" in plant_of(site()).notes[0]
    assert "fixed_power is cut" in plant_of(site(pue=1.01, fixed_power_w=1e5)).notes[-1]
    assert "network, storage or conversion" in plant_of(generic_machine(1)).notes[-1]


def test_an_unknown_kind():
    with pytest.raises(InputError, match="Did you mean 'immersion'"):
        plant_of(site(), "imersion")


def test_the_tsubame_validation_holds():
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(
            str(Path(__file__).parents[2] / "validation/tsubame_pue.py"), None, "__main__"
        )
    assert not stop.value.code
