import json
import shlex
import sys
import time
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from standins.cluster import cluster as cluster
from standins.cluster import draw
from standins.command import run_json

import perwatt as pw
from perwatt.cli import main
from perwatt.meter.ledger import ledger
from perwatt.reading import Missing, Part, Reading
from perwatt.report.total import methods
from perwatt.store.overlap import Claim, Piece, settle
from perwatt.store.record import Run, SlurmJob
from perwatt.store.runs import find_runs, save_runs
from perwatt.store.selection import Selection
from perwatt.store.total import Sum, total

T = 1_700_000_000  # 2023-11-14 22:13:20 UTC


def run(start, end, watts, kind="run", host="n1", name="a", job=None, facts=None, **more):
    """`watts` is by part. The part "cpu" is estimated, and "gpu-0:X" has the UUID X."""
    parts = []
    for key, power in watts.items():
        part, _, uuid = key.partition(":")
        details = {"uuid": uuid} if uuid else {}
        details |= {"host": part.split("/")[0]} if "/" in part else {}
        source = {"cpu": "model", "nodes": "slurm"}.get(part, "nvml" if uuid else "rapl")
        joules, origin = power * (end - start), "estimated" if part == "cpu" else "measured"
        parts.append(
            Part(part, origin, joules, 0.9 * joules, 1.1 * joules, None, source, "", False, details)
        )
    reading = Reading(end - start, tuple(parts), **{"started_at": T + start} | more)
    save_runs([Run(reading, kind, name, host, facts or {}, slurm=job and SlurmJob(job))])


def runs_total(*arguments):
    return CliRunner().invoke(main, ["runs", "total", *arguments], catch_exceptions=False)


def test_kilowatt_hours_and_carbon():
    rest = (Missing("rest of node", ""),)
    run(0, 3600, {"cpu": 250, "gpu-0:A": 750}, not_covered=rest)
    done = json.loads(runs_total("--pue", "1.5", "--carbon", "380g/kWh", "--json", "-").stdout)
    keys = "energy_j facility_energy_j carbon_kg carbon_high_kg measured_share".split()
    assert [done[key] for key in keys] == pytest.approx([3.6e6, 5.4e6, 0.57, 0.627, 0.75])
    for words in (
        "1 run on 1 node on 2023-11-14",
        "1.00 kWh (0.900 to 1.10)",
        "75% was measured by NVIDIA",
        "25% was estimated",
        "does not cover the rest of the node",
        "(PUE) of 1.5",
        "380 g/kWh, its CO2 emissions were 570 g",
    ):
        assert words in done["methods"]
    for untrue in "RAPL", "Slurm", "counted once", "incomplete", "failed":
        assert untrue not in done["methods"]


