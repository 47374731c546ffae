"""The ledgers of one simulation, which jobs claim what of them, and their limits through time."""

import math
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from perwatt.clock import Floats
from perwatt.errors import InputError
from perwatt.facility.engine.state import NONE, ON_CPU, ON_GPU, Claim, News, Period, Pool, Route
from perwatt.facility.limits import Limits
from perwatt.facility.options import Options
from perwatt.facility.workload import Workload
from perwatt.machine.draw import node_draw
from perwatt.runtime.records import dtype_of, table

_PEAK_QUANTA = 2.0**42  # so that sums of watts stay exact
_NO_CAP = 2.0**51
_SLACK = 1e-10  # of a cap, for jobs whose watts were rounded up

# A route's number is its pool's times KINDS, plus one of these, plus 1 if the job is long.
KINDS, PLAIN, CPU_TASK, GPU_TASK = 6, 0, 2, 4


@dataclass(frozen=True)
class Outlook:
    periods: Any
    powered: Floats
    limits: dict[str, Floats]  # of each ledger in each period, as if there were no blackout


class Resources:
    """Modes take their nodes from the largest partition."""

    def __init__(self, workload: Workload, options: Options, limits: Limits) -> None:
        self._devices, self._options, self._limits = workload.devices, options, limits
        machine, per_node = workload.layout.machine, workload.layout.units_per_node
        draws = [node_draw(machine, name) for name in machine.partitions]
        self.nodes = np.array([part.nodes for part in machine.partitions.values()], np.float64)
        self.main = int(self.nodes.argmax())
        self.pools = pools = table(Pool, len(draws))
        pools["units_per_node"] = per_node
        pools["idle_w"] = [draw.idle_w for draw in draws] / per_node
        pools["peak_w"] = [draw.peak_w for draw in draws] / per_node
        self._node_parts = math.lcm(
            *per_node.tolist()
        )  # so that any unit is a whole number of them
        self.units = self.nodes * per_node
        if options.sleep is not None:
            if options.sleep_power > min(draw.idle_w for draw in draws):
                raise InputError("--sleep-power is above a node's idle power. Lower it.")
            pools["sleep_w"], pools["boot_w"] = options.sleep_power / per_node, pools["idle_w"]
            if options.boot_energy is not None:
                if options.boot_energy and not options.boot_time:
                    raise InputError("--boot-energy needs a --boot-time above zero.")
                pools["boot_w"] = options.boot_energy / (options.boot_time or 1) / per_node
        peak_w = max(self.units @ pools["peak_w"], workload.watts.draw_w.max(), 1.0)
        self.quanta = _PEAK_QUANTA / 2.0 ** math.ceil(math.log2(peak_w)) if limits.capped else 0.0
        set_aside = sum(nodes for nodes, _ in limits.peak_shifts) + (options.short_nodes or 0)
        if set_aside > self.nodes[self.main]:
            raise InputError(
                f"{' and '.join(options.given('peak_shift', 'short_nodes'))}: {set_aside:,.0f} "
                f"nodes are more than the {self.nodes[self.main]:,.0f} that there are."
            )

    def outlook(self, start_s: float, end_s: float) -> Outlook:
        now, pools, options = self._limits.between(start_s, end_s), self.pools, self._options
        nodes = np.tile(self.nodes, (len(now.times_s), 1))
        nodes[:, self.main] -= now.nodes_off
        powered = nodes * pools["units_per_node"]
        allowed = np.minimum(nodes, now.most_nodes[:, None])
        usable = allowed * pools["units_per_node"]
        limits = {f"pool {p}": usable[:, p] for p in range(len(pools))}
        if len(pools) > 1:
            limits["busy"] = np.minimum(now.most_nodes * self._node_parts, _NO_CAP)
        if options.short_nodes:
            short = options.short_nodes * pools["units_per_node"][self.main]
            limits["long"] = np.maximum(usable[:, self.main] - short, 0)
        if devices := self._devices:
            limits["cores"] = allowed[:, devices.pool] * (devices.cores - devices.gpus)
            limits["gpus"] = allowed[:, devices.pool] * devices.gpus

        # Where idle nodes stay on, jobs share what the cap leaves above idle. Where they may be
        # switched off, jobs share all of it and pay for their own nodes' idle.
        idle_w = powered @ pools["idle_w"]
        sheds = (now.node_cap_w <= idle_w * (1 + _SLACK)) | (options.sleep is not None)
        cap_w = now.node_cap_w + _SLACK * np.abs(now.node_cap_w)
        for name, applies, fixed_w in (
            ("above idle", ~sheds, idle_w),
            ("all watts", sheds, powered @ pools["sleep_w"]),
        ):
            if self.quanta:
                room = np.floor(np.where(applies, cap_w - fixed_w, inf) * self.quanta)
                limits[name] = room.clip(-1, _NO_CAP)

        powered = powered * (1 - now.dark[:, None])
        columns = np.column_stack([now.node_cap_w, powered, *limits.values()])
        new = np.append(True, (columns[1:] != columns[:-1]).any(axis=1))
        periods = table(Period, int(new.sum()))
        periods["start"], periods["cap_w"] = now.times_s[new], now.node_cap_w[new]
        periods["sheds"] = sheds[new]
        return Outlook(periods, powered[new].ravel(), {k: v[new] for k, v in limits.items()})

    def ledgers(self, outlook: Outlook) -> dict[str, float]:
        """Those that ever limit anything, each with its least. `outlook` covers a whole cycle."""
        least = {name: float(limit.min()) for name, limit in outlook.limits.items()}
        if self._limits.blackouts:
            least |= {f"pool {p}": 0.0 for p in range(len(self.pools))}
        return {name: level for name, level in least.items() if level < _NO_CAP}

    def news(self, outlook: Outlook, ledgers: list[str], since_s: float, now_s: float) -> Any:
        """Steps from `since_s` on, and the blackouts that are unheard of at `now_s`."""
        times, rows = outlook.periods["start"], []
        for index, name in enumerate(ledgers):
            deltas = np.diff(outlook.limits[name], prepend=0)
            wanted = (deltas != 0) & (times >= since_s)
            rows.append(steps := table(News, int(wanted.sum())))
            steps["heard"], steps["ledger"] = -inf, index
            steps["time"], steps["delta"] = times[wanted], deltas[wanted]
        outages = [
            (heard, time, sign * units, pool)
            for each in self._limits.blackouts
            if (heard := each.start_s - self._options.notice) > now_s
            for pool, units in enumerate(self.units)
            for time, sign in ((each.start_s, -1), (each.end_s, 1))
        ]
        return np.concatenate([*rows, np.array(sorted(outages), dtype_of(News))])

    def routes(self, ledgers: list[str]) -> tuple[Any, Any]:
        """Routes and their claims. With no ledgers, nothing is claimed."""
        routes, claims = [], list[tuple[int, float, float]]()
        for p, pool in enumerate(self.pools):
            for kind in range(KINDS):
                device = (NONE, ON_CPU, ON_GPU)[kind // 2]
                own_idle = math.ceil((pool["idle_w"] - pool["sleep_w"]) * self.quanta)
                wanted = {f"pool {p}": (1, 0), "above idle": (0, 1), "all watts": (own_idle, 1)}
                wanted["busy"] = (self._node_parts // int(pool["units_per_node"]), 0)
                if kind % 2 and p == self.main:
                    wanted["long"] = (1, 0)
                if device != NONE:
                    wanted["gpus" if device == ON_GPU else "cores"] = (1, 0)
                first = len(claims)
                claims += [(k, *wanted[name]) for k, name in enumerate(ledgers) if name in wanted]
                lane = len(self.pools) if device == ON_GPU else p
                routes.append((p, lane, device, first, len(claims)))
        return np.array(routes, dtype_of(Route)), np.array(claims, dtype_of(Claim))
