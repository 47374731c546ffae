"""Running the command, and scripts that use the library, as a user does."""

import json
import subprocess
import sys

PERWATT = [sys.executable, "-m", "perwatt"]
PATIENCE_S = 60


def perwatt(*arguments, **options):
    return _finish([*PERWATT, *arguments], options)


def python(script, *arguments, **options):
    return _finish([sys.executable, "-c", script, *arguments], options)


def run_json(*arguments, **options):
    """The JSON of `perwatt run`."""
    return json.loads(perwatt("run", "--json", "-", *arguments, **options).stdout)


def _finish(argv, options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.run(argv, timeout=PATIENCE_S, check=False, **defaults | options)
