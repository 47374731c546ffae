import json
import re
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from standins.browser import drawn
from standins.command import perwatt

import perwatt as pw
from perwatt.cli import main
from perwatt.facility.options import Options, spelt
from perwatt.facility.study import Study

LOG = """job,submit,start,runtime,nodes,power_w
=cmd(),2024-05-06 08:00:00,2024-05-06 08:00:00,600,2,500
<b>two</b>,2024-05-06 08:01:00,2024-05-06 09:00:00,600,4,1000
huge<i>,2024-05-06 08:02:00,2024-05-06 10:00:00,60,9,2000
"""
KEYS = """policy jobs mean_wait_s bounded_slowdown utilization job_energy_j it_energy_j
facility_energy_j peak_power_w pue time_over_cap_s"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jobs.csv").write_text(LOG)


def simulate(line, status=0):
    done = CliRunner().invoke(main, ["simulate", *line.split()], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_alone_it_shows_tsubame_under_a_daytime_cap():
    found = json.loads(simulate("--json -").stdout)
    (result,) = found["results"]
    assert (found["machine"]["name"], result["time_over_cap_s"]) == ("tsubame2", 0)
    assert result["baseline"]["mean_wait_s"] < result["mean_wait_s"]
    assert result["baseline"]["time_over_cap_s"] > 0
    assert json.loads(perwatt("simulate", "--json", "-").stdout) == found


def test_policies_side_by_side_in_json_and_in_a_schedule():
    done = simulate(
        "jobs.csv --nodes 4 --policy fcfs --policy easy,recorded --json - --schedule s.parquet"
    )
    results = json.loads(done.stdout)["results"]
    assert [each["policy"] for each in results] == ["fcfs", "easy", "recorded"]
    assert all(each.keys() >= set(KEYS.split()) for each in results)
    assert (results[0]["mean_wait_s"], results[0]["never_ran_jobs"]) == (270, ["huge<i>"])
    schedule = pd.read_parquet("s.parquet")
    assert [*schedule][:6] == ["job", "submit_s", "start_s", "end_s", "nodes", "energy_j"]
    assert schedule.groupby("policy")["energy_j"].sum().to_dict() == {
        r["policy"]: r["job_energy_j"] for r in results
    }


@pytest.mark.parametrize("name", ["s.csv", "s.csv.gz"])
def test_a_schedule_keeps_text_as_text_and_can_be_replayed(name):
    assert "as logged" in simulate(f"jobs.csv --nodes 4 --schedule {name}").stdout
    assert pd.read_csv(name)["job"].tolist() == ["'=cmd()", "<b>two</b>"]
    (again,) = json.loads(simulate(f"{name} --policy recorded --json -").stdout)["results"]
    assert (again["mean_wait_s"], again["job_energy_j"]) == (270, 900_000)


def test_a_scenario_holds_every_option_and_the_command_line_wins():
    Path("site").mkdir()
    Path("site/cap.csv").write_text("time,cap\n0 h,5 kW\n1 h,6 kW\n")
    Path("site/a.toml").write_text(
        'log = "../jobs.csv"\nnodes = 4\nnode-idle = "10 W"\npolicy = ["fcfs", "easy"]\n'
        'from = 2024-05-06T07:00:00\ncap = ["cap.csv", "4 kW@09:00-21:00"]\nthrottle = true\n'
        'json = "out.json"\n[column]\nuser = "job"\n'
    )
    simulate("site/a.toml")
    typed = simulate(
        "jobs.csv --nodes 4 --node-idle 10W --policy fcfs,easy --from 2024-05-06T07:00 --throttle "
        "--cap site/cap.csv --cap 4kW@09:00-21:00 --column user=job --json -"
    )
    assert (
        json.loads(Path("site/out.json").read_text())["results"]
        == json.loads(typed.stdout)["results"]
    )
    assert (
        json.loads(simulate("--scenario site/a.toml --nodes 9 --json -").stdout)["results"][0][
            "jobs"
        ]
        == 3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cap = 800", "unit is missing"),
        ("node_idle = 80", "a.toml: node-idle: In '80', the unit is missing"),
        ("polcy = 'easy'", "a.toml: polcy: unknown option. Did you mean 'policy'"),
        ("format = 2", "reads format 1"),
        ("cap = 1 MW", "is not TOML"),
        ("log = 'jobs.csv'\nschedule = 'jobs.csv'", "would overwrite"),
        ("log = 'jobs.csv'\nseed = 3", "for a generated workload"),
    ],
)
def test_a_faulty_scenario_is_refused(text, message):
    Path("a.toml").write_text(text)
    assert message in simulate("a.toml", status=2).stderr
    assert Path("jobs.csv").read_text() == LOG


def test_calibration_writes_a_machine_and_overwrites_none():
    simulate("--machine tsubame2 --nodes 50 --days 7 --schedule week.csv")
    truth = pw.simulate("week.csv", nodes=50, node_idle=123, policy="recorded").power.table()
    truth.rename(columns={"it_w": "power_w"})[["time_s", "power_w"]].to_csv(
        "meter.csv", index=False
    )
    Path("calibrated.toml").write_text("mine")
    assert "On the other" in simulate("week.csv --nodes 50 --calibrate meter.csv").stdout
    assert Path("calibrated.toml").read_text() == "mine"
    assert pw.load_machine("calibrated-2.toml").node().idle_power_w == pytest.approx(123, rel=0.05)


def test_an_interrupt_keeps_the_policies_that_finished(monkeypatch):
    run = Study.run

    def interrupted(self, policy, progress):
        if policy == "easy":
            raise KeyboardInterrupt
        return run(self, policy, progress)

    monkeypatch.setattr(Study, "run", interrupted)
    found = json.loads(simulate("jobs.csv --policy fcfs,easy --json -", status=130).stdout)
    assert [each["policy"] for each in found["results"]] == ["fcfs"]


def test_the_page_draws_its_charts_in_a_browser_and_keeps_text_as_text(tmp_path):
    simulate("jobs.csv --nodes 4 --cap 1.1kW@08:05-21:00 --policy easy,fcfs --html page.html")
    body = drawn(tmp_path / "page.html")
    assert body.count("js-plotly-plot") == 4
    assert all(words in body for words in ("Jobs waiting", "Mean wait (h)", "as logged", ">cap<"))
    assert "huge&lt;i&gt;" in body
    assert not re.search(r"(src|href)=\"(https?:)?//", body)


def test_the_manual_names_every_option():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    manual = " ".join(page.read_text() for page in pages)
    assert [name for name in map(spelt, Options.model_fields) if f"--{name}" not in manual] == []
