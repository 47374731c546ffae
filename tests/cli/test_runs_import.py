import json
import os
import sys

import pytest
from click.testing import CliRunner

from perwatt.cli import main
from perwatt.facility.logs import read_log
from perwatt.report.total import methods
from perwatt.store.hostlist import expand
from perwatt.store.runs import find_runs
from perwatt.store.total import total
from perwatt.studies.slurm_energy import import_jobs

T = 1_700_000_000  # 2023-11-14 22:13:20 UTC
HEADER = (
    "JobID|JobIDRaw|User|State|Start|End|ElapsedRaw|NNodes|NCPUS|ConsumedEnergyRaw|NodeList|JobName"
)
ROWS = [
    f"1|1|ann|COMPLETED|{T}|{T + 3600}|3600|2|128|7200000|n[1-2]|flow|rate",
    f"1.batch|1.batch||COMPLETED|{T}|{T + 3600}|3600|1|64|3600000|n1|batch",
    f"1.0|1.0||COMPLETED|{T}|{T + 3600}|3600|2|128|7100000|n[1-2]|app",
    f"2|2|ann|REQUEUED|{T + 3600}|{T + 4500}|900|1|64|900000|n1|again",
    f"2|2|ann|COMPLETED|{T + 4500}|{T + 5400}|900|1|64|900000|n1|again",
    f"3_1|4|ann|COMPLETED|{T}|{T + 1000}|1000|1|32|500000|n3|=task",
    f"3_2|3|ann|COMPLETED|{T}|{T + 1000}|1000|1|32|500000|n3|=task",
    f"5|5|bob|COMPLETED|{T}|{T + 60}|60|1|64|0|n4|zero",
    f"6|6|bob|FAILED|{T}|{T + 60}|60|1|64||n5|empty",
    f"7|7|bob|COMPLETED|{T}|{T + 60}|60|1|64|18446744073709551614|n6|no value",
    f"8|8|ann|RUNNING|{T}|Unknown|60|1|64|5000|n7|running",
    "9|9|ann|PENDING|Unknown|Unknown|0|1|64||None assigned|waiting",
]


def runs(*arguments):
    return CliRunner().invoke(main, ["runs", *map(str, arguments)], catch_exceptions=False)


def answer(*arguments):
    done = runs(*arguments, "--json", "-")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


@pytest.fixture
def dump(tmp_path):
    (tmp_path / "dump").write_text("\n".join([HEADER, *ROWS, ROWS[3], ""]))
    return tmp_path / "dump"


def test_every_row_is_imported_or_has_a_reason(dump):
    done = answer("import", dump)
    assert (done["rows"], done["imported"], done["energy_j"]) == (13, 5, 10e6)
    assert done["left_out"] == {
        "no energy recorded": 3,
        "job step": 2,
        "exact duplicate": 1,
        "still running": 1,
        "never started": 1,
    }
    stored = find_runs()
    assert sorted(r.slurm.job_id for r in stored if r.reading.parts[0].shared) == ["3_1", "3_2"]
    (flow,) = (run for run in stored if run.name == "flow|rate")
    assert (flow.reading.started_at, flow.reading.job_energy_j) == (T, None)
    assert flow.reading.uncertainty_j == pytest.approx(7.2e6 * (0.1 + 30 / 3600))
    assert "uncertainty is assumed" in runs("show", flow.id).stdout
    assert answer("total")["energy_j"] == 9.5e6  # both tasks recorded the same node


def test_importing_again_adds_only_what_is_new(dump, tmp_path):
    assert answer("import", dump, "--job", "3")["imported"] == 2
    assert answer("import", dump, "--user", "bob")["imported"] == 0
    assert answer("import", dump, "--since", "2023-11-14T23:00Z")["imported"] == 2
    assert answer("import", dump)["imported"] == 1
    assert "5 already imported" in runs("import", dump).stdout
    other = tmp_path / "other"
    other.write_text(
        "JobID|Start|Elapsed|ConsumedEnergy\n"
        "1|2023-11-14T23:13:20|01:00:00|7.20M\n"
        "1|2024-11-14T23:13:20|01:00:00|7.20M\n"  # Slurm has used the id again
    )
    assert answer("import", other)["imported"] == 1
    assert answer("import", other, "--timezone", "Europe/Berlin")["imported"] == 0
    assert "2024-11-14 23:13" in runs().stdout


def test_sacct_is_asked_for_the_users_own_jobs(dump, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Cannot run sacct" in runs("import").stderr

    def sacct(body):
        (tmp_path / "sacct").write_text(f"#!{sys.executable} -S\nimport os, sys\n{body}")
        (tmp_path / "sacct").chmod(0o755)

    sacct("sys.exit('Slurm accounting storage is disabled')")
    assert "storage is disabled" in runs("import").stderr
    sacct(f"print({HEADER!r})")
    assert answer("import")["rows"] == 0
    sacct(
        f"print(os.environ['SLURM_TIME_FORMAT'], *sys.argv, file=open('{tmp_path}/asked', 'w'))\n"
        f"print(open('{dump}').read())"
    )
    assert answer("import", "--job", "1,2", "--job", "3", "--since", "2023-11-01")["imported"] == 5
    asked = set((tmp_path / "asked").read_text().split())
    assert asked >= {"%s", "-D", f"--user={os.getuid()}", "--jobs=1,2,3"}
    assert "--starttime=2023-11-01T00:00:00" in asked


@pytest.mark.parametrize(
    "name",
    ["parsable2_dups.txt", "parsable_X.txt", "sacct_22.05.json", "ubccr_sacct_dump2101.log"],
)
def test_a_real_cluster_without_an_energy_plugin_gives_no_zeros(shared_data, name):
    done = answer("import", shared_data / "sacct" / name)
    log = read_log(shared_data / "sacct" / name)
    assert (done["imported"], done["energy_j"], done["rows"]) == (0, None, log.rows)
    assert done["left_out"]["no energy recorded"] == len(log.jobs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|Start|End\n1|1700000000|1700000060\n", "lacks sacct's ConsumedEnergyRaw"),
        ("JobID|Elapsed|ConsumedEnergyRaw\n1|00:01:00|5\n", "lacks sacct's Start"),
        ("a,b\n1,2\n", "lacks sacct's JobID"),
        ("", "is empty"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    done = runs("import", tmp_path / "file")
    assert done.exit_code == 2
    assert message in done.stderr


def test_host_lists():
    assert expand("n[08-10,3],gpu1") == ("n08", "n09", "n10", "n3", "gpu1")
    assert expand("r[1-2]n[1,4]-ib") == ("r1n1-ib", "r1n4-ib", "r2n1-ib", "r2n4-ib")
    assert expand("n[1-") == expand("n[1-3],m+") == expand("None assigned") == expand("") == ()


def test_an_impossible_energy_is_left_out(tmp_path):
    rows = [(2, 3_600_000), (1, 281_474_976_000), (1, 55), (100, 1_000_000_000)]
    lines = [
        f"{job}|{1_700_000_000 + 3600 * job}|3600|{nodes}|{joules}"
        for job, (nodes, joules) in enumerate(rows, 1)
    ]
    dump = tmp_path / "dump"
    dump.write_text("\n".join(["JobID|Start|ElapsedRaw|NNodes|ConsumedEnergyRaw", *lines]))
    done = import_jobs(dump)
    assert (done.energy_j, done.left_out) == (1_003_600_000, {"impossible energy": 2})
    assert "50 kW" in done.warnings[0]
    assert "may have gone unseen" in methods(total())
