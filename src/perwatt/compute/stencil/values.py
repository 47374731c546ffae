"""The stand-ins that a formula is called with. Arithmetic on them builds its graph."""

import numbers
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from perwatt.compute.stencil.graph import Node, constant, node, read
from perwatt.compute.stencil.operations import OPERATIONS, Unsupported, as_number, as_truth

MAX_DIMENSIONS = 3


class Recording:
    """What one call of a formula has revealed so far."""

    def __init__(self, choices: list[bool], dimensions: int | None) -> None:
        self.dimensions = dimensions
        self.decided: dict[Node, bool] = {}
        self.indexed: set[str] = set()
        self._choices = choices

    def decide(self, condition: Node) -> bool:
        """The way that a branch goes on this call: as prescribed, and after that true."""
        if condition not in self.decided:
            depth = len(self.decided)
            if depth == 64:
                raise Unsupported(
                    "a loop or a long chain of branches depends on the data. "
                    "Loop a fixed number of times, and choose with pw.where"
                )
            self.decided[condition] = depth >= len(self._choices) or self._choices[depth]
        return self.decided[condition]


recording: ContextVar[Recording] = ContextVar("recording")


def to_node(value: Any) -> Node:
    if isinstance(value, Value):
        return value.node
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real | np.bool_):
        return constant(float(value))
    raise Unsupported(
        f"a real number is needed here, not {type(value).__name__}. "
        "Pass arrays as arguments, and read them as in c[0, 0]"
    )


def apply(name: str, *operands: Any) -> "Value":
    """The operation that NumPy calls `name`."""
    if name not in OPERATIONS:
        raise Unsupported(f"{name} is not among the functions that a formula can use")
    return Value(OPERATIONS[name](*map(to_node, operands)))


def _method(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: apply(name, *(operands[::-1] if reflected else operands))


class Value:
    """A number at the point being updated."""

    def __init__(self, graph: Node) -> None:
        self.node = graph

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __mod__, __rmod__ = _method("remainder"), _method("remainder", reflected=True)
    __floordiv__ = _method("floor_divide")
    __rfloordiv__ = _method("floor_divide", reflected=True)
    __pow__, __rpow__ = _method("power"), _method("power", reflected=True)
    __neg__, __pos__, __abs__ = _method("negative"), _method("positive"), _method("absolute")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __and__ = __rand__ = _method("bitwise_and")
    __or__ = __ror__ = _method("bitwise_or")
    __xor__ = __rxor__ = _method("bitwise_xor")
    __invert__ = _method("invert")

    def __bool__(self) -> bool:
        return recording.get().decide(as_truth(self.node))

    def __index__(self) -> NoReturn:
        raise Unsupported(
            "a value that is known only at run time is used where Python needs a plain number. "
            "Offsets and loop counts must be constants, and functions come from NumPy, "
            "or from math in the formula and the helpers that it calls by a plain name"
        )

    __float__ = __index__

    def __iter__(self) -> NoReturn:
        raise Unsupported("a formula sees one point, which cannot be looped over or unpacked")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Value":
        if method != "__call__" or options:
            raise Unsupported(f"{ufunc.__name__} can only be called plainly, on single values")
        return apply(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "Value":
        name = function.__name__
        if name in ("sum", "min", "max"):
            raise Unsupported(f"np.{name} needs an array. To reduce over the grid, use pw.{name}")
        if options:
            raise Unsupported(f"give the arguments of np.{name} by position")
        return apply(name, *args)


class Parameter(Value):
    """An argument of the formula. Bare, it is the value at the point; indexed, at an offset."""

    def __init__(self, name: str) -> None:
        super().__init__(read(name))
        self._name = name

    def __getitem__(self, key: Any) -> Value:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(hasattr(part, "__index__") for part in parts):
            raise Unsupported("offsets from the point must be whole numbers, as in u[1, -1]")
        offset = tuple(map(operator.index, parts))
        if not 1 <= len(offset) <= MAX_DIMENSIONS:
            raise Unsupported(f"a stencil has 1 to {MAX_DIMENSIONS} dimensions, not {len(offset)}")
        current = recording.get()
        if current.dimensions not in (None, len(offset)):
            raise Unsupported(
                f"{self._name} has {len(offset)} offsets here, "
                f"and an earlier read has {current.dimensions}"
            )
        current.dimensions = len(offset)
        current.indexed.add(self._name)
        return Value(read(self._name, offset))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Unsupported("a formula does not assign to a field. Return the new value")


@dataclass(frozen=True)
class Reduction:
    """A sum, minimum or maximum over the updated points."""

    kind: str
    node: Node


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` where `condition` holds and `if_false` elsewhere, in a formula or on arrays."""
    chosen = np.where(condition, if_true, if_false)
    return chosen if isinstance(chosen, Value) else chosen[()]


def index(axis: int) -> Value:
    """In a formula, the point's index along `axis`, from 0."""
    if axis not in range(MAX_DIMENSIONS):
        raise Unsupported(f"the axis must be 0, 1 or 2, not {axis!r}")
    return Value(node("index", detail=(int(axis), 0)))


def sum(value: Any) -> Reduction:
    """Return this from a formula to get the sum over the points of the last step, in fp64."""
    return Reduction("sum", as_number(to_node(value)))


def min(value: Any) -> Reduction:
    """Return this from a formula to get the minimum over the points of the last step."""
    return Reduction("min", as_number(to_node(value)))


def max(value: Any) -> Reduction:
    """Return this from a formula to get the maximum over the points of the last step."""
    return Reduction("max", as_number(to_node(value)))
