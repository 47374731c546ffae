"""Fit the no-sensor power model to SPECpower_ssj2008 results, and check it on unseen CPU models.

    python validation/fit_typical_power.py spec_data.csv.gz [--write]

The table is `data/spec_data.csv` of Green Coding Solutions' cloud-energy project, gzipped.
"""

import csv
import gzip
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import numpy as np

from perwatt.machine.cpu import HostCpu
from perwatt.machine.typical import FIT_FILE, Level, features, typical_power

POWER_COLUMNS = ["ActiveIdle", *(f"{load}_AvgPower" for load in range(10, 101, 10))]
# Results come in clusters of one CPU model, so an interval cut at exactly 80% would fall short
# on half of all sets of new models. Cutting at 85% leaves room for that.
QUANTILE = 0.85
RIDGE = 0.01  # only keeps the equations solvable when a fold lacks a whole generation


@dataclass(frozen=True)
class Server:
    cpu: HostCpu
    model: str
    watts: tuple[float, ...]  # at idle, 10%, ... 100% load


@dataclass(frozen=True)
class Score:
    covered: float  # share of servers inside their interval
    median_factor: float  # of the interval, either way
    widest_factor: float
    median_error: float


def cpuinfo_name(listed: str, mhz: float, cores_per_socket: int) -> str:
    """The name that /proc/cpuinfo gives to the processor that a submitter called `listed`."""
    listed = re.sub(r"\((r|tm)\)|processor|CPU|[\d.]+ ?GHz", " ", listed, flags=re.IGNORECASE)
    part = " ".join(re.split(r"[(,@]", listed)[0].split())
    clock = f"{mhz / 1000:.2f}GHz"
    if "EPYC" in part:
        return f"{part} {cores_per_socket}-Core Processor"
    if "Opteron" in part:
        number = re.sub(r" ?(HE|EE)", r" \1", part.partition("Opteron ")[2])
        return f"AMD Opteron(tm) Processor {number}"
    part = re.sub(r" ?[vV](\d)$", r" v\1", re.sub(r"^(Intel ?)?(Xeon ?)?", "", part))
    if part.startswith("Pentium"):
        return f"Intel(R) Pentium(R) D CPU {clock}"
    if part.startswith("Core"):
        return f"Intel(R) Core(TM) {part.removeprefix('Core ')} CPU @ {clock}"
    if re.match(r"Platinum|Gold|Silver|E-", part):
        return f"Intel(R) Xeon(R) {part} CPU @ {clock}"
    return f"Intel(R) Xeon(R) CPU {part} @ {clock}" if part else f"Intel(R) Xeon(TM) CPU {clock}"


def cpu_model(name: str) -> str:
    """The group that is held out together. Variants such as 8280, 8280L and 8280M are one."""
    number = re.search(r"(\d{3,4})[A-Z]*( v\d)?", name)
    return name.split()[0] + (f" {number[1]}{number[2] or ''}" if number else "")


def read_servers(path: Path) -> list[Server]:
    servers = []
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="|"):
            if row["Test_Method"] != "Single Node":
                continue  # the watts would be those of several servers
            # The third figure, cores per chip, contradicts the other two in some results.
            cores, sockets = map(int, re.findall(r"\d+", row["HW_CPUsEnabled"])[:2])
            cpu = HostCpu(
                name=cpuinfo_name(row["HW_CPUName"], float(row["HW_CPUFreq"]), cores // sockets),
                sockets=sockets,
                cores=cores,
                threads=int(row["HW_HardwareThreads"].split()[0]),
                caches=(),
                flags=frozenset(),
                memory_bytes=int(float(row["HW_MemAmountGB"]) * 2**30),
            )
            watts = tuple(float(row[column]) for column in POWER_COLUMNS)
            servers.append(Server(cpu, cpu_model(cpu.name), watts))
    return servers


class Regression:
    """Least squares on log watts, at every load at once."""

    def __init__(self, servers: list[Server]) -> None:
        rows = [features(server.cpu) for server in servers]
        self.names = list(rows[0])
        self.x = np.array([list(row.values()) for row in rows])
        self.y = np.log([server.watts for server in servers])
        self.models = np.array([server.model for server in servers])

    def fit(self, without: str | None = None) -> list[Level]:
        """Weights and intervals, from all servers but those of one CPU model.

        The interval is a quantile of the errors made when each remaining model is left out in
        its turn.
        """
        kept = self.models != without
        x, y, models = self.x[kept], self.y[kept], self.models[kept]
        gram, moments = x.T @ x + RIDGE * np.eye(len(self.names)), x.T @ y
        errors = []
        for model in np.unique(models):
            x_out, y_out = x[models == model], y[models == model]
            rest = np.linalg.solve(gram - x_out.T @ x_out, moments - x_out.T @ y_out)
            errors.append(abs(y_out - x_out @ rest))
        factors = np.exp(np.quantile(np.vstack(errors), QUANTILE, axis=0))
        weights = np.linalg.solve(gram, moments).T
        return [
            Level(dict(zip(self.names, row.round(4).tolist(), strict=True)), round(factor, 4))
            for row, factor in zip(weights, factors.tolist(), strict=True)
        ]


def held_out_scores(servers: list[Server]) -> dict[int, Score]:
    """How `typical_power` does at each load in percent, on CPU models that its fit never saw."""
    regression = Regression(servers)
    fits = {model: regression.fit(without=model) for model in {s.model for s in servers}}
    curves = [typical_power(server.cpu, fits[server.model]) for server in servers]
    scores = {}
    for step, true in enumerate(np.array([server.watts for server in servers]).T):
        estimates = [curve.at(step / 10) for curve in curves]
        low, mid, high = np.array([(w.low_w, w.mid_w, w.high_w) for w in estimates]).T
        factor = np.maximum(high / mid, mid / low)
        scores[10 * step] = Score(
            covered=np.mean((low <= true) & (true <= high)),
            median_factor=np.median(factor),
            widest_factor=factor.max(),
            median_error=np.median(abs(mid / true - 1)),
        )
    return scores


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--write", is_flag=True, help="Replace the coefficients in the package.")
def main(table: Path, write: bool) -> None:
    servers = read_servers(table)
    print(f"{len(servers)} servers, {len({s.model for s in servers})} CPU models held out in turn")
    print("load  covered  median factor  widest factor  median error")
    for load, score in held_out_scores(servers).items():
        print(
            f"{load:3}% {score.covered:8.1%} {score.median_factor:14.2f} "
            f"{score.widest_factor:14.2f} {score.median_error:13.1%}"
        )
    if write:
        levels = [asdict(level) for level in Regression(servers).fit()]
        FIT_FILE.write_text(json.dumps(levels, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
