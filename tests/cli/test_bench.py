import json
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner
from standins.browser import drawn

import perwatt as pw
from perwatt.cli import main
from perwatt.report.bench_page import bench_page
from perwatt.store.runs import find_runs
from perwatt.workloads import gemm, stream

QUICK = ["bench", "--size", "small", "--min-time", "0.1s"]


def bench(*arguments):
    return CliRunner().invoke(main, [*QUICK, *arguments], catch_exceptions=False)


def spoil(monkeypatch, module, solve):
    prepare = module.WORKLOAD.prepare

    def spoilt(size):
        trial = prepare(size)
        return trial._replace(solve=lambda: solve(trial.solve()))

    monkeypatch.setattr(module, "WORKLOAD", replace(module.WORKLOAD, prepare=spoilt))


def test_every_workload_is_verified_metered_and_stored():
    done = bench("--json", "-")
    results = json.loads(done.stdout)["results"]
    assert done.exit_code == 0
    assert [result["workload"] for result in results] == ["gemm", "heat", "himeno", "stream"]
    for result, run in zip(results, find_runs(kind="bench"), strict=True):
        assert result["verified"] is True
        assert result["origin"] == run.reading.origin
        assert result["energy_j"] == run.reading.energy_j > 0
        flops = sum(result["work"]["flops"].values())
        assert result["flops_per_s"] * result["time_s"] == pytest.approx(flops)
        assert result["flops_per_joule"] * result["energy_j"] == pytest.approx(flops)
    assert results[0]["work"]["flops"] == {"fp64": 2 * 1024**3}
    assert results[3]["work"]["bytes_moved"] == 80 << 22
    assert done.stderr.count("To measure the CPU") <= 1


def test_the_figures_are_for_one_solution():
    (result,) = pw.bench("gemm", "small", min_time_s=0.4, store=False).results
    assert result.reading.energy_j * result.repeats == pytest.approx(result.span.energy_j)
    assert result.reading.mean_power_w == pytest.approx(result.span.mean_power_w)
    assert find_runs() == []


def test_a_wrong_answer_is_a_failure_and_never_a_figure(monkeypatch, tmp_path):
    spoil(monkeypatch, gemm, lambda answer: answer * float("nan"))
    done = bench("gemm", "--json", str(tmp_path / "out"), "--html", str(tmp_path / "page"))
    (result,) = json.loads((tmp_path / "out").read_text())["results"]
    assert done.exit_code == 1
    assert re.search(r"gemm +FAILED *\n", done.stdout)
    assert "gemm gave a wrong answer" in (tmp_path / "page").read_text()
    assert result["verified"] is False
    assert {result[key] for key in ("time_s", "energy_j", "origin", "flops_per_s")} == {None}
    assert find_runs() == []


def test_ctrl_c_keeps_what_was_finished(monkeypatch):
    def interrupt(answer):
        raise KeyboardInterrupt

    spoil(monkeypatch, stream, interrupt)
    done = bench("gemm", "stream", "--json", "-")
    assert done.exit_code == 130
    assert [result["workload"] for result in json.loads(done.stdout)["results"]] == ["gemm"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gemm", "linpak"], "Choose from gemm, heat"),
        (["--json", "out", "--html", "./out"], "names the same output"),
        (["--json", f"{__file__}/out"], "is missing"),
        (["--json", "x" * 300], "too long"),
        (["--json", ""], "empty"),
        (["--min-time", "5"], "the unit is missing"),
        (["--html", "nowhere/page.html"], "'nowhere' is missing"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message):
    done = bench(*arguments)
    assert (done.exit_code, find_runs()) == (2, [])
    assert message in done.stderr


def test_the_page_draws_its_charts_in_a_browser_and_keeps_text_as_text(tmp_path):
    result = pw.bench(["gemm", "stream"], "small", min_time_s=0.1)
    result.results[0] = replace(result.results[0], problem="<b>bold</b>")
    page = tmp_path / "bench.html"
    page.write_text(bench_page(result))
    body = drawn(page)
    assert body.count("js-plotly-plot") == 3
    assert all(title in body for title in ("Power (W)", "Flops per byte", "memory, stream"))
    assert "&lt;b&gt;bold" in body
    assert not re.search(r"(src|href)=\"(https?:)?//", body)
