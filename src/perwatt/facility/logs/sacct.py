"""What sets the output of Slurm's sacct apart from other tables."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perwatt import tables
from perwatt.clock import Floats
from perwatt.facility.logs.ledger import DAMAGED, NEVER_STARTED, Ledger, Mask, first_reasons
from perwatt.facility.logs.roles import Column

_OWN_NAMES = {"jobidraw", "elapsedraw", "timelimitraw", "alloctres", "alloccpus", "allocnodes"}
_OWN_NAMES |= {"consumedenergy", "consumedenergyraw"}
_USUAL_NAMES = {"jobid", "jobname", "nnodes", "ncpus", "nodelist", "elapsed", "timelimit"}
_RESOURCES = {"nodes": "node", "cpus": "cpu", "energy": "energy"}  # their names in AllocTRES
_NO_ENERGY_J = 2.0**63  # Slurm's marks for "no value" are just under 2**64
_MOST_SURPLUS = 100  # pipes or line breaks in one row. It bounds the search on a damaged one

# What a cell can look like, which shows where a row's surplus pipes belong.
_FREE_TEXT = "jobname name comment admincomment systemcomment constraints submitline extra wckey "
_FREE_TEXT += "container stdin stdout stderr licenses"
_NUMERIC = "jobid jobidraw submit eligible start end elapsed elapsedraw suspended timelimit "
_NUMERIC += "timelimitraw nnodes ncpus alloccpus allocnodes reqcpus reqnodes consumedenergy "
_NUMERIC += "consumedenergyraw exitcode uid gid cputime cputimeraw totalcpu priority"
_ANYTHING = r"[^|]*+(?:\|[^|]*+){0,SURPLUS}?"
_SHAPES = {
    **dict.fromkeys(_FREE_TEXT.split(), _ANYTHING),
    **dict.fromkeys(
        _NUMERIC.split(), r"\d[^|\n]*+|Unknown|None|UNLIMITED|Partition_Limit|INVALID|"
    ),
    **dict.fromkeys(["user", "account", "partition", "group", "qos", "cluster"], r"[^|\s]*+"),
    "state": r"[A-Z]{2}[^|\n]*+",
    "workdir": f"/{_ANYTHING}|",
}


def is_sacct(columns: Sequence[str]) -> bool:
    names = {column.lower() for column in columns}
    return bool(names & _OWN_NAMES) or "JobID" in columns or len(names & _USUAL_NAMES) > 2


class Dialect:
    """Tells a dump's jobs from its steps and from requests that never got nodes."""

    def __init__(self, columns: Sequence[str], roles: Mapping[str, Column]) -> None:
        self._roles = roles
        self._node_list = tables.find_column(columns, "NodeList")
        resources = tables.find_column(columns, "AllocTRES")
        self._absent = [role for role in _RESOURCES if role not in roles]
        if roles.keys() & {"power", "power_per_node"} and "energy" in self._absent:
            self._absent.remove("energy")
        self.resources = resources if self._absent or not self._node_list else None
        self.shows_allocation = bool(self._node_list or resources)
        self.columns = [name for name in (self._node_list, self.resources) if name]

    def allocations(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
        """The rows of jobs that got nodes, and counts of the others."""
        never = np.zeros(len(rows), np.bool_)
        if self._node_list:
            never = (rows[self._node_list] == "None assigned").to_numpy(np.bool_)
        elif self.resources:
            never = _empty(rows, self.resources)
        counts, keep = first_reasons(
            {DAMAGED: self._shifted(rows), "job step": self._steps(rows), NEVER_STARTED: never}
        )
        return rows if keep.all() else rows[keep], counts

    def _shifted(self, rows: pd.DataFrame) -> Mask:
        """Rows with words for an id or a time, as a pipe in a name leaves them in a spreadsheet."""
        shifted = np.zeros(len(rows), np.bool_)
        for role in self._roles.keys() & {"job", "submit"}:
            if tables.is_text(text := tables.cells(rows, self._roles[role].name)):
                words = np.asarray(pc.greater(tables.blanked(text), ":").fill_null(False))
                shifted |= words & (words.mean() < 0.5 if words.any() else False)
        return shifted

    def _steps(self, rows: pd.DataFrame) -> Mask:
        step = np.zeros(len(rows), np.bool_)
        if "job" in self._roles:
            ids = tables.cells(rows, self._roles["job"].name)
            if tables.is_text(ids):
                step = np.array(pc.greater(pc.find_substring(ids, "."), 0).fill_null(False))
            if len(step) and step.all() and tables.matches(ids, r"^\d+\.0$").all():
                step[:] = False  # whole numbers that were saved as floats
        # A spreadsheet turns step 17.0 into 17, but a step also lacks these.
        names = [self._roles[r].name for r in ("time_limit", "partition") if r in self._roles]
        bare = np.all([_empty(rows, name) for name in names], axis=0) if names else np.False_
        return step | bare if len(names) == 2 or "job" not in self._roles else step

    def from_resources(self, rows: pd.DataFrame) -> dict[str, Floats]:
        """What AllocTRES says of the roles that have no column of their own."""
        if not self.resources:
            return {}
        lists = tables.cells(rows, self.resources).cast(pa.large_string()).dictionary_encode()
        found = {}
        for role in self._absent:
            pattern = rf"(?:^|,){_RESOURCES[role]}=(?P<count>[\d.]+)(?P<prefix>[KMGTP]?)"
            parts = pc.extract_regex(lists.dictionary, pattern)
            values = _prefixed(parts, 1000 if role == "energy" else 1024)
            found[role] = tables.as_floats(pa.array(values).take(lists.indices))
        return found


def _empty(rows: pd.DataFrame, column: str) -> Mask:
    return (rows[column].isna() | (rows[column] == "")).to_numpy(np.bool_)


def _prefixed(parts: pa.StructArray, base: int) -> Floats:
    prefixes = pa.array(["", *"KMGTP"], parts.type.field("prefix").type)
    steps = tables.as_floats(pc.index_in(pc.struct_field(parts, "prefix"), prefixes))
    values = np.round(tables.as_floats(pc.struct_field(parts, "count")) * base**steps)
    return np.where(values < _NO_ENERGY_J, values, np.nan)


def quantities(rows: pd.DataFrame, column: str, unit: str | None, scale: float | None) -> Floats:
    """Counts or joules. sacct may write 4.58M for joules, and 2K or a range 2-4 for nodes."""
    text, spelt = tables.cells(rows, column), np.full(len(rows), np.nan)
    whole = tables.cast(tables.blanked(text), pa.int64()) if tables.is_text(text) else text
    if whole is None and tables.matches(text, r"\d[KMGTP-]").any():
        pattern = r"^(?P<count>\d+(?:\.\d\d?)?)(?P<prefix>[KMGTP]?)(?:-\d+)?$"
        parts = pc.extract_regex(text, pattern)
        spelt = _prefixed(parts, 1000 if unit else 1024) * (scale or 1)
        rows = rows[[column]].mask(parts.is_valid().to_numpy(zero_copy_only=False)[:, None])
    values = tables.numbers(rows, column, unit, scale=scale)
    return np.where(values < _NO_ENERGY_J, values, spelt)


def mender(columns: Sequence[str], ledger: Ledger) -> tables.Mender:
    """sacct escapes neither pipes nor line breaks in names, directories and comments."""
    shapes = [
        "" if name[0] == "#" else _SHAPES.get(tables.name_key(name), r"[^|\n]*+")
        for name in columns
    ]
    row = r"\|".join(f" *+({shape}) *+" for shape in shapes)
    open_ended = any(_ANYTHING in shape for shape in (shapes[0], shapes[-1]))
    pipes = len(columns) - 1

    @functools.cache
    def pattern(surplus: int) -> re.Pattern[str]:
        return re.compile(row.replace("SURPLUS", str(surplus)))

    def split(text: str) -> re.Match[str] | None:
        surplus = text.count("|") - pipes
        return pattern(surplus).fullmatch(text) if 0 <= surplus <= _MOST_SURPLUS else None

    def mend(odd: list[tuple[int, str]]) -> list[tables.Row]:
        rows, at = [], 0
        while at < len(odd):
            (line, text), end = odd[at], at + 1
            while not (found := split(text)) and end < min(len(odd), at + _MOST_SURPLUS):
                if odd[end][1].count("|") >= pipes:
                    break
                text, end = f"{text}\n{odd[end][1]}", end + 1
            if found:
                rows.append((line, list(found.groups())))
            elif "|" in odd[at][1] or not open_ended:  # else it is more of a whole row's last cell
                ledger.leave_out({DAMAGED: 1})
            at = end if found else at + 1
        return rows

    return mend


def aligned_columns(head: str) -> dict[str, slice]:
    """The columns of sacct's default table, which a line of dashes marks out."""
    found = re.search(r"(?m)^(.*)\n(-+(?: -+)+) *$", head[:20_000])
    spans = (slice(*dashes.span()) for dashes in re.finditer("-+", found[2] if found else ""))
    return {found[1][span].strip(): span for span in spans} if found else {}


def aligned_batches(source: tables.Source, spans: Mapping[str, slice]) -> Iterator[pd.DataFrame]:
    origin, line, begun = tables.Origin(source.name), 1, False
    for block in source.blocks():
        lines = pc.split_pattern(
            pa.array([block.removesuffix("\n")], pa.large_string()), "\n"
        ).values
        rule = tables.matches(lines, r"^-+( -+)+ *$")
        data = tables.matches(lines, r"[^\s`]") & ~rule & ~np.append(rule[1:], False)
        data[: 0 if begun else rule.argmax()] = False
        # sacct pads to a width in bytes, not in characters.
        text = lines.filter(data).cast(pa.large_binary())
        cut = {name: pc.binary_slice(text, span.start, span.stop) for name, span in spans.items()}
        rows = pa.table(
            {name: pc.ascii_trim_whitespace(_decoded(cells)) for name, cells in cut.items()}
        ).to_pandas()
        rows.index = pd.Index(line + np.flatnonzero(data), name="line")
        rows.attrs["origin"] = origin
        line, begun = line + len(lines), True
        yield rows


def _decoded(cells: pa.Array) -> pa.Array:
    text = tables.cast(cells, pa.large_string())
    return (
        pa.array([c.decode(errors="replace") for c in cells.to_pylist()]) if text is None else text
    )
