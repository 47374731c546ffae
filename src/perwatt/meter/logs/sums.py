"""Running sums over the steps between a log's rows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from perwatt.clock import Floats

Rows = NDArray[np.intp] | slice

_PIECE = 1 << 14  # steps that stay in the cache
_LONG, _STRIDE = 1 << 20, 16


def running(steps: Floats) -> Floats:
    """The sums of the first 0, 1, 2, ... steps."""
    sums = np.zeros(len(steps) + 1)
    np.cumsum(steps, out=sums[1:])
    return sums


class RunningSum:
    """Of `term(rows, next rows)`. Of a long log only every 16th sum is kept, to spare memory."""

    def __init__(self, term: Callable[[Rows, Rows], Floats], steps: int) -> None:
        self._term, self._stride = term, _STRIDE if steps > _LONG else 1
        groups = []
        for first in range(0, steps, _PIECE):
            end = min(first + _PIECE, steps)
            terms = term(slice(first, end), slice(first + 1, end + 1))
            groups.append(np.add.reduceat(terms, np.arange(0, len(terms), self._stride)))
        self._kept = running(np.concatenate(groups))

    def before(self, step: NDArray[np.intp]) -> Floats:
        """The sum of the steps before each of these."""
        group, rest = np.divmod(step, self._stride)
        sums = self._kept[group]
        for back in range(1, self._stride):
            rows = step[rest >= back] - back
            sums[rest >= back] += self._term(rows, rows + 1)
        return np.asarray(sums)
