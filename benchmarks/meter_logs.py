"""`python -m benchmarks.meter_logs`: the whole `perwatt trace` command on 10 million rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

EPOCH_S = 1_714_521_600
MEAN_W = 300.0


def watts(times_s):
    return (MEAN_W + 100 * np.sin(times_s / 50)).round(2)


def dates(times_s):
    return pa.array(((EPOCH_S + times_s) * 1e3).round().astype("datetime64[ms]"))


def one_meter(rows):
    times_s = np.arange(rows) / 10
    return pa.table({"unix_s": EPOCH_S + times_s, "power_w": watts(times_s)}), 1


def wide(rows):
    times_s = np.arange(rows) / 10
    meters = {f"pdu{k}_w": watts(times_s + k) for k in range(4)}
    return pa.table({"time": dates(times_s), **meters}), 4


def long(rows):
    times_s, meter = np.divmod(np.arange(rows), 40)
    names = pa.array([f"pdu{k}" for k in range(40)]).take(meter)
    energy_wh = (1e6 + (MEAN_W * times_s - 5000 * np.cos(times_s / 50)) / 3600).round(2)
    return pa.table({"time": dates(times_s), "meter": names, "energy_wh": energy_wh}), 40


def nvidia_smi(rows):
    ticks, board = np.divmod(np.arange(rows), 8)
    stamps = pc.replace_substring(dates(ticks / 10).cast(pa.string()), "-", "/")
    power = pc.binary_join_element_wise("", pa.array(watts(ticks / 10)).cast(pa.string()), "W", " ")
    return pa.table({"timestamp": stamps, "index": board, "power.draw.instant [W]": power}), 8


CASES = {
    "one meter, Unix times, CSV": (one_meter, "csv"),
    "wide, 4 meters, dates, CSV": (wide, "csv"),
    "wide, 4 meters, dates, Parquet": (wide, "parquet"),
    "long, 40 counters, dates, CSV": (long, "csv"),
    "long, 40 counters, dates, Parquet": (long, "parquet"),
    "nvidia-smi, 8 GPUs, with units": (nvidia_smi, "csv"),
}


def write(name, rows, path):
    table, meters = CASES[name][0](rows)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        pyarrow.parquet.write_table(table, path)
    return meters


@click.command()
@click.option("--rows", type=click.IntRange(min=1_000_000), default=10_000_000, show_default=True)
@click.option("--only", default="", help="Run only the cases whose name contains this.")
def main(rows, only):
    """Each case gives hourly energies and a page. Run nothing else meanwhile."""
    for name in (name for name in CASES if only in name):
        with tempfile.TemporaryDirectory() as folder:
            log, result = Path(folder, f"log.{CASES[name][1]}"), Path(folder, "result.json")
            meters = write(name, rows, log)
            argv = [sys.executable, "-m", "perwatt", "trace", log, "--timezone", "Europe/Berlin"]
            argv += ["--every", "1h", "--json", result, "--html", Path(folder, "page.html")]
            before, start = os.times(), time.perf_counter()
            subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
            wall_s, cpu_s = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
            mean_w = json.loads(result.read_text())["mean_power_w"]
            if abs(mean_w / (meters * MEAN_W) - 1) > 0.005:
                raise SystemExit(f"{name}: {mean_w} W is wrong.")
            size_mb = log.stat().st_size / 1e6
            print(f"{name:36} {size_mb:4.0f} MB {wall_s:6.1f} s, CPU {cpu_s:4.1f} s", flush=True)


if __name__ == "__main__":
    main()
