"""`python -m perwatt.meter.limits` undoes the limits that killed runs left on this node."""

from perwatt.errors import PerwattError
from perwatt.meter.limits.journal import recover

try:
    raise SystemExit(0 if recover() else 1)
except PerwattError as error:
    raise SystemExit(f"Error: {error}") from None
