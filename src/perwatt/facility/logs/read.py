"""Any job log, told apart by its content."""

from collections.abc import Mapping

import pandas as pd

from perwatt.clock import time_zone
from perwatt.facility.logs import sacct, sacct_json, swf
from perwatt.facility.logs.ledger import Ledger
from perwatt.facility.logs.load import with_load
from perwatt.facility.logs.log import JobLog
from perwatt.facility.logs.tabular import read_rows
from perwatt.tables import FilePath, Source, Table, open_source


def read_log(
    source: FilePath | pd.DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    timezone: str | None = None,
    load: FilePath | None = None,
) -> JobLog:
    """Read SWF, sacct output or a table of jobs, plain or compressed.

    `columns` names the column for a role, with an optional unit: `{"runtime": "dur:ms"}`.
    `timezone` is the site's. It places times that have no zone, and overrides a header's.
    `load` is OpenDC's fragments file, or a table of job ids and loads.
    """
    if timezone is not None:
        time_zone(timezone)
    if isinstance(source, pd.DataFrame):
        table = Table(source)
        ledger = Ledger(table.origin.name, timezone)
        read_rows(ledger, "table", table.columns, table.batches, columns or {})
    else:
        with open_source(source) as file:
            ledger = Ledger(file.name, timezone)
            read_file(ledger, file, columns or {})
    log = ledger.close()
    if load is not None:
        log = with_load(log, load)
    if "cpu_capacity" in log.jobs:
        del log.jobs["cpu_capacity"]
    return log


def read_file(ledger: Ledger, file: Source, chosen: Mapping[str, str]) -> None:
    if file.is_json:
        rows = sacct_json.batches(file)
        read_rows(ledger, "JSON", sacct_json.COLUMNS, lambda _: rows, chosen)
    elif swf.is_swf(file.head):
        swf.read_swf(ledger, file, chosen)
    elif spans := sacct.aligned_columns(file.head):
        rows = sacct.aligned_batches(file, spans)
        read_rows(ledger, "text", list(spans), lambda _: rows, chosen)
    else:
        table = Table(file)
        piped = table.origin.separator == "|"
        unquoted = table.layout and not table.layout.quoted
        mend = sacct.mender(table.columns, ledger) if unquoted else None
        form = "Parquet" if file.parquet else "text" if piped else "CSV"
        read_rows(ledger, form, table.columns, lambda names: table.batches(names, mend), chosen)
