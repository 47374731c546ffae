import math

import numpy as np
import pandas as pd
import pytest

from perwatt.errors import InputError
from perwatt.facility.logs.synthetic import synthetic_log, synthetic_tasks

WATTS = {"idle_w": 400.0, "typical_w": 700.0, "peak_w": 1100.0}
DAY = 86400


@pytest.fixture(scope="module")
def log():
    return synthetic_log(1408, days=56, **WATTS)


def work(jobs):
    return jobs.nodes * jobs.run_s


def test_log_keeps_the_contract_and_says_that_it_is_generated():
    log = synthetic_log(64, seed=17, **WATTS)
    jobs = log.jobs
    assert list(jobs.dtypes.astype(str).items()) == [
        ("job", "int64"),
        *((name, "float64") for name in ("submit_s", "run_s", "limit_s", "nodes", "power_w")),
        ("user", "category"),
        ("name", "category"),
    ]
    assert jobs.index.equals(pd.RangeIndex(log.rows))
    assert jobs.job.is_unique
    assert (log.format, log.nodes) == ("generated", 64)
    assert "generated, with seed 17" in log.notes[0]
    assert log.clock.origin == pd.Timestamp("2011-06-30 15:00", tz="UTC")


@pytest.mark.parametrize(
    "generate",
    [lambda **seed: synthetic_log(64, **seed, **WATTS), lambda **seed: synthetic_tasks(8, **seed)],
)
def test_the_seed_alone_decides_the_workload(generate):
    assert generate(seed=1).jobs.equals(generate(seed=1).jobs)
    assert not generate(seed=1).jobs.equals(generate(seed=2).jobs)


@pytest.mark.parametrize("nodes", [1, 2, 7, 100, 1408, 160_000])
@pytest.mark.parametrize(("seed", "load"), [(0, 0.85), (1, 0.3), (2, 2.0)])
def test_load_and_bounds_hold_on_any_machine(nodes, seed, load):
    jobs = synthetic_log(nodes, days=3, load=load, seed=seed, **WATTS).jobs
    assert work(jobs).sum() / (nodes * 3 * DAY) == pytest.approx(load, rel=1e-4)
    assert jobs.submit_s.is_monotonic_increasing
    assert jobs.submit_s.between(0, 3 * DAY).all()
    assert (jobs[["submit_s", "run_s", "limit_s", "nodes"]] % 1 == 0).all(axis=None)
    assert jobs.run_s.between(1, jobs.limit_s).all()
    assert jobs.nodes.between(1, nodes if nodes < 100 else nodes / 4).all()
    assert (jobs.power_w / jobs.nodes).between(400, 1100).all()
    assert (jobs.power_w @ jobs.run_s) / work(jobs).sum() == pytest.approx(700)


@pytest.mark.parametrize("seed", range(5))
def test_job_rates_suit_the_machine(seed):
    assert 20_000 < synthetic_log(1408, seed=seed, **WATTS).rows < 60_000
    jobs = synthetic_log(158_976, jobs=100_000, seed=seed, **WATTS).jobs
    span_s = jobs.submit_s.max()
    assert len(jobs) == 100_000
    assert work(jobs).sum() / (158_976 * span_s) == pytest.approx(0.85, rel=0.01)
    assert 1 < 100 * span_s / (365 * DAY) < 3  # years for ten million jobs


def test_the_smallest_requests_give_one_job():
    assert synthetic_log(1, jobs=1, **WATTS).rows == 1
    assert synthetic_log(1, days=1e-9, **WATTS).jobs.run_s.tolist() == [1]
    assert synthetic_tasks(1, tasks=1).rows == 1


@pytest.mark.parametrize("timezone", ["Asia/Tokyo", "America/Denver"])
def test_arrivals_follow_local_working_hours(timezone):
    log = synthetic_log(1408, days=28, start="2024-10-20 13:00", timezone=timezone, **WATTS)
    wall = log.clock.wall(log.jobs.submit_s.to_numpy(), "the test")
    assert wall[0] == pd.Timestamp("2024-10-20 13:00")
    assert wall.hour.isin(range(12, 18)).sum() > 3 * wall.hour.isin(range(6)).sum()
    assert (wall.day_of_week < 5).sum() / 5 > 1.7 * (wall.day_of_week >= 5).sum() / 2


