"""On a real NVIDIA board. Each case is a process of its own, because CUDA starts only once."""

import json
import os
from importlib.util import find_spec

import pytest
from standins.command import python, run_json

from perwatt.meter.sensors import nvml

pytestmark = pytest.mark.gpu

# Each defines `queue(n)`, which queues n long kernels and returns, and `idle()`.
LIBRARIES = {
    "cupy": """
import cupy
a, stream = cupy.ones((8192, 8192), "float32"), cupy.cuda.Stream(non_blocking=True)
cupy.cuda.Device().synchronize()
out = cupy.empty_like(a)
# Not cuBLAS: a thread that has used it waits for the device as it ends.
spin = cupy.ElementwiseKernel("T x", "T y", "y = x; for (int j = 0; j < 4000; j++) y = x - y * y;")
def queue(n):
    with stream:
        for _ in range(n):
            spin(a, out)
idle = lambda: stream.done
""",
    "torch": """
import torch
a, stream = torch.ones(8192, 8192, device="cuda"), torch.cuda.Stream()
torch.cuda.synchronize()
out = torch.empty_like(a)
def queue(n):
    with torch.cuda.stream(stream):
        for _ in range(n):
            torch.matmul(a, a, out=out)
idle = stream.query
""",
}


@pytest.fixture
def node():
    """The real node, in place of the stand-in."""


@pytest.fixture(autouse=True)
def boards():
    found = nvml.find(os.environ).sensors
    if not found:
        pytest.skip("no NVIDIA GPU")
    return found


def result_of(library, script):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    done = python(f"import json, threading, time, perwatt as pw\n{LIBRARIES[library]}\n{script}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def gpu_parts(reading):
    return [part for part in reading["parts"] if part["source"] == "nvml"]


def test_nvml_gives_a_plausible_sample(boards):
    for board in boards:
        assert board.spec.details["uuid"].startswith("GPU-")
        assert 1 < board.read().power_w < board.spec.ceiling_w


def test_a_board_is_chosen_by_its_uuid_or_the_start_of_it(boards, monkeypatch):
    uuid = boards[-1].spec.details["uuid"]
    for visible, expected in ((uuid, [uuid]), (uuid[:12], [uuid]), ("", [])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        parts = gpu_parts(run_json("sleep", "0.6"))
        assert [part["details"]["uuid"] for part in parts] == expected
        assert all(part["origin"] == "measured" and part["energy_j"] > 0 for part in parts)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_region_waits_for_queued_work_even_from_another_thread(library):
    script = """
queue(1)
seen = []
def enclose():
    with pw.measure("x"):
        worker = threading.Thread(target=queue, args=[20])
        worker.start()
        worker.join()
        seen.append(idle())
    seen.append(idle())
enclose()
fresh = threading.Thread(target=enclose)  # it has no current context
fresh.start()
fresh.join()
print(json.dumps(seen))
"""
    assert result_of(library, script) == [False, True, False, True]


def test_a_loaded_board_reads_plausible_watts(boards):
    script = """
queue(1)
with pw.measure("idle") as rest:
    time.sleep(1.5)
with pw.measure("load", period="50ms") as load:
    until = time.monotonic() + 4
    while time.monotonic() < until:
        queue(5)
        stream.synchronize()
print(json.dumps([rest.reading.to_json(), load.reading.to_json()]))
"""
    rest, load = result_of("cupy", script)
    busy = max(gpu_parts(load), key=lambda part: part["energy_j"])
    (quiet,) = (part for part in gpu_parts(rest) if part["name"] == busy["name"])
    (limit_w,) = (board.spec.rated_w for board in boards if board.spec.name == busy["name"])
    assert busy["origin"] == "measured"
    assert 1.3 * quiet["energy_j"] / rest["time_s"] < busy["energy_j"] / load["time_s"]
    assert busy["energy_j"] / load["time_s"] < 1.1 * limit_w
    assert busy["details"]["integrated_energy_j"] == pytest.approx(busy["energy_j"], rel=0.2)


def test_a_region_inside_a_graph_capture_leaves_it_whole():
    script = """
graph, x = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda")
with torch.cuda.graph(graph), pw.measure("x"):
    x += 1
graph.replay()
print(json.dumps(x.tolist()))
"""
    assert result_of("torch", script) == [1, 1, 1, 1]


def test_a_region_does_not_start_cuda():
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    done = python("""
import ctypes, torch, perwatt as pw
driver = ctypes.CDLL("libcuda.so.1")
with pw.measure("x"):
    pass
print(torch.cuda.is_initialized(), driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
""")
    assert done.stdout == "False 3\n", done.stderr  # CUDA_ERROR_NOT_INITIALIZED
