"""Job logs: SWF, sacct output, and tables."""

from perwatt.facility.logs.log import JobLog
from perwatt.facility.logs.read import read_log

__all__ = ["JobLog", "read_log"]
