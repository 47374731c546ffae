"""What must hold for any log under any limits."""

from dataclasses import replace

import numpy as np
import pytest
from standins.facility import H, held_at, plain_starts, random_log

import perwatt as pw

NODES, IDLE_W = 16, 100.0
MACHINE = {"nodes": NODES, "node_idle": IDLE_W, "node_peak": 300}


def by_day(times):
    return (np.asarray(times) % (24 * H) >= 9 * H) & (np.asarray(times) % (24 * H) < 21 * H)


def day_edges(days):
    return [(24 * day + hour) * H for day in range(days) for hour in (9, 21)]


def random_options(seed):
    """Each lever is pulled in about a third of the cases."""
    random = np.random.default_rng([seed, 1])
    levers = {
        "cap": [f"{random.integers(600, 4500)}W@09:00-21:00", f"{random.integers(2500, 6000)}W"],
        "throttle": True,
        "clock": 0.8,
        "peak_shift": "5",
        "short_nodes": 3,
        "node_limit": "12@Tue-Thu 06:00-12:00",
        "blackout": [f"{random.integers(1, 30)}h/2h", "40h/30min"],
        "notice": "2h",
        "sleep": "10min",
        "sleep_power": 7,
        "boot_energy": "20Wh",
        "overrun": "allow",
        "depth": 4,
        "cooling": "immersion",
    }
    chance = {"cap": 0.8}
    return {k: v for k, v in levers.items() if random.random() < chance.get(k, 0.33)} | {
        "policy": random.choice(["fcfs", "easy", "conservative"]),
        "order": random.choice(["age", "age", "size", "shortest", "fair-share"]),
        **MACHINE,
    }


@pytest.mark.parametrize("seed", range(36))
def test_fcfs_and_easy_equal_a_brute_force_scheduler(seed):
    log, policy = random_log(seed, 70, watts=False), ("easy", "easy", "fcfs")[seed % 3]
    jobs, order = log.jobs, ("age", "age", "size", "shortest")[seed % 4]
    cap_w = 2000 + 70 * seed if seed % 5 else 1e5
    options = {"policy": policy, "order": order, "overdue": "9999d", "missing_power": 250}
    result = pw.simulate(log, cap=f"{cap_w}W@09:00-21:00", **options, **MACHINE)
    fitting = jobs[~jobs["job"].isin(result.never_ran_jobs)].reset_index(drop=True)
    assert all((jobs["limit_s"][j] > 12 * H) for j in result.never_ran_jobs)

    keys = {"age": 0 * fitting["nodes"], "size": -fitting["nodes"], "shortest": fitting["limit_s"]}
    expected = plain_starts(
        fitting,
        np.column_stack([fitting["nodes"], 150 * fitting["nodes"]]),
        lambda t: [NODES, cap_w - NODES * IDLE_W if by_day(t) else np.inf],
        day_edges(40),
        lambda j: (keys[order][j], j),
        policy == "easy",
    )
    np.testing.assert_array_equal(result.schedule["start_s"], expected)


@pytest.mark.parametrize("seed", range(60))
def test_nodes_and_planned_watts_are_never_oversubscribed(seed):
    cap_w = np.random.default_rng(seed).uniform(900, 4500)
    options = {key: random_options(seed)[key] for key in ("policy", "order")}
    result = pw.simulate(
        random_log(seed), cap=f"{cap_w}W@09:00-21:00", peak_shift="3", **options, **MACHINE
    )
    ran = result.schedule
    times = np.union1d(ran["start_s"], day_edges(int(ran["end_s"].max() / 24 / H) + 1))
    nodes = held_at(times, ran["start_s"], ran["end_s"], ran["nodes"])
    planned_w = held_at(times, ran["start_s"], ran["end_s"], ran["planned_w"])
    powered = NODES - 3 * by_day(times)
    idle_w = (powered - nodes) * IDLE_W * (cap_w > 13 * IDLE_W)
    assert (nodes <= powered).all()
    assert (planned_w + idle_w)[by_day(times)].max() <= cap_w * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(200))
def test_every_job_ends_or_is_reported_and_energy_balances(seed):
    log, options = random_log(seed, overrun=True), random_options(seed)
    result = pw.simulate(log, **options).results[0]
    ran, parts = result.schedule, result.energy_parts_j
    assert sorted([*ran["job"], *result.never_ran_jobs]) == log.jobs["job"].tolist()
    assert (ran["submit_s"] <= ran["start_s"]).all()
    assert held_at(ran["start_s"], ran["start_s"], ran["end_s"], ran["nodes"]).max() <= NODES
    assert sum(parts.values()) == pytest.approx(result.facility_energy_j, rel=1e-9)
    trace = result.power.table()
    seconds = np.diff(trace["time_s"], append=result.power.end_s)
    assert trace["it_w"] @ seconds == pytest.approx(result.it_energy_j, rel=1e-9)

    if not options.keys() & {"throttle", "clock"}:
        jobs = log.jobs.loc[ran["job"]]
        run_s = jobs["run_s"] if "overrun" in options else jobs[["run_s", "limit_s"]].min(axis=1)
        np.testing.assert_allclose(ran["end_s"] - ran["start_s"], run_s, atol=1e-6)
        useful_j = result.job_energy_j - result.lost_energy_j
        assert useful_j == pytest.approx(jobs["power_w"] @ run_s, rel=1e-9)


@pytest.mark.parametrize("seed", range(100))
def test_a_cap_holds_where_watts_are_known_or_throttled(seed):
    options = random_options(seed) | {"cap": ["2600W@09:00-21:00", "1300W@Tue"][: 1 + seed % 2]}
    options.pop("overrun", None)
    if seed % 2:
        options |= {"missing_power": 280, "throttle": False}
    else:
        options |= {"throttle": True, "clock_floor": 0.05}
    result = pw.simulate(random_log(seed, watts=not seed % 2), **options)
    trace = result.power.table()
    assert result.time_over_cap_s == 0
    assert (trace["it_w"] <= trace["cap_w"] * (1 + 1e-9)).all()


@pytest.mark.parametrize("seed", range(150))
def test_a_true_run_time_changes_no_decision_before_the_job_ends(seed):
    log, options = random_log(seed, overrun=True), random_options(seed)
    random = np.random.default_rng(seed)
    changed = log.jobs.copy()
    job = int(random.integers(20, len(changed)))
    changed.loc[job, "run_s"] = (changed["run_s"][job] + 50) * random.choice([0.3, 0.9, 1.7, 5])
    one, other = (
        pw.simulate(each, **options).schedule.set_index("job")
        for each in (log, replace(log, jobs=changed))
    )
    until = min(each["end_s"].get(job, np.inf) for each in (one, other))
    # A job that is requeued later shows only its last start.
    requeued = [
        j for each in (one, other) if "requeues" in each for j in each.query("requeues > 0").index
    ]
    one, other = (
        each["start_s"][each["start_s"] < until].drop(requeued, errors="ignore")
        for each in (one, other)
    )
    assert one.to_dict() == other.to_dict()


@pytest.mark.parametrize("seed", range(20))
def test_conservative_delays_no_job_for_a_later_one(seed):
    """With exact requests no promise moves, so a log's head runs the same without its tail."""
    log = random_log(seed, watts=False)
    log = replace(log, jobs=log.jobs.assign(run_s=log.jobs["limit_s"]))
    whole, head = (
        pw.simulate(each, policy="conservative", cap="3900W@09:00-21:00", **MACHINE).schedule
        for each in (log, replace(log, jobs=log.jobs[:60]))
    )
    assert whole["start_s"][: len(head)].tolist() == head["start_s"].tolist()
