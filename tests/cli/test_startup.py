import pytest
from standins.command import python

HEAVY = {"numpy", "numba", "pandas", "plotly", "pydantic", "rich", "scipy"}
REPORT = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))\n"
COMMAND = "from perwatt.cli import main; main()"


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("import perwatt", []),
        ("import perwatt\nwith perwatt.measure('x') as region: pass\nregion.reading", []),
        (COMMAND, ["--help"]),
        (COMMAND, ["run", "--json", "-", "--", "true"]),
    ],
)
def test_the_quick_paths_load_no_heavy_library(script, arguments):
    done = python(REPORT + script, *arguments)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert done.returncode == 0
    assert "perwatt" in loaded
    assert not HEAVY & loaded
