"""Which column of a table plays which role."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perwatt.errors import InputError
from perwatt.tables import find_column, name_key, unit_size

# The spellings of each role, best first: what was allocated comes before what was requested.
# Case, punctuation and a unit do not count. The terse ones are F-DATA's.
_SPELLINGS = {
    "job": "job_id JobIDRaw job id_job jid job_number job_no task_id id",
    "submit": "submit submit_time submitted submitted_at submission submission_time time_submit "
    "submit_date job_submit_time arrival arrival_time queued_at adt",
    "eligible": "eligible eligible_time time_eligible",
    "start": "start start_time started started_at starting_time time_start start_date begin "
    "begin_time sdt",
    "end": "end end_time ended ended_at time_end end_date finish finish_time finished finished_at "
    "completion_time edt",
    "wait": "wait wait_time waiting_time queue_wait",
    "runtime": "ElapsedRaw runtime run_s run_min run_h elapsed elapsed_time duration "
    "execution_time exec_time wallclock_used walltime_used used_walltime",
    "suspended": "suspended",
    "time_limit": "TimelimitRaw time_limit limit requested_time req_time time_req wallclock_req "
    "walltime_req req_walltime requested_walltime wall_limit walltime_limit estimate elpl",
    "nodes": "NNodes AllocNodes num_nodes_alloc nodes_alloc allocated_nodes nodes_used nnuma "
    "num_nodes node_count number_of_nodes nodes nodes_req num_nodes_req ReqNodes requested_nodes "
    "nodes_requested nnumr",
    "cpus": "AllocCPUS NCPUS num_cores_alloc num_cpus_alloc cpus_alloc allocated_cpus cnumat "
    "processors_used cpus num_cpus cpu_count cores num_cores ncores core_count processors "
    "num_processors procs nprocs processors_req cpus_req cores_req num_cores_req num_cpus_req "
    "ReqCPUS requested_cpus requested_cores cnumr",
    "power": "power mean_power avg_power average_power job_power watts node_power_consumption "
    "power_consumption avgpcon",
    "power_per_node": "power_per_node watts_per_node avg_power_per_node mean_power_per_node "
    "average_power_per_node node_power node_watts avg_node_power mean_node_power",
    "energy": "ConsumedEnergyRaw energy consumed_energy job_energy total_energy joules",
    "load": "load cpu_load cpu_utilization cpu_utilisation cpu_util cpu_efficiency",
    "user": "user user_name user_id uid usr owner",
    "name": "job_name name jnam application app executable",
    "partition": "partition partition_name queue queue_name",
    "cluster": "cluster",
    "state": "state job_state status",
    "gpu_speedup": "gpu_speedup",
    "memory_share": "memory_share",
    "pcie_share": "pcie_share",
}
TIMES = ("submit", "eligible", "start", "end")
SPANS = ("wait", "runtime", "suspended", "time_limit")
POWERS = {"power": "W", "power_per_node": "W", "energy": "J"}
SHARES = ("load", "memory_share", "pcie_share")
_UNITS = dict.fromkeys(TIMES + SPANS, "s") | POWERS


class Column(NamedTuple):
    name: str
    scale: float | None = None  # to SI, where the user or the format gives a unit


def role_named(text: str) -> str:
    for role, spellings in _SPELLINGS.items():
        if find_column([text], role, *spellings.split()):
            return role
    raise InputError(f"--column has no role {text!r}. Choose from: {', '.join(_SPELLINGS)}.")


def find_role(columns: Sequence[str], role: str) -> str | None:
    return find_column(columns, *_SPELLINGS[role].split())


def is_opendc(columns: Sequence[str]) -> bool:
    return {"submission_time", "duration", "cpu_count", "cpu_capacity"} <= set(columns)


def assign(file: str, columns: Sequence[str], chosen: Mapping[str, str]) -> dict[str, Column]:
    """The column for each role: the user's choice, else one with a known name."""
    picks = {role_named(role): text.strip() for role, text in chosen.items()}
    given = {role: _chosen(file, columns, role, text) for role, text in picks.items() if text}
    taken = {column.name for role, column in given.items() if role != "submit"}
    free = [name for name in columns if name not in taken]
    rivals = POWERS if given.keys() & POWERS else ()
    found = {
        role: Column(name)
        for role in _SPELLINGS
        if role not in picks and role not in rivals and (name := find_role(free, role))
    }
    found |= given
    # Some schedulers call the limit by this name, and others the time used.
    if (wall := find_column(free, "walltime", "wallclock")) and "time_limit" not in picks:
        timed = "runtime" in found or {"start", "end"} <= found.keys()
        found.setdefault("time_limit" if timed else "runtime", Column(wall))
    if is_opendc(columns):
        found["cpu_capacity"] = Column("cpu_capacity")
        found.setdefault("start", Column("submission_time"))
    if "start" in found:
        found.pop("wait", None)
    return {
        role: Column(name, scale or _format_scale(name, columns))
        for role, (name, scale) in found.items()
    }


def _format_scale(name: str, columns: Sequence[str]) -> float | None:
    is_pm100 = {"num_nodes_alloc", "time_limit", "run_time"} <= set(columns)
    if name_key(name) == "timelimitraw" or (is_pm100 and name == "time_limit"):
        return 60.0
    return 1e-3 if name == "duration" and is_opendc(columns) else None


def _chosen(file: str, columns: Sequence[str], role: str, text: str) -> Column:
    wanted, _, unit = (text, "", "") if text in columns or ":" not in text else text.rpartition(":")
    if not (name := find_column(columns, wanted)):
        raise InputError(
            f"{file} has no column {wanted!r}, which --column {role}={text} names. "
            f"{listing(columns)}"
        )
    if not unit:
        return Column(name)
    if role in SHARES and unit == "%":
        return Column(name, 0.01)
    if role not in _UNITS:
        raise InputError(f"--column {role}={text}: {role} takes no unit. Write {role}={wanted}.")
    try:
        return Column(name, unit_size(unit.strip(), _UNITS[role]))
    except InputError as error:
        raise InputError(f"--column {role}={text}: {error}") from None


def listing(columns: Sequence[str]) -> str:
    shown = ", ".join(name[:40] for name in columns[:30])
    return f"Its columns are: {shown}{', ...' if len(columns) > 30 else '.'}"


def require(file: str, columns: Sequence[str], roles: Mapping[str, Column], *, sized: bool) -> None:
    """Refuse a table without submit times, run times or sizes. `sized` says that it has sizes."""
    lacking = {}
    if "submit" not in roles:
        lacking["submit"] = "the submit time (such as Submit)"
    if "runtime" not in roles and not ("end" in roles and roles.keys() & {"start", "wait"}):
        lacking["runtime"] = "the run time (such as Elapsed, or Start and End)"
    if not sized and not roles.keys() & {"nodes", "cpus"}:
        lacking["nodes"] = "the size (such as NNodes or NCPUS)"
    elif not sized and "power_per_node" in roles and "nodes" not in roles:
        lacking["nodes"] = f"the nodes, which {roles['power_per_node'].name} needs"
    if not lacking:
        return
    remedy = f"Name it with {' '.join(f'--column {role}=NAME' for role in lacking)}"
    remedy += ", or export the log again."
    if "submit" in lacking and "start" in roles:
        remedy += (
            f" To submit each job when it started, give --column submit={roles['start'].name}."
        )
    raise InputError(
        f"{file} has no column for {' or '.join(lacking.values())}. {remedy} {listing(columns)}"
    )
