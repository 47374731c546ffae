import json

import pytest
from standins.readings import part, reading

from perwatt.meter.repeats import Repeats
from perwatt.reading import Missing, Part, Reading, mean
from perwatt.store.record import Run


def test_totals_come_from_the_parts():
    total = reading(part("package-0", 100), part("gpu-0", 300))
    assert (total.energy_j, total.job_energy_j, total.mean_power_w) == (400, 200, 200)
    assert (total.low_j, total.high_j, total.uncertainty_j) == (360, 480, 80)
    assert total.part("gpu-0").energy_j == 300


@pytest.mark.parametrize(
    ("origins", "expected"),
    [
        (["measured", "measured"], "measured"),
        (["estimated", "measured"], "mixed"),
        (["estimated"], "estimated"),
    ],
)
def test_an_estimate_never_passes_for_a_measurement(origins, expected):
    assert reading(*(part(f"p{n}", origin=o) for n, o in enumerate(origins))).origin == expected


def test_an_unknown_share_is_not_zero():
    assert reading(part(), part("gpu-0", job_energy_j=None)).to_json()["job_energy_j"] is None


def test_json_holds_the_whole_reading():
    original = reading(
        part(details={"uuid": "GPU-1"}, shared=True),
        not_covered=(Missing("memory", "no counter"),),
        warnings=("short",),
        remedies=("ask",),
        complete=False,
    )
    assert Reading.from_json(json.loads(json.dumps(original.to_json(traces=True)))) == original
    assert "trace" not in original.to_json()["parts"][0]


def test_a_mean_keeps_the_bias_and_the_weakest_origin():
    first = reading(part(energy_j=100), time_s=1, warnings=("short",))
    second = reading(part(energy_j=200, origin="estimated"), time_s=3, warnings=("short",))
    both = mean([first, second])
    assert (both.energy_j, both.time_s, both.uncertainty_j) == (150, 2, 30)
    assert (both.origin, both.warnings) == ("estimated", ("short",))


def test_a_part_that_one_repeat_lacks_is_not_averaged_in_as_zero():
    readings = [reading(part("package-0", 50)), reading(part("package-0", 60), part("gpu-0", 300))]
    summary = Repeats([Run.here(each, "run", "x") for each in readings], asked=2).summary.reading
    assert summary.part("gpu-0").energy_j == 300
    assert "different parts: the figures are from 1 of 2" in summary.warnings[0]
    with pytest.raises(ValueError, match="different parts"):
        mean(readings)


def test_a_share_of_repeats_keeps_which_gpu_it_was():
    gpu = Part("gpu-0", "measured", 10, 9, 11, details={"uuid": "GPU-1", "counter_j": 10})
    assert Reading(1, (gpu,)).per(5).parts[0].details == {"uuid": "GPU-1"}
