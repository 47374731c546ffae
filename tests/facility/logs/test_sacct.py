import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perwatt.errors import InputError

DAY = "2024-06-01T"
NAMES = st.from_regex(r'[a"][a|,"]{0,5}(\n[a,"]{1,3}){0,2}', fullmatch=True)
JOB = {
    "JobID": "1",
    "JobName": "solver",
    "User": "anna",
    "Partition": "p",
    "State": "COMPLETED",
    "Submit": f"{DAY}10:00:00",
    "Start": f"{DAY}10:01:00",
    "End": f"{DAY}10:02:40",
    "Elapsed": "00:01:40",
    "Timelimit": "01:00:00",
    "NNodes": "2",
    "NCPUS": "8",
}


def dump(*jobs, end="", separator="|", **shared):
    """sacct's text for jobs that differ from JOB as given. None removes a column."""
    rows = [JOB | {"JobID": str(n)} | shared | job for n, job in enumerate(jobs, 1)]
    names = [name for name, value in rows[0].items() if value is not None]
    lines = [names, *([row[name] for name in names] for row in rows)]
    return "".join(separator.join(line) + end + "\n" for line in lines)


def test_fault_pipe_in_name_or_directory(read):
    jobs = {"JobName": "a|b"}, {"WorkDir": "/x|y"}, {"JobName": "a||b", "WorkDir": "/x|y"}
    log = read(dump(*jobs, WorkDir="/home"))
    assert list(log.jobs["name"]) == ["a|b", "solver", "a||b"]
    assert set(log.jobs["user"]) == {"anna"}


def test_fault_newline_in_name(read):
    log = read(dump({"JobName": "a\nb\nc"}, {}, {"JobName": "d|e\nf"}))
    assert (list(log.jobs["name"]), log.rows) == (["a\nb\nc", "solver", "d|e\nf"], 3)


def test_fault_newline_in_the_last_column(read):
    log = read(dump({"SubmitLine": "sbatch \\\n job.sh"}, {}, SubmitLine=""))
    assert (len(log.jobs), log.rows) == (2, 2)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(NAMES, min_size=1, max_size=5))
def test_any_name_survives(read, names):
    assert list(read(dump(*({"JobName": name} for name in names))).jobs["name"]) == names


def test_a_cut_row_is_counted_and_spoils_no_other(read):
    first, second, third = dump({}, {"JobName": "a|b"}).splitlines(keepends=True)
    log = read(first + second[:30] + "\n" + third + second)
    assert (list(log.jobs["job"]), log.left_out) == ([2, 1], {"damaged row": 1})


def test_fault_partition_limit(read):
    inherited = {"Timelimit": "Partition_Limit"}
    killed = inherited | {"Partition": "q", "State": "TIMEOUT", "Elapsed": "00:30:20"}
    log = read(
        dump(inherited, {}, killed, inherited | {"Partition": "q"}, inherited | {"Partition": "r"})
    )
    np.testing.assert_array_equal(log.jobs["limit_s"], [3600, 3600, 1800, 1800, np.nan])
    assert ["Partition_Limit" in note for note in log.notes] == [True] * 3


def test_fault_unlimited(read):
    assert list(read(dump({"Timelimit": "UNLIMITED"}, {})).jobs["limit_s"]) == [np.inf, 3600]


def test_fault_start_is_none_and_raw_fields_hold_words(read):
    never = {"Start": "None", "Elapsed": "00:00:00", "TimelimitRaw": "Partition_Limit"}
    log = read(dump(never, {"TimelimitRaw": "UNLIMITED"}, {}, TimelimitRaw="90", Timelimit=None))
    assert (list(log.jobs["limit_s"]), log.left_out) == ([np.inf, 5400], {"never started": 1})


def test_fault_final_pipe(read):
    jobs = {}, {"JobName": "a|b"}
    pd.testing.assert_frame_equal(read(dump(*jobs, end="|")).jobs, read(dump(*jobs)).jobs)


def test_fault_requeued_attempts_keep_their_energy(read):
    again = {"Submit": f"{DAY}10:03:00", "Start": f"{DAY}10:04:00", "End": f"{DAY}10:05:40"}
    first = {"State": "REQUEUED", "ConsumedEnergyRaw": "30000"}
    log = read(dump(first, again, JobID="24", ConsumedEnergyRaw="50000"))
    assert list(log.jobs["power_w"] * log.jobs["run_s"]) == [30000, 50000]
    assert log.power_is_of_nodes


