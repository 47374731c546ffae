import pytest

from perwatt.facility.logs import read_log


@pytest.fixture
def read(tmp_path):
    """Reads a log from its text, and checks that every row is accounted for."""

    def read(text, **options):
        path = tmp_path / "log"
        path.write_text(text, encoding="utf-8")
        log = read_log(path, **options)
        assert log.rows == len(log.jobs) + sum(log.left_out.values())
        return log

    return read
