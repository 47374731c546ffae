from perwatt import Work


def test_work_adds_and_repeats():
    total = 3 * Work({"fp64": 2}, bytes_moved=8) + Work({"fp64": 1, "fp32": 5}, messages=1)
    assert total == Work({"fp64": 7, "fp32": 5}, bytes_moved=24, messages=1)
    assert (total.total_flops, total.intensity) == (12, 0.5)
    assert Work({"fp64": 1}).intensity is None