def test_fault_reused_job_id(read):
    old = {key: JOB[key].replace("2024", "2017") for key in ("Submit", "Start", "End")}
    log = read(dump({}, old, {"Cluster": "b"}, {}, JobID="7", Cluster="a"))
    assert (len(log.jobs), log.left_out) == (3, {"exact duplicate": 1})
    assert "2 clusters" in log.notes[0]


def test_fault_utc_read_as_local(read):
    assert read(dump({})).clock.origin == pd.Timestamp("2024-06-01 10:00")
    local = read(dump({}), timezone="America/New_York")
    assert local.clock.origin == pd.Timestamp("2024-06-01 14:00Z")
    epochs = {"Submit": "1717250400", "Start": "1717250460", "End": "1717250560"}
    assert read(dump(epochs), timezone="America/New_York").clock == local.clock


def test_fault_step_and_array_ids(read):
    waiting = {"JobID": "20_[1-50%2]", "State": "PENDING", "Start": "Unknown", "NNodes": "2-4"}
    ids = ({"JobID": job} for job in ("19_1", "19_1.batch", "19_1.0", "007"))
    log = read(dump(*ids, waiting))
    assert list(log.jobs["job"]) == ["19_1", "007"]
    assert log.left_out == {"job step": 2, "never started": 1}


def test_fault_heterogeneous_ids(read):
    log = read(dump({"JobID": "22+0"}, {"JobID": "22+0.batch"}, {"JobID": "22+1", "NNodes": "1"}))
    assert log.jobs[["job", "nodes"]].to_numpy().tolist() == [["22+0", 2], ["22+1", 1]]


def test_fault_memory_suffixes(read):
    assert len(read(dump({"ReqMem": "2800Mc"}, {"ReqMem": "55Gn"}, {"ReqMem": "0?"})).jobs) == 3


def test_fault_job_killed_at_its_limit(read):
    killed = {"State": "TIMEOUT", "Timelimit": "00:01:00", "ConsumedEnergyRaw": "40000"}
    assert read(dump(killed)).jobs.loc[0, ["run_s", "limit_s", "power_w"]].tolist() == [
        100,
        60,
        400,
    ]


def test_fault_no_job_is_usable(read):
    with pytest.raises(InputError, match=r"no usable job \(1 job step, 1 still running\)"):
        read(dump({"JobID": "1.batch"}, {"State": "RUNNING", "End": "Unknown"}))


def test_a_job_cancelled_while_waiting_may_show_a_start(read):
    instant = {"Start": JOB["End"], "Elapsed": "00:00:00"}
    cancelled = instant | {"State": "CANCELLED by 0"}
    assert read(dump(cancelled, instant)).left_out == {"never started": 1}
    log = read(dump(cancelled | {"NodeList": "None assigned"}, cancelled, NodeList="n1"))
    assert list(log.jobs["job"]) == [2]


def test_eligible_delays_and_suspension_does_not_count(read):
    held = {"Eligible": f"{DAY}10:00:30", "Elapsed": None, "Suspended": "00:00:40"}
    log = read(dump(held, {"Eligible": "Unknown", "Suspended": ""}, Elapsed=None))
    assert log.jobs[["submit_s", "run_s"]].to_numpy().tolist() == [[0, 100], [30, 60]]


def test_energy_and_counts_with_prefixes(read):
    energies = ["4.58M", "0", "", "18446744073709551614", "950"]
    log = read(dump(*({"ConsumedEnergy": energy} for energy in energies), NNodes="1.50K"))
    np.testing.assert_array_equal(log.jobs["power_w"], [45800, np.nan, np.nan, np.nan, 9.5])
    assert set(log.jobs["nodes"]) == {1536}


def test_sizes_and_energy_from_alloctres(read):
    resources = "billing=9,cpu=96,energy=70000,gres/gpu=4,node=2"
    log = read(dump({"AllocTRES": resources}, {"AllocTRES": ""}, NNodes=None, NCPUS=None))
    assert log.jobs[["nodes", "cpus", "power_w"]].to_numpy().tolist() == [[2, 96, 700]]
    assert log.cpus_are_allocated


