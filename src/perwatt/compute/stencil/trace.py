"""From a Python function to a graph: call it on stand-ins, once for each branch taken."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perwatt.compute.stencil import values
from perwatt.compute.stencil.graph import Node, node
from perwatt.compute.stencil.operations import Unsupported, as_number
from perwatt.compute.stencil.values import Parameter, Recording, Reduction, to_node
from perwatt.errors import InputError

_MAX_PATHS = 1024


class StencilError(InputError):
    """A formula that cannot be compiled. The message quotes the line."""


@dataclass(frozen=True)
class Formula:
    """What one sweep computes at a point."""

    updates: tuple[tuple[str, Node], ...]  # a field's name and its new value
    reductions: tuple[Reduction, ...]
    dimensions: int | None  # None if no parameter is ever indexed
    indexed: frozenset[str]

    @property
    def roots(self) -> list[Node]:
        return [value for _, value in self.updates] + [each.node for each in self.reductions]

    def with_roots(self, roots: list[Node]) -> "Formula":
        new = iter(roots)
        updates = tuple((name, next(new)) for name, _ in self.updates)
        reductions = tuple(Reduction(each.kind, next(new)) for each in self.reductions)
        return replace(self, updates=updates, reductions=reductions)


def trace(
    function: Callable[..., Any], parameters: Sequence[inspect.Parameter], updates: list[str] | None
) -> Formula:
    """The formula of `function`. Its values replace `updates`, or else its first parameters."""
    try:
        formula, again = (_Tracer(function, parameters, updates).explore([]) for _ in range(2))
        if formula != again:
            raise Unsupported(
                "it differs from call to call, and would give every point the same random number. "
                "Pass noise as an array"
            )
        return formula
    except Exception as error:
        reason = (
            str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
        )
        raise refusal(function, reason, error) from None


def refusal(
    function: Callable[..., Any],
    reason: str,
    error: Exception | None = None,
    *,
    first: bool = False,
) -> StencilError:
    """An error that quotes the user's line where `error` arose, or else the `first` or last one."""
    code = inspect.unwrap(function).__code__
    frames = traceback.extract_tb(error.__traceback__) if error else []
    own = [
        frame
        for frame in frames
        if Path(frame.filename).parent != Path(__file__).parent
        and (frame.filename == code.co_filename or "site-packages" not in frame.filename)
    ]
    if own:
        file, number = own[-1].filename, own[-1].lineno or 0
    else:
        file, number = code.co_filename, code.co_firstlineno
        while linecache.getline(file, number).lstrip().startswith("@"):
            number += 1
        if not first:
            number = [line for _, _, line in code.co_lines() if line][-1]
    quoted = linecache.getline(file, number).strip()
    return StencilError(
        f"Cannot compile {code.co_name}: {reason}.\n  {file}, line {number}\n    {quoted}".rstrip()
    )


class _Tracer:
    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[inspect.Parameter],
        updates: list[str] | None,
    ) -> None:
        self._function, self._updates = function, updates
        self._names = [each.name for each in parameters]
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
        self._indexed: set[str] = set()
        self._dimensions: int | None = None
        self._paths = 0

    def explore(self, choices: list[bool]) -> Formula:
        """The formula for the points at which the first branches go as in `choices`."""
        formula, conditions = self._call(choices)
        for depth in reversed(range(len(choices), len(conditions))):
            other = self.explore([*choices, *[True] * (depth - len(choices)), False])
            if _layout(other) != _layout(formula):
                raise Unsupported("every branch must return the same fields and reductions")
            pairs = zip(formula.roots, other.roots, strict=True)
            formula = other.with_roots([_merge(conditions[depth], *pair) for pair in pairs])
        return formula

    def _call(self, choices: list[bool]) -> tuple[Formula, list[Node]]:
        self._paths += 1
        if self._paths > _MAX_PATHS:
            raise Unsupported(f"it has over {_MAX_PATHS} ways through its branches. Use pw.where")
        recording = Recording(choices, self._dimensions)
        token = values.recording.set(recording)
        try:
            returned = self._function(
                *map(Parameter, self._names[: self._positional]),
                **{name: Parameter(name) for name in self._names[self._positional :]},
            )
        finally:
            values.recording.reset(token)
        self._dimensions = recording.dimensions
        self._indexed |= recording.indexed
        return self._formula(returned), list(recording.decided)

    def _formula(self, returned: Any) -> Formula:
        items = list(returned) if isinstance(returned, tuple | list) else [returned]
        if returned is None or not items:
            raise Unsupported("it returns nothing. Return the point's new value")
        fields = [as_number(to_node(item)) for item in items if not isinstance(item, Reduction)]
        reductions = tuple(items[len(fields) :])
        if not all(isinstance(item, Reduction) for item in reductions):
            raise Unsupported("return the fields first and the reductions after them")
        targets = self._names[: len(fields)] if self._updates is None else self._updates
        if len(targets) != len(fields):
            raise Unsupported(
                f"it returns {len(fields)} new values for {len(targets)} fields "
                f"({', '.join(targets)}). Each new value replaces a parameter"
            )
        updates = tuple(zip(targets, fields, strict=True))
        return Formula(updates, reductions, self._dimensions, frozenset(self._indexed))


def _layout(formula: Formula) -> tuple[int, list[str]]:
    return len(formula.updates), [each.kind for each in formula.reductions]


def _merge(condition: Node, first: Node, second: Node) -> Node:
    """`first` where `condition` holds and else `second`, with what they share computed once."""
    shared = []
    while first is not second and first.op == second.op:
        unequal = [at for at, arg in enumerate(first.args) if arg is not second.args[at]]
        if len(unequal) != 1 or first.args[unequal[0]].boolean:
            break
        shared.append((first, unequal[0]))
        first, second = first.args[unequal[0]], second.args[unequal[0]]
    merged = first if first is second else node("where", condition, first, second)
    for outer, at in reversed(shared):
        merged = node(outer.op, *outer.args[:at], merged, *outer.args[at + 1 :])
    return merged
