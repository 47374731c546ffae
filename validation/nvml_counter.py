"""Compare an NVIDIA board's energy counter with the integral of its power fields.

    python validation/nvml_counter.py [--seconds 6]

Needs CuPy and a board that nothing else is using. The claim: at rest and under a steady load, both
fields agree with the counter within the tolerance that the meter gives NVML. Pulsed loads are
reported and not judged, since the instant field sees only part of each update period.
"""

import threading
import time
from contextlib import contextmanager

import click
import cupy
import numpy as np
import pynvml

from perwatt.meter.sensors.nvml import GAIN

FIELDS = [pynvml.NVML_FI_DEV_POWER_INSTANT, pynvml.NVML_FI_DEV_POWER_AVERAGE]
POLL_S = 0.01
LEAD_IN_S = 1.5  # longer than the window of the averaged field
# Seconds of work in each period, and the period.
EVEN = {"idle": (0.0, 0.1), "steady": (0.1, 0.1)}
PULSED = {
    f"{on} ms in {of}": (on / 1e3, of / 1e3) for on, of in ((500, 1000), (50, 130), (25, 100))
}


@contextmanager
def load(busy_s, period_s):
    """Matrix products, of a few milliseconds each, for the first `busy_s` of every period."""
    matrix = cupy.asarray(np.random.default_rng(0).random((3072, 3072), np.float32))
    product, stop = matrix @ matrix, threading.Event()

    def work():
        began = time.monotonic()
        while not stop.is_set():
            phase_s = (time.monotonic() - began) % period_s
            if phase_s < busy_s:
                cupy.matmul(matrix, matrix, out=product)
                cupy.cuda.get_current_stream().synchronize()
            else:
                stop.wait(period_s - phase_s)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        time.sleep(LEAD_IN_S)
        yield
    finally:
        stop.set()
        worker.join()


def record(board, seconds):
    """Columns of time [s], the counter [J], and the instant and averaged power [W]."""
    rows, until = [], time.monotonic() + seconds
    while time.monotonic() < until:
        counter = pynvml.nvmlDeviceGetTotalEnergyConsumption(board)
        fields = [each.value.uiVal for each in pynvml.nvmlDeviceGetFieldValues(board, FIELDS)]
        rows.append([time.monotonic(), *(milli / 1e3 for milli in (counter, *fields))])
        time.sleep(POLL_S)
    return np.transpose(rows)


def compare(times_s, counter_j, *powers_w):
    """The counter's update period and mean power, and each integral's excess over it.

    The span runs from one step of the counter to another, so that neither end is stale.
    """
    steps = np.flatnonzero(np.diff(counter_j)) + 1
    span = slice(steps[0], steps[-1] + 1)
    energy_j, time_s = np.ptp(counter_j[span]), np.ptp(times_s[span])
    excess = [np.trapezoid(watts[span], times_s[span]) / energy_j - 1 for watts in powers_w]
    return time_s / (len(steps) - 1), energy_j / time_s, excess


@click.command(help=__doc__.splitlines()[0])
@click.option("--seconds", type=click.FloatRange(min=2), default=6.0, help="For each load.")
def main(seconds):
    pynvml.nvmlInit()
    board = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)
    print(f"{pynvml.nvmlDeviceGetName(board)}, driver {pynvml.nvmlSystemGetDriverVersion()}")
    print(f"{'load':16} {'update':>8} {'counter':>9} {'instant':>8} {'averaged':>9}")
    agreed = True
    for name, pulse in (EVEN | PULSED).items():
        with load(*pulse):
            update_s, power_w, (instant, averaged) = compare(*record(board, seconds))
        print(
            f"{name:16} {update_s * 1e3:5.0f} ms {power_w:7.1f} W {instant:+8.1%} {averaged:+9.1%}"
        )
        agreed &= name in PULSED or max(abs(instant), abs(averaged)) <= GAIN
    raise SystemExit(not agreed)


if __name__ == "__main__":
    main()
