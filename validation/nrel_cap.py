"""A daytime cap on NREL's log, against reserving enough nodes to be sure of the same power.

    python validation/nrel_cap.py ground_truth.parquet

The log's hottest job draws 1,145 W a node, so only 1,095 nodes are sure to stay under 1,254 kW.
The claim: with throttling the cap holds, and adds at most a third as much to the mean wait.
"""

import sys

import perwatt as pw
from perwatt.facility.logs import read_log

SITE = {"nodes": 2229, "node_idle": "0 W", "missing_power": "0 W", "from_": "2024-08-30"}
CAP = "1254kW@09:00-21:00"
CASES = {
    "no limit": {},
    "1,095 nodes": {"node_limit": "1095@09:00-21:00"},
    "cap, throttled": {"cap": CAP, "throttle": True},
    "cap": {"cap": CAP},
    "cap, no margin": {"cap": CAP, "margin": 0},
}


def results(path):
    log = read_log(path)
    return {name: pw.simulate(log, **SITE, **options) for name, options in CASES.items()}


def share_of_added_wait(found):
    free, nodes, cap = (found[name].mean_wait_s for name in list(CASES)[:3])
    return (cap - free) / (nodes - free)


if __name__ == "__main__":
    found = results(sys.argv[1])
    for name, each in found.items():
        print(
            f"{name:15} wait {each.mean_wait_s / 3600:5.2f} h, over the cap "
            f"{each.time_over_cap_s / 3600:4.1f} h by up to {each.peak_overshoot_w / 1e3:3.0f} kW "
            f"and {each.energy_over_cap_j / 3.6e6:4.0f} kWh, "
            f"{each.throttled_node_s / 3600:,.0f} node-hours throttled"
        )
    print(f"The throttled cap adds {share_of_added_wait(found):.0%} of the node limit's wait.")
    raise SystemExit(
        found["cap, throttled"].time_over_cap_s > 0 or share_of_added_wait(found) > 1 / 3
    )
