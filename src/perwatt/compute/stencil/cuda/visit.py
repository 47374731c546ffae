"""One call's stay on a card: which card, and in what form the arrays come and go."""

import re
from typing import Any

import numpy as np

from perwatt.compute.stencil.problem import as_argument, checked_array, is_on_card
from perwatt.errors import InputError
from perwatt.runtime.cuda.card import adopt, card


class Visit:
    def __init__(self, given: dict[str, Any], device: str | None) -> None:
        """`device` is "cuda" or as in "cuda:1". None goes where the arrays are."""
        resident = [name for name, value in given.items() if is_on_card(value)]
        if device == "cpu":
            raise InputError(f"{resident[0]} is on a GPU. Copy it to the host, or drop device=.")
        if device is not None and not re.fullmatch(r"cuda(:[0-9]+)?", str(device)):
            raise InputError(f"device={device!r} is none of 'cpu', 'cuda' or, say, 'cuda:1'.")
        views = {name: _adopted(name, given[name]) for name in resident}
        places = {name: view.device.id for name, view in views.items()}
        if device is not None and ":" in device:
            places["device="] = int(device.partition(":")[2])
        if len(set(places.values())) > 1:
            found = ", ".join(f"{name} cuda:{number}" for name, number in places.items())
            raise InputError(f"A run uses one card, but these differ: {found}.")
        self.card = card(next(iter(places.values()), None))
        self.arguments = {
            name: checked_array(name, views[name]) if name in views else as_argument(name, value)
            for name, value in given.items()
        }
        self._stays = any(view.ndim for view in views.values())
        self._borrows = any(view is not given[name] for name, view in views.items())

    def results(self, found: list[Any]) -> list[Any]:
        """Fields go back to the host, unless an array was given on the card."""
        if self._borrows:
            self.card.wait()  # their library may reuse the arrays on a stream of its own
        if self._stays:
            return found
        return [each if np.isscalar(each) else self.card.to_host(each) for each in found]


def _adopted(name: str, array: Any) -> Any:
    try:
        return adopt(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be used as a CUDA array: {error}") from None
