import numpy as np
import pytest

from perwatt import workloads


@pytest.mark.parametrize("name", workloads.names())
def test_the_right_answer_passes_and_one_wrong_value_fails(name):
    workload = workloads.find(name)
    assert tuple(workload.sizes) == workloads.SIZES
    trial = workload.prepare(workload.sizes["small"])
    trial.solve()
    answer = trial.solve()
    assert all(check.passed for check in trial.verify(answer))
    values = (answer[0] if isinstance(answer, tuple) else answer).reshape(-1)
    for change in (1e-4, np.nan):
        values[values.size // 3] += change
        assert not all(check.passed for check in trial.verify(answer))
