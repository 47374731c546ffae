import os

import numpy as np
import pytest

from perwatt.errors import InputError
from perwatt.runtime.memory import address_of, aligned_empty, require_memory

DOUBLE = np.dtype(float)


def test_an_address_is_numpys():
    view = np.zeros((5, 7))[2:, 3:]
    assert address_of(view) == view.ctypes.data


@pytest.mark.parametrize("length", [1000, 1_000_000])
def test_memory_is_used_again_only_when_its_last_view_has_gone(length):
    first = aligned_empty((length,), DOUBLE, 192)
    first[:] = 1
    address, view = address_of(first), memoryview(first[10:].reshape(-1, 2).T[1])
    assert address % 4096 == 192
    del first
    second = aligned_empty((length,), DOUBLE, 192)
    second[:] = 2
    assert np.all(np.asarray(view) == 1)
    del view
    assert address_of(aligned_empty((length,), DOUBLE, 192)) == address


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_writes_to_its_own_copy():
    array = aligned_empty((1000,), DOUBLE)
    array[:] = 1
    if not (child := os.fork()):
        array[:] = 2
        os._exit(0)
    os.waitpid(child, 0)
    assert array.sum() == 1000


def test_more_than_the_machine_has_is_refused():
    with pytest.raises(InputError, match="The job needs 1 PiB of memory"):
        require_memory(2**50, "The job")
