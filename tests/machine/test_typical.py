import runpy
import subprocess
import sys
from dataclasses import astuple, replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from perwatt.machine.generation import generation
from perwatt.machine.typical import built_in_levels, typical_power

SCRIPT = Path(__file__).parents[2] / "validation" / "fit_typical_power.py"
MILAN = "AMD EPYC 7763 64-Core Processor"


@pytest.fixture(scope="module")
def fitting():
    return SimpleNamespace(**runpy.run_path(SCRIPT))


@pytest.fixture(scope="module")
def servers(fitting, shared_data):
    return fitting.read_servers(shared_data / "specpower" / "spec_data.csv.gz")


def factor(watts):
    return watts.high_w / watts.mid_w


def test_interval_holds_on_cpu_models_left_out_of_the_fit(fitting, servers):
    assert len(servers) == 619
    scores = fitting.held_out_scores(servers)
    assert all(score.covered >= 0.8 for score in scores.values())
    assert scores[100].widest_factor <= 1.5
    assert scores[0].widest_factor <= 2


def test_a_fold_learns_nothing_from_its_own_model(fitting, servers):
    model = "AMD 7763"
    spoiled = [replace(s, watts=(1e6,) * 11) if s.model == model else s for s in servers]
    assert spoiled != servers
    assert fitting.Regression(spoiled).fit(model) == fitting.Regression(servers).fit(model)


def test_built_in_coefficients_are_what_the_script_gives(fitting, servers):
    for fitted, built_in in zip(fitting.Regression(servers).fit(), built_in_levels(), strict=True):
        assert built_in.weights == pytest.approx(fitted.weights, abs=2e-4)
        assert built_in.factor == pytest.approx(fitted.factor, abs=2e-4)


@pytest.mark.parametrize(
    "spellings",
    [
        ["Intel Xeon Platinum 8280, 2.70 GHz", "Intel Xeon Platinum 8280L 2.70GHz"],
        ["Intel Xeon E5-2660V2", "Intel Xeon E5-2660 v2"],
        ["Intel E3-1260L v5", "Intel Xeon E3-1260L v5"],
        ["Xeon L5420", "Intel Xeon L5420 (2.5GHz)"],
        ["AMD EPYC 7702 2.0Ghz", "AMD EPYC 7702P 2.00 GHz"],
        ["2.6 GHz AMD Opteron 2435", "Six-Core AMD Opteron(r) Processor 2435"],
    ],
)
def test_spellings_of_one_model_are_held_out_together(fitting, spellings):
    assert len({fitting.cpu_model(fitting.cpuinfo_name(s, 2500, 8)) for s in spellings}) == 1


