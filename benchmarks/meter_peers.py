"""A region's ends and start-up in perwatt, Zeus and perun. `meter_overhead.py --peers` runs this.

Each tool runs in a process of its own with its default settings, and reads the same sysfs tree.
Zeus and perun have no setting for that, so their path constants are pointed at it. Zeus can talk to
a daemon if ZEUSD_* variables name one, so those are dropped. Nothing else here uses a network.
"""

import os
import statistics
import subprocess
import sys
import timeit
from importlib.metadata import version
from pathlib import Path

# Read by every Python process, since perun spawns its sampler and Zeus its wrap trackers.
REDIRECT = """
import os, sys
from importlib.machinery import PathFinder

ROOT = os.environ["PERWATT_SYSFS"]
PATHS = {
    "zeus.device.cpu.rapl": ("RAPL_DIR", ROOT + "/devices/virtual/powercap/intel-rapl"),
    "perun.backend.powercap_rapl": ("RAPL_PATH", ROOT + "/class/powercap"),
}

class Redirect:
    def find_spec(self, name, path, target=None):
        if name not in PATHS:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), setattr(module, *PATHS[name]))
        return spec

sys.meta_path.insert(0, Redirect())
"""

# Each script makes one region, and given an argument, prints the time of one more.
TIMING = """
def report(region):
    region()
    if sys.argv[1:]:
        time.sleep(6)  # until the helper processes have started
        print("region_s", min(timeit.repeat(region, number=200, repeat=25)) / 200)
"""
SCRIPTS = {
    "perwatt": """
import perwatt as pw
def region():
    with pw.measure("empty"):
        pass
report(region)
from perwatt.meter.sampler import shared_meter
assert len(shared_meter().bank.specs) >= 4
""",
    "zeus": """
if __name__ == "__main__":
    from zeus.monitor import ZeusMonitor
    monitor = ZeusMonitor()
    assert len(monitor.cpu_indices) == 2
    def region():
        monitor.begin_window("empty")
        monitor.end_window("empty")
    report(region)
""",
    "perun": """
import perun
@perun.monitor("empty")
def region():
    pass
report(region)
""",
}
PERUN = [str(Path(sys.executable).with_name("perun")), "monitor"]
WRAPPERS = {
    "perwatt": [sys.executable, "-m", "perwatt", "run", "--", "true"],
    "perun": [*PERUN, "--binary", "true"],
}


def compare(folder: Path, times: int = 5) -> None:
    """Print the table. `folder` is scratch space, and PERWATT_SYSFS names the tree."""
    (folder / "sitecustomize.py").write_text(REDIRECT)
    environ = {name: text for name, text in os.environ.items() if not name.startswith("ZEUSD_")}
    environ |= {"PYTHONPATH": str(folder)}

    def run(*argv: str) -> str:
        done = subprocess.run(argv, cwd=folder, env=environ, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(argv)} failed:\n{done.stderr}")
        return done.stdout

    def median(argv: list[str]) -> str:
        walls_s = timeit.repeat(lambda: run(*argv), number=1, repeat=times)
        return f"{statistics.median(walls_s) * 1e3:.0f} ms"

    print(f"\n{'tool':16} {'region':>10} {'script with one':>16} {'wrapping true':>14}")
    for tool, script in SCRIPTS.items():
        file = folder / f"with_{tool}.py"
        file.write_text("import sys, time, timeit\n" + TIMING + script)
        argv = [*(PERUN if tool == "perun" else [sys.executable]), str(file)]
        region_s = float(run(*argv, "time").partition("region_s")[2].split()[0])
        wrapping = median(WRAPPERS[tool]) if tool in WRAPPERS else "no wrapper"
        label = f"{tool} {version(tool)}"
        print(f"{label:16} {region_s * 1e6:7.1f} µs {median(argv):>16} {wrapping:>14}", flush=True)
    if not any(b"package" in file.read_bytes() for file in folder.glob("perun_results/*.hdf5")):
        raise SystemExit("perun did not read the RAPL tree.")
    print("Regions are in a row, where perwatt's share samples. Zeus's always read, like 'alone'.")
    print("perun's regions only note the time. They read no sensor, and are interpolated later.")
