import sys
from types import SimpleNamespace

import pytest

from perwatt.machine import cpu, host
from perwatt.machine.load import load_machine


class NVMLError(Exception):
    pass


def unsupported(*_):
    raise NVMLError


def nvml_with(*gpus, **broken):
    return SimpleNamespace(
        **{
            "NVMLError": NVMLError,
            "NVML_CLOCK_SM": "sm_mhz",
            "NVML_CLOCK_MEM": "memory_mhz",
            "nvmlInit": (lambda: None) if gpus else unsupported,
            "nvmlShutdown": lambda: None,
            "nvmlDeviceGetCount": lambda: len(gpus),
            "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
            "nvmlDeviceGetName": lambda gpu: gpu["name"],
            "nvmlDeviceGetNumGpuCores": lambda gpu: gpu["lanes"],
            "nvmlDeviceGetMaxClockInfo": lambda gpu, clock: gpu[clock],
            "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(total=40 * 2**30),
            "nvmlDeviceGetMemoryBusWidth": lambda gpu: 5120,
            "nvmlDeviceGetPowerManagementLimit": lambda gpu: 400_000,
            "nvmlDeviceGetCudaComputeCapability": lambda gpu: gpu["capability"],
        }
        | dict.fromkeys(broken, unsupported)
    )


A100 = {"name": "A100", "lanes": 6912, "sm_mhz": 1410, "memory_mhz": 1215, "capability": (8, 0)}


@pytest.fixture
def fake_files(tmp_path, monkeypatch):
    """Replaces /proc/cpuinfo and sysfs."""

    def write(cpuinfo, files=None):
        for name, text in {"cpuinfo": cpuinfo, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(cpu, "CPUINFO", tmp_path / "cpuinfo")
        monkeypatch.setenv("PERWATT_SYSFS", str(tmp_path))

    return write


@pytest.fixture
def xeon(make_cpu, monkeypatch):
    name = "Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz"
    described = make_cpu(name, sockets=2, cores=40, flags="sse2 avx avx2 avx512f")
    monkeypatch.setattr(host, "host_cpu", lambda: described)
    monkeypatch.setitem(sys.modules, "pynvml", nvml_with())


def test_the_real_host():
    machine = load_machine("this")
    assert machine.totals().cpu_cores >= 1
    assert machine.totals().memory_bytes == cpu.host_cpu().memory_bytes


@pytest.mark.usefixtures("xeon")
def test_a_server_without_gpus():
    totals = load_machine("this").totals()
    assert totals.peak_flops_per_s == {"fp64": 3.2e12, "fp32": 6.4e12, "fp16": None, "bf16": None}
    assert totals.memory_bandwidth_bytes_per_s is None
    assert 50 < totals.idle_power_w < 150 < 300 < totals.peak_power_w < 500
    assert "estimated" in totals.rests_on["peak_power_w"]


@pytest.mark.usefixtures("xeon")
def test_gpus_are_grouped_and_described(monkeypatch):
    without = load_machine("this").totals().peak_power_w
    future = A100 | {"name": "Z100", "capability": (99, 0)}
    monkeypatch.setitem(sys.modules, "pynvml", nvml_with(A100, future, A100))
    machine = load_machine("this")
    assert machine.partitions["compute"].processors == {"cpu": 2, "gpu": 2, "gpu2": 1}
    a100 = machine.processors["gpu"]
    assert a100.peak_flops_per_s == pytest.approx({"fp64": 9.7e12, "fp32": 19.5e12}, rel=0.005)
    assert a100.memory_bandwidth_bytes_per_s == pytest.approx(1555e9, rel=0.001)
    assert "fp64" not in machine.processors["gpu2"].peak_flops_per_s
    assert machine.totals().peak_power_w == pytest.approx(without + 1200)
    assert machine.totals().idle_power_w is None


@pytest.mark.usefixtures("xeon")
def test_what_a_gpu_does_not_tell_is_unknown(monkeypatch):
    nvml = nvml_with(A100, nvmlDeviceGetPowerManagementLimit=1, nvmlDeviceGetNumGpuCores=1)
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    totals = load_machine("this").totals()
    assert (totals.peak_power_w, totals.peak_flops_per_s["fp32"]) == (None, None)
    assert totals.device_memory_bytes == 40 * 2**30


@pytest.mark.parametrize(
    ("name", "flags", "fp64_per_cycle"),
    [
        ("Intel(R) Xeon(R) CPU X5670 @ 2.93GHz", "sse2", 4),
        ("Intel(R) Xeon(R) CPU E5-2660 0 @ 2.20GHz", "sse2 avx", 8),
        ("Intel(R) Xeon(R) CPU E5-2699 v4 @ 2.20GHz", "avx avx2", 16),
        ("Intel(R) Xeon(R) Silver 4210 CPU @ 2.20GHz", "avx2 avx512f", 16),
        ("Intel(R) Xeon(R) Gold 5222 CPU @ 3.80GHz", "avx2 avx512f", 32),
        ("AMD EPYC 7601 32-Core Processor", "sse4a avx2", 8),
        ("AMD EPYC 7763 64-Core Processor", "sse4a avx2 clwb", 16),
        ("AMD EPYC 9654 96-Core Processor", "sse4a avx2 avx512f", 16),
        ("AMD EPYC 9755 128-Core Processor", "sse4a avx512f avx512_vp2intersect", 32),
        ("Fujitsu A64FX", "asimd sve", 32),
        ("Arm Neoverse-V2", "asimd sve", 16),
        ("aarch64", "asimd", None),
    ],
)
def test_flops_in_a_cycle(make_cpu, name, flags, fp64_per_cycle):
    bits = host.fma_bits(make_cpu(name, cores=4, flags=flags))
    assert (bits and bits // 32) == fp64_per_cycle


@pytest.mark.parametrize(("product", "virtual"), [("c7g.large", True), ("c7g.metal", False)])
def test_an_arm_host(fake_files, product, virtual):
    fake_files(
        "processor\t: 0\nFeatures\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd40",
        {"class/dmi/id/sys_vendor": "Amazon EC2", "class/dmi/id/product_name": product},
    )
    found = cpu.host_cpu()
    assert (found.name, found.virtual) == ("Arm Neoverse-V1", virtual)
    assert cpu.host_clock_hz(found) is None


def test_the_rated_clock_is_preferred(fake_files):
    cpuinfo = "model name\t: AMD EPYC 7763 64-Core Processor\ncpu MHz\t\t: 1500.000\nflags\t: avx2"
    cpu0 = "devices/system/cpu/cpu0"
    for files, clock_hz in [
        ({}, 1.5e9),
        ({f"{cpu0}/cpufreq/cpuinfo_max_freq": "3529052"}, 3.529052e9),
        ({f"{cpu0}/acpi_cppc/nominal_freq": "2450"}, 2.45e9),
    ]:
        fake_files(cpuinfo, files)
        assert cpu.host_clock_hz(cpu.host_cpu()) == clock_hz
