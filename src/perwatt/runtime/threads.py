"""One way to run compiled tasks on several cores, safe under each of Numba's threading layers.

Kernels are compiled serial, as a C function of a context address and a task number. One launcher
spreads them over Numba's pool, so the same machine code serves small inputs and forked children.
"""

import contextlib
import functools
import os
import threading
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any

import numba
from numba import types

from perwatt.errors import InputError
from perwatt.runtime.cache import compiled
from perwatt.runtime.native import call

TASK = types.void(types.int64, types.int64)

# The ranks that a launcher has put on this node: Open MPI, Hydra, MVAPICH, Cray PALS.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)

_pool_lost = False


def _pool_started() -> bool:
    try:
        numba.threading_layer()
    except ValueError:
        return False
    return True


def _after_fork() -> None:
    global _pool_lost
    _pool_lost = _pool_started()  # an OpenMP pool kills the child that uses it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def pool_is_usable() -> bool:
    return not _pool_lost


def default_threads() -> int:
    """The cores that this process may fairly use."""
    pool: int = numba.config.NUMBA_NUM_THREADS  # the affinity mask, unless the user set it
    if "NUMBA_NUM_THREADS" in os.environ:
        return pool
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        if count := _count(name):
            return min(pool, count)
    ranks = max(map(_count, _LOCAL_RANKS)) or 1
    return max(1, min(pool, (os.cpu_count() or 1) // ranks))


def _count(variable: str) -> int:
    first = os.environ.get(variable, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def thread_count(asked: int | None) -> int:
    """The threads to use when the caller asked for `asked`, or for the default."""
    if asked is not None and not (isinstance(asked, Integral) and asked > 0):
        raise InputError(f"threads must be a whole number, 1 or more, not {asked!r}.")
    return 1 if _pool_lost else int(asked or default_threads())


def _launch(task: int, context: int, count: int) -> None:
    for number in numba.prange(count):
        call(task, (context, numba.int64(number)))


@functools.cache
def launcher() -> int:
    """The address of `launch(task, context, count)`. Hold `launching()` while it may run."""
    numba.get_num_threads()  # starts the pool, whose symbols a cached launcher needs
    signature = types.void(types.int64, types.int64, types.int64)
    return compiled(_launch, signature, parallel=True, _nrt=True).address


@functools.cache
def launching() -> AbstractContextManager[Any]:
    """Keeps two Python threads from launching at once where that would abort the process."""
    launcher()
    return threading.Lock() if numba.threading_layer() == "workqueue" else contextlib.nullcontext()
