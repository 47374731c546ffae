import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_readme_example():
    names = run_examples("README.md")
    assert 0 < names["u"][10, 512] < 1
    assert names["region"].reading.energy_j > 0


def test_the_stencil_examples():
    names = run_examples("docs/stencils.md")
    # The centre of a unit square under a unit load sags by 0.07367.
    assert names["p"][32, 32] / (1e-3 * 64**2) == pytest.approx(0.07367, rel=1e-3)
    assert names["u"].max() == pytest.approx(0.5, rel=1e-2)


def test_the_simulation_example():
    names = run_examples("docs/simulate.md")
    assert names["easy"].mean_wait_s < names["study"]["fcfs"].mean_wait_s
    assert names["jobs"]["energy_j"].sum() == pytest.approx(names["easy"].job_energy_j)


def test_the_monitor_example():
    totals = run_examples("docs/monitor.md")["totals"]
    assert (totals.power_w > 0, totals.missing) == (True, [])
    assert totals.headroom_w == pytest.approx(40e3 - 1.25 * totals.power_w)


def test_blocking_changes_no_bit_of_the_example():
    np.testing.assert_array_equal(*runpy.run_path(str(ROOT / "examples/tile_energy.py"))["answers"])


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
