"""TSUBAME 2.0's operating modes in the year of the earthquake, on one generated workload.

The node counts are those of Tokyo Tech's talk, which had 1,200 nodes in its batch queues. The talk
gives no hours, workload or power for each mode, so those are ours.
"""

import numpy as np

import perwatt as pw

DAYS = 28
BLACKOUTS = [f"2011-07-{day:02}T13:00/3h" for day in range(4, 9)]
MODES = {
    "Full operation": {},
    "Partial operation": {"machine": pw.load_machine("tsubame2").with_nodes(nodes=380)},
    "Peak shift": {"peak_shift": "420@21:00-09:00"},
    "Short makespan": {"short_nodes": 200},
    "Blackouts, no notice": {"blackout": BLACKOUTS},
    "Blackouts, a day's notice": {"blackout": BLACKOUTS, "notice": "1d"},
}
site = {"machine": pw.load_machine("tsubame2").with_nodes(nodes=1200)}
log = pw.simulate(**site, days=DAYS, demand=0.7).workload.log
results = {name: pw.simulate(log, **site | options) for name, options in MODES.items()}

if __name__ == "__main__":
    for name, result in results.items():
        hours = result.power.binned(np.arange(0, 24 * DAYS + 1) * 3600.0)[: 24 * DAYS]
        by_day = (hours["time_s"] // 3600 % 24).between(9, 20)
        day_w, night_w = (hours["facility_w"][when].mean() for when in (by_day, ~by_day))
        print(
            f"{name:26} day {day_w / 1e3:4.0f} kW, night {night_w / 1e3:4.0f} kW, "
            f"wait {result.mean_wait_s / 3600:6.1f} h, never ran {result.never_ran}, "
            f"{result.requeues} requeues, {result.lost_node_s / 3600:,.0f} node-hours lost"
        )
