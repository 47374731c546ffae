import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """One compile cache for the whole test run, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERWATT_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a store of its own."""
    monkeypatch.setenv("PERWATT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real files. A test that needs it skips without it, unless it is required."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("PERWATT_REQUIRE_DATA") else pytest.skip
        stop("../shared/data is absent")
    return SHARED_DATA