def test_no_factor_has_a_default():
    run(0, 10, {"cpu": 10}, complete=False)
    done = json.loads(runs_total("--json", "-").stdout)
    assert (done["facility_energy_j"], done["carbon_kg"], done["pue"]) == (None, None, None)
    assert "measured" not in done["methods"]
    assert "incomplete" in done["methods"]
    assert "unknown: give the site's --pue" in runs_total().stdout
    assert total(pue=1, carbon="0 g/kWh").carbon_kg == (0, 0, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--carbon 380g/kWh", "--pue 1"),
        ("--pue 0.9", "between 1"),
        ("--pue nan", "between 1"),
        ("--pue 1 --carbon 380", "380 g/kWh"),
        ("--pue 1 --carbon 380kg/kWh", "Check its unit"),
        ("--since yesterday", "not a date"),
        ("--timezone Mars", "not a time zone"),
        ("--name absent", "No stored run"),
    ],
)
def test_bad_input(arguments, message):
    run(0, 10, {"cpu": 10})
    done = runs_total(*arguments.split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_filters():
    run(0, 1, {"cpu": 1}, name="cfd-a", job="7_1")
    run(7200, 7201, {"cpu": 2}, name="cfd-b", kind="region")
    run(90000, 90001, {"cpu": 4}, name="x[1]")

    def joules(arguments):
        return json.loads(runs_total(*arguments.split(), "--json", "-").stdout)["energy_j"]

    assert joules("--name cfd-*") == 3
    assert joules("--name x[1] --name cfd-a") == 5
    assert joules("--kind region") == 2
    assert joules("--job 7") == 1
    assert joules("--since 2023-11-15 --until 2023-11-15 --timezone UTC") == 6
    assert joules("--since 2023-11-15 --until 2023-11-15 --timezone Asia/Tokyo") == 3


def test_regions_inside_a_run_add_nothing_unless_selected_alone():
    run(2, 5, {"package-0": 120}, "region")
    run(1, 4, {"package-0": 90}, "region", facts={"calls": 30})
    run(0, 10, {"package-0": 100})
    whole = total()
    assert whole.scaled() == pytest.approx((1000, 900, 1100))
    assert (whole.counts["inside"], whole.origin) == (2, "measured")
    regions = total(Selection(kinds=["region"]))
    assert regions.sum.low_j <= 0.9 * 360 < 360 + 270 <= regions.sum.high_j
    assert regions.counts["scattered"] == 1


def test_neighbours_share_the_processor_but_not_their_gpus():
    run(0, 100, {"package-0": 100, "gpu-0:A": 300})
    run(80, 140, {"package-0": 100, "gpu-0:B": 200}, host="n1.cluster.example")
    run(0, 100, {"package-0": 100}, host="n2")
    run(0, 50, {"cpu": 70}, host="n2")
    whole = total()
    assert whole.sum.energy_j == pytest.approx(14_000 + 30_000 + 12_000 + 10_000)
    assert whole.sum.estimated_j == pytest.approx(2000)
    assert "divided at their mean power" in methods(whole)


def test_a_many_node_run_overlaps_node_by_node():
    run(0, 10, {"n1/package-0": 100, "n2/package-0": 100})
    run(2, 4, {"package-0": 100}, "region", host="n2")
    run(2, 4, {"package-0": 100}, "region", host="n3")
    assert (total().sum.energy_j, total().hosts) == (2200, 3)


def test_a_benchmark_counts_with_all_its_repeats():
    run(0, 1, {"cpu": 10}, "bench", facts={"repeats": 5})
    run(10, 11, {"cpu": 10}, facts={"repeat": 1, "repeats": 5})
    assert total().sum.energy_j == 60


@pytest.mark.parametrize("zoned", [True, False])
def test_a_job_both_imported_and_metered_counts_once(zoned):
    when = {} if zoned else {"started_at": None}
    facts = {"raw_job_id": "28"} | ({} if zoned else {"wall_start_s": T + 3600})
    run(0, 100, {"nodes": 500}, "slurm", "n[1-2]", job="19_1", facts=facts, **when)
    run(1, 99, {"package-0": 100}, host="another-name", job="28")
    assert total().sum.energy_j == pytest.approx(50_000)
    assert "assumed" in methods(total())
    run(10**7, 10**7 + 10, {"package-0": 100}, job="28")  # the id, used again
    assert total().sum.energy_j == pytest.approx(51_000)
    run(1, 99, {"gpu-0:A": 600}, job="28")  # which Slurm's plugin cannot have seen
    assert total().sum.energy_j == pytest.approx(98 * 700 + 1000)
    assert "measured by Slurm" not in methods(total())
    assert "For 1 job, Slurm recorded less than was metered" in methods(total())


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 12), st.sets(st.sampled_from("ABC")))))
def test_steady_hardware_gives_its_power_times_the_union_of_the_spans(spans):
    claims, seconds = [], set()
    for at, (start, length, gpus) in enumerate(spans):
        pieces = [Piece(f"gpu {gpu}", "", True, length, length, length) for gpu in gpus]
        claims.append(Claim(at, "n1", start, start + length, pieces))
        seconds |= {(gpu, second) for gpu in gpus for second in range(start, start + length)}
    settle(claims)
    whole = Sum()
    for claim in claims:
        whole.add(claim)
    assert whole.energy_j == pytest.approx(len(seconds))
    assert whole.low_j - 1e-9 <= len(seconds) <= whole.high_j + 1e-9
    assert sum(whole.measured_by.values()) + whole.estimated_j == pytest.approx(len(seconds))


def test_two_clusters_may_have_nodes_of_one_name():
    for site in "ab":
        run(0, 10, {"nodes": 100}, "slurm", "n1", job="1", facts={"cluster": site})
    assert (total().sum.energy_j, total().hosts) == (2000, 2)