@pytest.mark.parametrize(
    ("name", "flags", "year", "kind"),
    [
        ("Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz", "", 2019, "server"),
        ("Intel(R) Xeon(R) Bronze 3204 CPU @ 1.90GHz", "", 2019, "server"),
        ("Intel(R) Xeon(R) CPU E5-2660 0 @ 2.20GHz", "", 2012, "server"),
        ("Intel(R) Xeon(R) CPU           X5670  @ 2.93GHz", "", 2010, "server"),
        ("Intel(R) Xeon(R) CPU E3-1270 V2 @ 3.50GHz", "", 2013, "desktop"),
        ("INTEL(R) XEON(R) PLATINUM 8581C CPU @ 2.10GHz", "", 2023, "server"),
        ("Intel(R) Xeon(R) 6980P", "", 2024, "server"),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", "avx avx2", 2014, "server"),
        ("Intel Core Processor (Broadwell, IBRS)", "avx avx2", 2014, "server"),
        ("AMD EPYC 7R32", "", 2019, "server"),
        ("AMD EPYC 9654 96-Core Processor", "", 2022, "server"),
        ("AMD EPYC", "avx2 rdpid vaes", 2021, "server"),
        ("AMD Ryzen 7 5700G with Radeon Graphics", "vaes", 2021, "desktop"),
        ("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "vaes", 2021, "laptop"),
        ("11th Gen Intel(R) Core(TM) i7-1165G7 @ 2.80GHz", "vaes", 2021, "laptop"),
        ("13th Gen Intel(R) Core(TM) i9-13900K", "avx_vnni", 2022, "desktop"),
        ("Intel(R) Core(TM) Ultra 7 155H", "avx_vnni", 2022, "laptop"),
        ("Arm Neoverse-V2", "asimd", 2023, "server"),
        ("Arm Cortex-A72", "asimd", 2020, "board"),
    ],
)
def test_names_as_linux_spells_them(make_cpu, name, flags, year, kind):
    design = generation(make_cpu(name, cores=8, flags=flags))
    assert (design.year, design.kind) == (year, kind)


def test_guests_share_out_their_server(make_cpu):
    server = typical_power(make_cpu(MILAN, sockets=2, cores=128))
    guest = typical_power(make_cpu(MILAN, cores=2, threads=4, flags="hypervisor"))
    for load in (0, 0.5, 1):
        assert 64 * guest.at(load).mid_w == pytest.approx(server.at(load).mid_w)
        assert factor(guest.at(load)) > 1.3 * factor(server.at(load))
    assert "share" in guest.covers
    assert "4 of an assumed 256 threads" in guest.basis


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("AMD EPYC", "vaes"),
        ("QEMU Virtual CPU version 2.5+", ""),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", ""),
        ("AMD Ryzen 9 5950X 16-Core Processor", "vaes"),
        ("Arm Neoverse-N1", "asimd"),
    ],
)
def test_a_small_guest_is_charged_a_few_watts_a_thread(make_cpu, name, flags):
    guest = make_cpu(name, sockets=2, cores=2, threads=2, flags=f"hypervisor {flags}")
    power = typical_power(guest)
    assert 1.5 < power.at(1).mid_w / 2 < 8
    assert factor(power.at(1)) > 1.8


@pytest.mark.parametrize(
    ("name", "cores", "sockets", "flags", "least_w", "most_w", "basis"),
    [
        ("AMD EPYC 9965 192-Core Processor", 384, 2, "", 600, 1300, "extrapolated"),
        ("Intel(R) Xeon(R) Platinum 8480+", 112, 2, "", 550, 1000, "extrapolated"),
        ("Arm Neoverse-N1", 80, 1, "asimd", 200, 500, "extrapolated"),
        ("POWER9, altivec supported", 32, 2, "", 250, 700, "extrapolated"),
        ("AMD Ryzen 9 7950X 16-Core Processor", 16, 1, "", 150, 350, "assumed"),
        ("Intel(R) Core(TM) i7-8550U CPU @ 1.80GHz", 4, 1, "", 15, 50, "assumed"),
        ("Arm Cortex-A72", 4, 1, "asimd", 4, 12, "assumed"),
    ],
)
def test_hosts_unlike_the_table_say_so(
    make_cpu, name, cores, sockets, flags, least_w, most_w, basis
):
    power = typical_power(make_cpu(name, cores=cores, sockets=sockets, flags=flags))
    assert least_w < power.at(1).mid_w < most_w
    assert factor(power.at(1)) > 1.5
    assert basis in power.basis


def test_power_rises_with_load_and_is_clipped(make_cpu):
    power = typical_power(make_cpu(MILAN, cores=64))
    curve = [power.at(step / 40) for step in range(41)]
    for below, above in pairwise(curve):
        assert 0 < below.low_w < below.mid_w < below.high_w
        assert all(a <= b for a, b in zip(astuple(below), astuple(above), strict=True))
    assert curve[1].mid_w == pytest.approx(0.75 * curve[0].mid_w + 0.25 * curve[4].mid_w)
    assert (power.at(-0.1), power.at(1.2)) == (curve[0], curve[-1])


def test_estimate_and_description_import_nothing_heavy():
    code = (
        "import sys, perwatt.machine.description, perwatt.machine.typical;"
        "print(*{'numpy', 'pydantic', 'pydantic_core'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
