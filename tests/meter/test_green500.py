import pytest
from standins.meter_logs import EPOCH_S, written

from perwatt.errors import InputError
from perwatt.meter.green500.hpl import read_hpl
from perwatt.meter.green500.ranking import rank
from perwatt.meter.green500.rating import green500

BERLIN = "Europe/Berlin"


def hpl_test(gflops=1000, start="Wed May  1 00:01:00", end="Wed May  1 00:03:00", check="PASSED"):
    return (
        f"WR11C2R4       10000   192     2     2     120.10      {gflops:.4e}\n"
        f"HPL_pdgesv() start time {start} 2024\n\nHPL_pdgesv() end time   {end} 2024\n\n"
        f"||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   7.4e-04 ...... {check}"
    )


def rated(folder, column, rows, **options):
    log = written(folder, f"time,{column}", [(EPOCH_S + t, value) for t, value in rows])
    return green500(written(folder, hpl_test(), [], "hpl"), log, timezone="UTC", **options)


@pytest.mark.parametrize(("ending", "unit"), [(".parquet", "Wh"), ("_Wh.csv.gz", None)])
def test_the_working_groups_examples(shared_data, ending, unit):
    def example(name, **options):
        folder = shared_data / "hpl-claix"
        logs = sorted(folder.glob(f"{name}_*{ending}"))
        return green500(folder / f"{name}_hpl.log", logs, timezone=BERLIN, unit=unit, **options)

    cpu = example(
        "cpu", job=(1713899471, 1713915850), idle=("2024-04-24 03:00", "2024-04-24 05:00")
    )
    found = cpu.core_power_w, cpu.job.power_w, cpu.idle.power_w
    assert found == pytest.approx((676_445.479, 675_496.073, 322_175.861), abs=1e-3)
    assert (cpu.rmax_flops_per_s, cpu.highest_possible_level) == (3.13342e15, 3)
    gpu = example("gpu", twice=["*443*2", "*444*1"])
    assert gpu.core_power_w == pytest.approx(154_952.640, abs=1e-3)
    assert gpu.flops_per_joule == pytest.approx(33.804e9, abs=1e6)
    assert (gpu.highest_possible_level, gpu.levels[2].named("fails")) == (2, ["share"])
    assert not gpu.warnings  # two PDUs draw so little that their last digit takes minutes to turn
    assert example("gpu").core_power_w == pytest.approx(154_948.32, abs=1e-2)


def test_both_forms_of_one_log_are_not_added(shared_data):
    folder = shared_data / "hpl-claix"
    with pytest.raises(InputError, match="same readings"):
        green500(folder / "gpu_hpl.log", list(folder.glob("gpu_pdus*")), timezone=BERLIN, unit="Wh")


@pytest.mark.parametrize("ending", ["xlsx", "csv"])
def test_rank_in_the_list_as_downloaded(shared_data, ending):
    path = shared_data / "green500" / f"green500_top_202411.{ending}"
    second = rank(path, 72e9)
    assert (second.rank, second.rated, second.above.name) == (2, 199, "JEDI")
    assert (rank(path, 80e9).above, rank(path, 1e6).rank, rank(path, 1e6).below) == (
        None,
        200,
        None,
    )


def test_only_readings_inside_the_core_phase_count(tmp_path):
    rating = rated(tmp_path, "power_w", [(t, 500 if 60 <= t <= 180 else 9) for t in range(300)])
    assert (rating.core_power_w, rating.flops_per_joule) == (500, 2e9)


@pytest.mark.parametrize(
    ("column", "times", "accuracy", "failed"),
    [
        ("energy_j", range(300), "1%", [[], [], []]),
        ("energy_j", range(300), "4%", [[], ["accuracy"], ["accuracy"]]),
        ("power_w", range(300), None, [[], [], ["meter"]]),
        ("energy_j", range(8, 300, 10), None, [[], [], ["coverage"]]),
        ("energy_j", range(0, 300, 20), None, [["spacing"], ["spacing", "values"], ["values"]]),
        ("energy_j", range(150), None, [["coverage"], *[["coverage", "full run"]] * 2]),
        ("power_w", [*range(100), *range(108, 300)], None, [["meter"]] * 3),
    ],
)
def test_rules(tmp_path, column, times, accuracy, failed):
    rating = rated(tmp_path, column, [(t, 500 * t) for t in times], accuracy=accuracy)
    assert [level.named("fails") for level in rating.levels] == failed
    assert all("subsystems" in level.named("cannot judge") for level in rating.levels)


def test_the_fastest_test_that_passed_is_rated(tmp_path):
    log = written(tmp_path, hpl_test(1), [hpl_test(3, check="FAILED"), hpl_test(2)])
    assert (read_hpl(log, "UTC").number, read_hpl(log, "UTC", 1).flops_per_s) == (3, 1e9)
    with pytest.raises(InputError, match="failed its residual"):
        read_hpl(log, "UTC", 2)


def test_a_core_phase_across_the_autumn_change(tmp_path):
    log = written(tmp_path, hpl_test(1, "Sun Oct 27 02:59:00", "Sun Oct 27 02:01:00"), [])
    found = read_hpl(log, BERLIN)
    assert found.end_s - found.start_s == 120


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="Check --timezone"):
        rated(tmp_path, "power_w", [(3600 + t, 500) for t in range(300)])
    with pytest.raises(InputError, match="--idle must lie outside"):
        rated(tmp_path, "power_w", [(t, 500) for t in range(300)], idle=("0s", "90s"))
    with pytest.raises(InputError, match="no HPL result"):
        read_hpl(tmp_path / "log.csv", "UTC")
    with pytest.raises(InputError, match=r"HPL 2\.1"):
        read_hpl(written(tmp_path, hpl_test().splitlines()[0], []), "UTC")


def test_a_counter_that_sticks_in_the_core_phase_does_not_meet_the_meter_rule(tmp_path):
    result = rated(tmp_path, "energy_j", [(t, 1000 * min(t, 120)) for t in range(240)])
    assert all("meter" in level.named("cannot judge") for level in result.levels)
    assert "shows one value for" in result.warnings[0]
    assert "does not move for 60" in result.warnings[1]


def test_a_reset_outside_the_core_phase_fails_only_the_full_run(tmp_path):
    rows = [(t, 1000 * (t % 200)) for t in range(240)]
    result = rated(tmp_path, "energy_j", rows, job=(EPOCH_S + 10, EPOCH_S + 230))
    assert [level.named("fails") for level in result.levels] == [[], ["full run"], ["full run"]]