def test_a_dump_that_went_through_a_spreadsheet(read):
    step = {"JobID": "1", "Timelimit": "", "Partition": ""}  # it was 1.0
    shifted = {"JobID": "3", "Submit": "FAILED"}
    log = read(dump({}, step, shifted, {}, separator=";"))
    assert (log.format, log.left_out) == ("sacct CSV", {"damaged row": 1, "job step": 1})


def test_the_aligned_table(read):
    rows = [
        line.split("|") for line in dump({"JobName": "größe"}, {"JobID": "1.bat+"}).splitlines()
    ]
    rows.insert(1, ["-" * 20] * len(JOB))
    text = b"\n".join(b" ".join(cell.encode().rjust(20) for cell in row) for row in rows).decode()
    log = read(text)
    assert (list(log.jobs["name"]), list(log.jobs["cpus"])) == (["größe"], [8])
    assert log.left_out == {"job step": 1}


def autumn(submit, start, end, elapsed):
    times = (f"2024-10-27T{time}:00" for time in (submit, start, end))
    return dict(zip(("Submit", "Start", "End"), times, strict=True), Elapsed=elapsed)


def test_the_repeated_hour_is_settled_by_run_times_and_order(read):
    jobs = [
        autumn("01:00", "02:30", "03:00", "00:30:00"),
        autumn("02:10", "02:50", "02:20", "00:30:00"),
    ]
    jobs += [
        autumn("02:40", "02:15", "04:15", "02:00:00"),
        autumn("02:05", "03:00", "03:01", "00:01:00"),
    ]
    log = read(dump(*jobs), timezone="Europe/Berlin")
    assert list(log.jobs["submit_s"] / 60) == [0, 70, 100, 125]
    assert list(log.jobs["start_s"] / 60) == [150, 110, 135, 180]
    assert log.notes == ()


def test_what_stays_unsettled_is_counted(read):
    log = read(dump(autumn("02:10", "02:20", "02:30", "00:10:00")), timezone="Europe/Berlin")
    assert log.clock.origin == pd.Timestamp("2024-10-27 00:10Z")
    assert log.notes[0].startswith("1 jobs have a time in the hour that autumn repeats")


def wrapped(number=0, *, infinite=False):
    return {"set": bool(number), "infinite": infinite, "number": number}


def json_job(job, limit, state=("COMPLETED",), start=1717250460, **more):
    time = {"submission": 1717250400, "eligible": 1717250400, "start": start, "end": 1717250560}
    counts = {"cpu": 8, "node": 2, "energy": 50000}
    return {
        "job_id": job,
        "name": "a|b",
        "user": "anna",
        "partition": "p",
        "nodes": "n[1-2]",
        "state": {"current": list(state)},
        "array": {"job_id": 0, "task_id": wrapped()},
        "het": {"job_id": 0, "job_offset": wrapped()},
        "time": time | {"elapsed": 100 if start else 0, "suspended": 0, "limit": limit},
        "tres": {"allocated": [{"type": kind, "count": count} for kind, count in counts.items()]},
    } | more


def test_json_with_wrapped_numbers_and_lists_of_states(read):
    first_task = {"job_id": 9, "task_id": wrapped() | {"set": True}}
    jobs = [json_job(1, wrapped(60)), json_job(2, wrapped(infinite=True)), json_job(3, wrapped())]
    jobs += [json_job(10, wrapped(1), array=first_task), json_job(4, wrapped(1), ["PENDING"], 0)]
    log = read(json.dumps({"jobs": jobs[:2], "meta": {}}) + json.dumps({"jobs": jobs[2:]}))
    assert list(log.jobs["job"]) == ["1", "2", "3", "9_0"]
    assert list(log.jobs["limit_s"]) == [3600, np.inf, 3600, 60]
    assert (set(log.jobs["power_w"]), log.left_out) == ({500}, {"never started": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"runs": []}', 'no list of "jobs"'),
        ('{"jobs": []}', "no usable job"),
        ('{"jobs": [{"job_id": 1}]}', "job 1 has no 'time'"),
        (json.dumps({"jobs": [json_job(1, 5)] * 2})[:-40], "cut short in job 2"),
    ],
    ids=range(4),
)
def test_other_json_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
