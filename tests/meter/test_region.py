import asyncio
import inspect
import json
import threading

import pytest
from standins.command import python
from standins.node import gpu

import perwatt as pw
from perwatt.errors import InputError
from perwatt.meter import ledger
from perwatt.store.runs import find_runs


@pytest.fixture(autouse=True)
def burn(node):
    """Draws joules from the node's one package."""
    zone, lock = node.zone("0", "package-0"), threading.Lock()

    def draw(joules):
        with lock:
            zone.start_j += joules
            zone.show(zone.start_j)
        threading.Event().wait(0.002)  # longer than RAPL's update

    yield draw
    ledger.ledger.flush()


def stored():
    ledger.ledger.flush()
    totals = {}
    for run in find_runs(kind="region"):
        calls, energy_j = totals.get(run.name, (0, 0))
        totals[run.name] = calls + run.details["calls"], round(energy_j + run.reading.energy_j, 3)
    return totals


def test_regions_nest(burn):
    with pw.measure("outer") as outer:
        burn(5)
        with pw.measure("inner") as inner:
            burn(20)
        burn(7)
    assert (outer.reading.energy_j, inner.reading.energy_j) == pytest.approx((32, 20))
    assert inner.reading.origin == "measured"
    assert 0.002 <= inner.reading.time_s < outer.reading.time_s
    assert stored() == {"inner": (1, 20), "outer": (1, 32)}


def test_a_region_has_no_reading_until_it_ends():
    with pw.measure("early") as region, pytest.raises(pw.PerwattError, match="until it has ended"):
        _ = region.reading


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt, SystemExit])
def test_fault_15_a_region_ends_whatever_is_raised(burn, failure):
    def fail():
        with region:
            burn(9)
            raise failure

    region = pw.measure("fails")
    with pytest.raises(failure):
        fail()
    assert region.reading.energy_j == pytest.approx(9)


def test_a_decorated_function_keeps_its_face_and_recursion_counts_once(burn):
    @pw.measure("descend")
    def descend(depth):
        """Goes down."""
        burn(10)
        return descend(depth - 1) + 1 if depth else 0

    assert (descend(2), descend.__name__, descend.__doc__) == (2, "descend", "Goes down.")
    assert descend.region.reading.energy_j == pytest.approx(30)
    assert stored() == {"descend": (3, 30)}


def test_a_bare_decorator_takes_the_functions_name(burn):
    pw.measure(burn)(4)
    assert stored() == {burn.__qualname__: (1, 4)}


def test_overlapping_threads_count_the_node_once(burn):
    together = threading.Barrier(4)
    region = pw.measure("work")

    def work():
        with region:
            together.wait()
            burn(10)
            together.wait()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert region.reading.energy_j == pytest.approx(40)
    assert stored() == {"work": (4, 40)}


def test_a_coroutine_is_metered_while_it_runs(burn):
    @pw.measure("fetch")
    async def fetch(joules):
        await asyncio.sleep(0)
        burn(joules)
        return joules

    async def both():
        return await asyncio.gather(fetch(3), fetch(4))

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(both()) == [3, 4]
    assert stored() == {"fetch": (2, 7)}


def test_a_generator_is_metered_until_it_is_spent(burn):
    @pw.measure("steps")
    def steps():
        for joules in (1, 2, 3):
            yield burn(joules)

    assert len(list(steps())) == 3
    assert steps.region.reading.energy_j == pytest.approx(6)


def test_short_regions_are_pooled_and_long_ones_stored_at_once(burn, monkeypatch):
    monkeypatch.setattr(ledger, "LONG_S", 1e9)
    for _ in range(5):
        with pw.measure("step"):
            burn(2)
    assert find_runs() == []
    monkeypatch.setattr(ledger, "LONG_S", 0)
    with pw.measure("solve"):
        burn(50)
    assert [run.name for run in find_runs()] == ["solve"]
    assert stored() == {"solve": (1, 50), "step": (5, 10)}
    assert len(find_runs()) == 2


def test_a_region_can_stay_out_of_the_store(home):
    with pw.measure("private", store=False):
        pass
    assert stored() == {}
    assert not home.exists()


def test_an_empty_region_is_never_zero_joules_measured():
    with pw.measure("nothing") as region:
        pass
    assert region.reading.origin == "estimated"
    assert region.reading.energy_j > 0


def test_a_finer_period_gives_a_finer_trace(burn):
    with pw.measure("fine", period="5 ms") as region:
        window = region._blocks[0]._window
        while len(window.points) < 12:
            burn(1)
    part = region.reading.parts[0]
    assert len(part.trace.time_s) >= 5
    assert part.trace.time_s[-1] == region.reading.time_s


@pytest.mark.parametrize("period", [0, -1, float("nan"), "20", "1 W"])
def test_a_senseless_period_is_refused(period):
    with pytest.raises(InputError):
        pw.measure("x", period=period)


def test_a_later_choice_of_gpus_is_followed(node, monkeypatch):
    node.gpus([gpu(0), gpu(1)])
    for visible in "01":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        with pw.measure("x") as region:
            pass
        assert {n for n in region.reading.covered if "gpu" in n} == {f"gpu-{visible}"}


def test_fault_16_a_region_leaves_signals_to_the_program():
    done = python("""
import os, signal, sys, perwatt as pw
def settings():
    return [*map(signal.getsignal, signal.valid_signals()), signal.pthread_sigmask(0, [])]
signal.signal(signal.SIGTERM, lambda *_: sys.exit("cleaned up"))
before = settings()
with pw.measure("job"):
    assert settings() == before
    os.kill(os.getpid(), signal.SIGTERM)
""")
    assert (done.returncode, done.stderr) == (1, "cleaned up\n")
    assert [run.name for run in find_runs()] == ["job"]


def test_a_forked_child_meters_on_and_stores_only_its_own_regions():
    done = python("""
import os, perwatt as pw
with pw.measure("before"):
    pass
with pw.measure("across") as across:
    child = os.fork()
    if child:
        assert os.waitpid(child, 0)[1] == 0
    else:
        with pw.measure("in child", period=0.005) as inner:
            while len(inner._blocks[0]._window.points) < 3:
                os.sched_yield()
print(across.reading.energy_j > 0)
""")
    assert (done.returncode, done.stdout) == (0, "True\nTrue\n")
    assert sorted(run.name for run in find_runs()) == ["across", "before", "in child"]


def test_an_unwritable_store_costs_the_program_one_warning(home):
    home.write_text("a file where the folder should be")
    script = """
import json, perwatt as pw, perwatt.meter.ledger as ledger
ledger.LONG_S = 0
for _ in range(3):
    with pw.measure("x") as region:
        pass
print(json.dumps(region.reading.to_json()))
"""
    done = python(script)
    assert done.returncode == 0
    assert json.loads(done.stdout)["energy_j"] > 0
    assert done.stderr.count("not stored") == 1
