"""A simulated schedule as CSV or Parquet."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from perwatt.facility.simulation import Simulation
from perwatt.report.output import FORMULA, write_bytes


def write_schedule(simulation: Simulation, target: str) -> None:
    """With several policies, their rows follow one another and a column names each."""
    parts = [pa.Table.from_pandas(result.schedule) for result in simulation.results]
    if len(parts) > 1:
        parts = [
            part.append_column("policy", pa.repeat(result.policy, len(part)))
            for part, result in zip(parts, simulation.results, strict=True)
        ]
    table = pa.concat_tables(parts, promote_options="default").replace_schema_metadata()
    sink = pa.BufferOutputStream()
    if target.lower().endswith((".parquet", ".pq")):
        pyarrow.parquet.write_table(table, sink, use_dictionary=False)
    else:
        sink.write(f"{','.join(table.column_names)}\n".encode())
        table = pa.table([_for_csv(column) for column in table.columns], table.column_names)
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    data = sink.getvalue()
    write_bytes(pa.compress(data, "gzip") if target.lower().endswith(".gz") else data, target)


def _for_csv(column: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        pattern = rf"^(\s*({'|'.join(map(re.escape, FORMULA))}))"
        return pc.replace_substring_regex(column, pattern, r"'\1")
    return column
