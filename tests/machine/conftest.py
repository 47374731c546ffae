import pytest

from perwatt.machine.cpu import HostCpu


@pytest.fixture
def make_cpu():
    def make(name, *, cores, threads=None, sockets=1, gib=None, flags=""):
        memory_bytes = (gib or 4 * cores) * 2**30
        flags = frozenset(flags.split())
        return HostCpu(name, sockets, cores, threads or 2 * cores, (), flags, memory_bytes)

    return make