def test_a_few_users_submit_most_jobs_in_bursts(log):
    gaps = np.diff(log.jobs.submit_s)
    user = log.jobs.user.cat.codes.to_numpy()
    assert gaps.std() > 2 * gaps.mean()  # a Poisson stream has them equal
    assert 0.4 < np.mean(user[1:] == user[:-1]) < 0.9
    for column in ("user", "name"):
        shares = log.jobs[column].value_counts(normalize=True)
        assert 0.45 < shares.iloc[: len(shares) // 10].sum() < 0.9


def test_users_repeat_similar_jobs(log):
    length = np.log(log.jobs.run_s)
    alike = length.groupby([log.jobs[key] for key in ("user", "name", "nodes", "limit_s")])
    assert (length - alike.transform("mean")).var() < length.var() / 3


def test_most_jobs_are_small_and_short_but_a_few_hold_the_work(log):
    jobs = log.jobs
    assert jobs.nodes.median() <= 4
    assert jobs.nodes.max() >= 256
    assert 0.7 < np.mean(np.log2(jobs.nodes) % 1 == 0) < 0.98
    assert jobs.run_s.mean() > 4 * jobs.run_s.median()
    assert 0.3 < work(jobs).nlargest(len(jobs) // 100).sum() / work(jobs).sum() < 0.7


def test_limits_are_round_and_generous(log):
    limit_s = log.jobs.limit_s
    assert (limit_s % 600 == 0).all()
    assert limit_s.max() == DAY
    assert 0.3 < np.mean(limit_s <= 3600) < 0.7
    assert 0.1 < (log.jobs.run_s / limit_s).median() < 0.4


def test_the_application_predicts_the_power(log):
    node_w = log.jobs.power_w / log.jobs.nodes
    noise = node_w - node_w.groupby(log.jobs.name).transform("mean")
    assert 0 < noise.std() < node_w.std() / 4


@pytest.mark.parametrize("watts", [(0, 1, 900), (300, 300, 900), (300, 900, 900), (500, 500, 500)])
def test_typical_power_may_lie_at_either_end(watts):
    idle, typical, peak = watts
    jobs = synthetic_log(32, idle_w=idle, typical_w=typical, peak_w=peak).jobs
    assert (jobs.power_w > 0).all()
    assert (jobs.power_w / jobs.nodes).between(idle, peak).all()
    assert (jobs.power_w @ jobs.run_s) / work(jobs).sum() == pytest.approx(typical)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": 0}, "number of nodes"),
        ({"nodes": 2.5}, "number of nodes"),
        ({"jobs": 0}, "number of jobs"),
        ({"jobs": 50_000_001}, "50,000,000"),
        ({"load": 1e9}, "50,000,000"),
        ({"load": 0}, "load"),
        ({"load": math.nan}, "load"),
        ({"days": -1}, "days"),
        ({"days": 1e6}, "100 years"),
        ({"jobs": 100, "load": 1e-12}, "100 years"),
        ({"typical_w": 300}, "idle <= typical <= peak"),
        ({"peak_w": math.inf}, "idle <= typical <= peak"),
        ({"idle_w": 0, "typical_w": 0}, "above zero"),
        ({"seed": -1}, "seed"),
        ({"start": "soon"}, "not a date"),
        ({"start": ""}, "not a date"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
    ],
)
def test_nonsense_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        synthetic_log(**{"nodes": 64} | WATTS | change)


@pytest.mark.parametrize("change", [{"slots": 0}, {"tasks": 50_000_001}, {"load": -1}])
def test_nonsense_tasks_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        synthetic_tasks(**{"slots": 8} | change)


@pytest.mark.parametrize("seed", range(3))
def test_tasks_suit_a_choice_between_cpu_and_gpu(seed):
    log = synthetic_tasks(16, seed=seed)
    tasks = log.jobs
    assert (log.rows, log.format) == (2000, "generated")
    assert (tasks.cpus == 1).all()
    assert "power_w" not in tasks
    assert tasks.submit_s.is_monotonic_increasing
    assert tasks.run_s.sum() / (16 * tasks.submit_s.max()) == pytest.approx(0.9, rel=0.01)
    assert (tasks.limit_s / tasks.run_s).between(1, 1.4).all()
    assert tasks.gpu_speedup.min() < 1
    assert tasks.gpu_speedup.max() == pytest.approx(20)
    assert (tasks.groupby("name").gpu_speedup.nunique() == 1).all()
    assert (tasks[["memory_share", "pcie_share"]] > 0).all(axis=None)
    assert (tasks.memory_share + tasks.pcie_share <= 1).all()
