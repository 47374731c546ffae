"""The wall power of a host that has no sensor, from what similar servers drew.

The regression in `typical.json` is fitted to SPECpower_ssj2008 results by
`validation/fit_typical_power.py`. Everything for hosts unlike those servers is assumed.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from perwatt.machine.cpu import HostCpu
from perwatt.machine.generation import generation

FIT_FILE = Path(__file__).with_name("typical.json")

_YEARS = (2006, 2010, 2012, 2017, 2021)  # knots of the trend, which is flat beyond both ends
_MOST_CORES = 64  # in one socket of any fitted server
_GIB = 2**30

_PARTS = "CPUs, memory, board and supply loss, but no GPU"

# Assumed: a further factor, at idle and at full load, for hosts unlike the fitted servers.
_NO_DOUBT = (1.0, 1.0)
_DOUBT_UNLIKE = (2.0, 1.5)
_DOUBT_GUEST = (2.0, 1.8)
# Assumed: watts at idle, at full load, and more for each busy core.
_SMALL_COMPUTERS = {"desktop": (45, 60, 10), "laptop": (8, 20, 3), "board": (3, 3.5, 1)}
_DOUBT_SMALL = 2.2
# Assumed: cores in each of the two sockets under a guest, by the last year that they apply to.
_CLOUD_CORES = {2013: 8, 2016: 16, 2019: 24, 2021: 32, 2023: 48, math.inf: 64}


@dataclass(frozen=True)
class Watts:
    """A power, with an interval meant to hold at least 80% of hosts."""

    low_w: float
    mid_w: float
    high_w: float


@dataclass(frozen=True)
class Level:
    """The regression at one load: log watts is the weighted sum of `features`."""

    weights: Mapping[str, float]
    factor: float  # the interval runs from watts / factor to watts * factor


@dataclass(frozen=True)
class TypicalPower:
    """A host's power curve, at evenly spaced loads from idle to full."""

    curve: tuple[Watts, ...]
    covers: str
    basis: str

    def at(self, utilisation: float) -> Watts:
        """Power when this share of all hardware threads is busy, clipped to 0..1."""
        position = min(max(utilisation, 0.0), 1.0) * (len(self.curve) - 1)
        index = min(int(position), len(self.curve) - 2)
        below, above, part = self.curve[index], self.curve[index + 1], position - index
        return Watts(
            below.low_w + part * (above.low_w - below.low_w),
            below.mid_w + part * (above.mid_w - below.mid_w),
            below.high_w + part * (above.high_w - below.high_w),
        )


def typical_power(cpu: HostCpu, levels: Sequence[Level] | None = None) -> TypicalPower:
    """What a host with this processor draws at the wall; for a guest, its share of that.

    `levels` replaces the built-in regression, as when it is checked on held-out servers.
    """
    design = generation(cpu)
    if design.kind != "server" and not (design.kind == "desktop" and design.named):
        return _small_computer(cpu, design.kind)

    levels = levels or built_in_levels()
    host, doubt = cpu, _NO_DOUBT
    covers = f"the whole computer at the wall: {_PARTS}"
    basis = "SPECpower results of similar servers"
    if cpu.virtual and design.kind == "server":
        host, doubt = _server_under(cpu, design.year), _DOUBT_GUEST
        covers = f"this guest's share of a server's {_PARTS}"
        basis = f"SPECpower results, for {cpu.threads} of an assumed {host.threads} threads"
    elif not _like_the_fitted(cpu):
        doubt = _DOUBT_UNLIKE
        basis = "SPECpower results, extrapolated to a processor unlike those tested"

    x, share = features(host), cpu.threads / host.threads
    watts, factors = [], []
    for step, level in enumerate(levels):
        watts.append(share * math.exp(sum(level.weights[name] * x[name] for name in x)))
        extra = doubt[0] + (doubt[1] - doubt[0]) * step / (len(levels) - 1)
        # Independent doubts add in quadrature, on the logarithmic scale.
        factors.append(math.exp(math.hypot(math.log(level.factor), math.log(extra))))
    return TypicalPower(_curve(watts, factors), covers, basis)


def features(cpu: HostCpu) -> dict[str, float]:
    """The regression's inputs. Each is visible without root."""
    design = generation(cpu)
    year = min(max(design.year, _YEARS[0]), _YEARS[-1])
    return {
        "one": 1.0,
        "log_sockets": math.log(cpu.sockets),
        "log_cores_per_socket": math.log(cpu.cores / cpu.sockets),
        "log_gib_per_core": math.log(min(max(cpu.memory_bytes / _GIB / cpu.cores, 0.5), 16)),
        "desktop_die": float(design.kind == "desktop"),
        "low_power": float(design.low_power),
        "epyc": float("EPYC" in cpu.name),
        **{f"decades_after_{knot}": max(year - knot, 0) / 10 for knot in _YEARS[:-1]},
    }


def built_in_levels() -> list[Level]:
    return [Level(**level) for level in json.loads(FIT_FILE.read_bytes())]


def _like_the_fitted(cpu: HostCpu) -> bool:
    design = generation(cpu)
    return (
        design.named
        and not (cpu.virtual or cpu.arm)
        and design.year <= _YEARS[-1]
        and cpu.cores <= _MOST_CORES * cpu.sockets
    )


def _small_computer(cpu: HostCpu, kind: str) -> TypicalPower:
    idle_w, base_w, core_w = _SMALL_COMPUTERS[kind]
    cores, share, what = cpu.cores, 1.0, f"the whole {kind}"
    if cpu.virtual and (stated := _stated_cores(cpu)) and cpu.threads < 2 * stated:
        cores, share, what = stated, cpu.threads / (2 * stated), f"this guest's share of a {kind}"
    return TypicalPower(
        _curve([share * idle_w, share * (base_w + core_w * cores)], [_DOUBT_SMALL] * 2),
        covers=f"{what}, without a separate GPU",
        basis=f"assumed figures for a {kind}",
    )


def _stated_cores(cpu: HostCpu) -> int | None:
    stated = re.search(r"(\d+)-Core", cpu.name, re.IGNORECASE)
    return int(stated[1]) if stated else None


def _server_under(guest: HostCpu, year: int) -> HostCpu:
    """The two-socket server that a guest is taken to be a slice of, never smaller than it."""
    per_socket = _stated_cores(guest)
    if not per_socket:
        per_socket = next(cores for last, cores in _CLOUD_CORES.items() if year <= last)
        if year >= 2019 and ("EPYC" in guest.name or guest.arm):
            per_socket *= 2
    threads_per_core = 1 if guest.arm else 2
    cores = max(2 * per_socket, math.ceil(guest.threads / threads_per_core))
    return replace(
        guest,
        sockets=2,
        cores=cores,
        threads=cores * threads_per_core,
        memory_bytes=cores * 4 * _GIB,
    )


def _curve(watts: Sequence[float], factors: Sequence[float]) -> tuple[Watts, ...]:
    """Each load is fitted alone, so hold every bound to never fall as the load rises."""
    bounds = [
        accumulate([w * factor**side for w, factor in zip(watts, factors, strict=True)], max)
        for side in (-1, 0, 1)
    ]
    return tuple(map(Watts, *bounds))
