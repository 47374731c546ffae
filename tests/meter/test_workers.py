import json

from standins.command import python

from perwatt.store.runs import find_runs

SCRIPT = """
import json, multiprocessing, time, perwatt as pw

def burn(seconds):
    with pw.measure("worker"):
        until = time.process_time() + seconds
        while time.process_time() < until:
            pass

def job_cpu_s(region):
    from perwatt.meter.span import Span
    points = region._latest._window.points
    return Span.between(points[0], points[-1]).job_cpu_s

pool = multiprocessing.get_context("fork").Pool(1)
with pw.measure(store=False) as working:
    pool.map(burn, [0.05] * 10)
pool.close()
with pw.measure(store=False) as joining:
    pool.join()
print(json.dumps([job_cpu_s(working), job_cpu_s(joining)]))
"""


def test_workers_count_while_they_work_and_keep_their_own_regions():
    done = python(SCRIPT)
    working_s, joining_s = json.loads(done.stdout)
    assert working_s > 0.47 > joining_s, done.stderr
    assert sum(run.details["calls"] for run in find_runs(name="worker")) == 10
