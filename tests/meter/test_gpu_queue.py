import sys
from types import SimpleNamespace

import pytest
from standins.command import python
from standins.node import gpu

import perwatt as pw
from perwatt.meter import gpu_queue

NOT_INITIALISED = 3


class Driver:
    """The CUDA driver's context calls. Device N's primary context is 100 + N."""

    def __init__(self, active, stack=(), initialised=True):
        self.active, self.stack, self.initialised = active, list(stack), initialised
        self.waited, self.retained = [], 0

    def cuDeviceGetCount(self, count):
        count._obj.value = 4
        return 0 if self.initialised else NOT_INITIALISED

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal

    def cuDevicePrimaryCtxGetState(self, device, flags, active):
        active._obj.value = device.value in self.active
        return 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        assert device.value in self.active, "this would create a context"
        context._obj.value = 100 + device.value
        self.retained += 1
        return 0

    def cuDevicePrimaryCtxRelease(self, device):
        self.retained -= 1

    def cuCtxGetCurrent(self, context):
        context._obj.value = self.stack[-1] if self.stack else None

    def cuCtxPushCurrent_v2(self, context):
        self.stack.append(context.value)
        return 0

    def cuCtxPopCurrent_v2(self, context):
        context._obj.value = self.stack.pop()

    def cuCtxSynchronize(self):
        self.waited.append(self.stack[-1])


@pytest.fixture
def load(node, monkeypatch):
    node.gpus([gpu(0)])
    for name in ("torch", "cupy"):
        monkeypatch.delitem(sys.modules, name, raising=False)

    def install(driver):
        monkeypatch.setattr(gpu_queue, "_loaded_driver", lambda: driver)
        return driver

    return install


def fake_torch(calls, *, started=True, capturing=False):
    return SimpleNamespace(
        cuda=SimpleNamespace(
            is_initialized=lambda: started,
            is_current_stream_capturing=lambda: capturing,
            synchronize=lambda: calls.append("wait"),
        )
    )


@pytest.mark.parametrize(
    ("stack", "expected"), [([], [101, 103]), ([103], [103, 101]), ([777], [777, 101, 103])]
)
def test_both_ends_wait_for_each_context_in_use_and_leave_no_trace(load, stack, expected):
    driver = load(Driver(active={1, 3}, stack=stack))
    with pw.measure("x", store=False):
        assert driver.waited == expected
    assert (driver.waited, driver.stack, driver.retained) == (2 * expected, stack, 0)


@pytest.mark.parametrize(("initialised", "sync"), [(False, True), (True, False)])
def test_nothing_is_waited_for_before_cuda_starts_or_when_told_not_to(load, initialised, sync):
    driver = load(Driver(active={0}, initialised=initialised))
    with pw.measure("x", store=False, sync=sync):
        pass
    assert driver.waited == []


def test_a_graph_capture_is_not_disturbed(load, monkeypatch):
    driver = load(Driver(active={0}))
    monkeypatch.setitem(sys.modules, "torch", fake_torch([], capturing=True))
    with pw.measure("x", store=False):
        pass
    assert driver.waited == []


@pytest.mark.parametrize(("started", "expected"), [(True, ["wait", "wait"]), (False, [])])
def test_pytorch_without_a_cuda_driver_is_asked_only_once_it_has_started(
    load, monkeypatch, started, expected
):
    load(None)
    calls = []
    monkeypatch.setitem(sys.modules, "torch", fake_torch(calls, started=started))
    with pw.measure("x", store=False):
        pass
    assert calls == expected


def test_a_region_loads_no_gpu_library(node):
    node.gpus([gpu(0)])
    done = python("""
import sys, perwatt as pw
with pw.measure("x"):
    pass
print({"cupy", "torch", "numba", "jax"} & set(sys.modules))
print("libcuda" in open("/proc/self/maps").read())
""")
    assert done.stdout == "set()\nFalse\n"