def test_repeats_of_a_kernel_are_one_span():
    run(0, 10, {"cpu": 10}, "region", facts={"calls": 99, "one_call": {}})
    run(2, 3, {"cpu": 10}, "region")
    assert total().scaled() == pytest.approx((100, 90, 110))


@pytest.mark.parametrize("gpu", ["gpu-0", "gpu-0-of-rank-1"])
def test_a_gpu_in_a_mean_without_its_uuid_is_still_inside_the_run(gpu):
    """As for `perwatt run -- perwatt bench`, and for short regions over a communicator."""
    run(1, 2, {"package-0": 100, gpu: 300}, "bench", facts={"repeats": 5})
    run(0, 10, {"package-0": 100, "gpu-0:A": 300})
    assert total().sum.energy_j == 4000


@pytest.mark.parametrize(
    "first",
    [
        {"package-0": 100, "amd-gpu-0:A": 300},
        {"package-0": 100, "switch": 300},
        {"psys": 400},
    ],
)
def test_only_a_whole_node_hides_a_neighbours_gpu(first):
    run(0, 10, first)
    run(2, 4, {"package-0": 100, "gpu-1:B": 500})
    assert total().sum.energy_j == 5000


def test_the_paragraph_names_the_true_source():
    run(0, 10, {"package-0": 100})
    reading = find_runs()[0].reading
    short = replace(reading.parts[0], origin="estimated")
    passed_on = replace(
        reading.parts[0], source="monitor", details={"monitor": "", "sensor": "acpi"}
    )
    for host, part in ("n2", short), ("n3", passed_on):
        save_runs([Run(replace(reading, parts=(part,)), "run", "a", host)])
    text = methods(total())
    assert "33.3% was measured by the node's ACPI" in text
    assert "33.3% was estimated from sensors" in text
    assert "power model" not in text


def test_short_regions_by_turns_do_not_pass_for_an_exact_total():
    for start in 0, 1:  # ten calls of 1 s each, so 2,000 J if neither is inside the other
        run(start, start + 10, {"package-0": 100}, "region", facts={"calls": 10})
    assert total().sum.high_j >= 2000
    assert "may be too low" in methods(total())


def test_regions_that_take_turns_add_up_and_those_inside_them_do_not():
    for _ in range(5):
        with pw.measure("read"):
            time.sleep(0.01)
        with pw.measure("solve"), pw.measure("inner"):
            time.sleep(0.01)
    ledger.flush()
    each = {run.name: run.reading.energy_j for run in find_runs()}
    assert total().sum.energy_j == pytest.approx(each["read"] + each["solve"])


def test_short_calls_between_long_regions_of_their_process_count_in_full():
    own = {"process": 7, "outermost": True}
    run(1, 11, {"package-0": 100}, "region", facts={"calls": 1} | own)
    run(0, 4, {"package-0": 100}, "region", facts={"calls": 9} | own)
    assert (total().sum.energy_j, total().counts["scattered"]) == (1400, 0)
    run(0, 20, {"package-0": 100})
    assert total().sum.energy_j == 2000


def test_a_run_without_parts_is_not_zero():
    run(0, 10, {})
    assert runs_total().exit_code == 2
    run(20, 30, {"package-0": 100})
    assert (total().sum.energy_j, total().counts["incomplete"]) == (1000, 1)


def test_stray_bytes_in_a_run_do_not_stop_the_total():
    run(0, 10, {"package-0": 100}, facts={"argument": "\udcff"}, warnings=("\udcff",))
    assert total().sum.energy_j == 1000


def test_repeats_of_a_launch_hold_the_regions_of_its_ranks(cluster):
    region = f"import os, perwatt\nwith perwatt.measure('part'): os.system({draw(5)!r})"
    script = f"{draw(10)}; {shlex.join([sys.executable, '-c', region])}"
    run_json("--repeat", "2", "srun", "--ntasks=2", "sh", "-c", script)
    whole = total()
    assert (whole.sum.energy_j, whole.hosts) == (pytest.approx(2 * 2 * 15), 2)
    assert (whole.runs, whole.counts["inside"]) == (6, 4)
