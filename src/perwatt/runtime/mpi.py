"""Exchanges between the ranks of an mpi4py communicator that a failed rank cannot hang."""

import functools
import time
from collections.abc import Callable
from typing import Any

from perwatt.errors import InputError

_MOST_TAGS = 32767  # the least that MPI guarantees
_LONGEST_PAUSE_S = 0.002


class Channel:
    """A private copy of a communicator. Get it with `channel`."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm.Dup()
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._rounds = 0
        self._sending: list[Any] = []

    def agree(
        self,
        value: Any,
        decide: Callable[[dict[int, Any]], Any],
        *,
        failed: bool,
        patience_s: float,
    ) -> Any:
        """Rank 0 applies `decide` to the ranks' values, and every rank gets the answer.

        Healthy ranks are awaited for as long as they take. But they may be stuck waiting for a
        rank that has `failed`, so once one has, the rest get `patience_s`. A failed rank that
        rank 0 does not answer in time gets None.
        """
        self._rounds += 1
        tag = self._rounds % _MOST_TAGS
        self._sending = [request for request in self._sending if not request.Test()]
        if self.rank:
            self._sending.append(self.comm.isend((value, failed), 0, tag))
            deadline = time.monotonic() + 2 * patience_s if failed else None
            whole, answer = self._receive(tag, deadline, source=0) or (False, None)
        else:
            values, whole = self._gather(value, failed, tag, patience_s)
            answer = decide(values)
            message = (whole, None if whole else answer)
            self._sending += [self.comm.isend(message, to, tag) for to in range(1, self.size)]
        return self.comm.bcast(answer) if whole else answer

    def _gather(
        self, value: Any, failed: bool, tag: int, patience_s: float
    ) -> tuple[dict[int, Any], bool]:
        """The values that came, and whether all ranks are well and can take part in a broadcast."""
        from mpi4py import MPI

        values, status = {0: value}, MPI.Status()
        deadline = time.monotonic() + patience_s if failed else None
        while len(values) < self.size:
            if (message := self._receive(tag, deadline, status=status)) is None:
                break
            values[status.Get_source()], failed = message
            if failed and deadline is None:
                deadline = time.monotonic() + patience_s
        return values, deadline is None

    def _receive(self, tag: int, deadline: float | None, **where: Any) -> Any:
        """Sleeps between looks, because MPI would wait by spinning, and that costs energy."""
        pause_s = 1e-5
        while (message := self.comm.improbe(tag=tag, **where)) is None:
            if deadline is not None and time.monotonic() > deadline:
                return None
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return message.recv()


def check_communicator(comm: Any) -> None:
    if not (hasattr(comm, "Is_inter") and comm and not comm.Is_inter()):
        raise InputError(f"{comm!r} is not an mpi4py intracommunicator. Pass MPI.COMM_WORLD.")


def channel(comm: Any) -> Channel:
    """Collective the first time. The channel is kept with `comm`, and freed with it."""
    if (kept := comm.Get_attr(_key())) is None:
        comm.Set_attr(_key(), kept := Channel(comm))
    assert isinstance(kept, Channel)
    return kept


@functools.cache
def _key() -> int:
    from mpi4py import MPI

    return int(MPI.Comm.Create_keyval(delete_fn=lambda comm, key, kept: kept.comm.Free()))
