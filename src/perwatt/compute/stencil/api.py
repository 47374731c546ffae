"""`pw.stencil` and `pw.sequence`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from perwatt.compute.stencil.counting import work_of
from perwatt.compute.stencil.plan import Plan
from perwatt.compute.stencil.problem import (
    Problem,
    Stages,
    as_argument,
    describe,
    is_on_card,
    updated_names,
)
from perwatt.compute.stencil.scope import Scope
from perwatt.compute.stencil.tiling import Tiling
from perwatt.compute.stencil.trace import refusal, trace
from perwatt.errors import InputError
from perwatt.work import Work

_OPTIONS = {"steps", "boundary", "threads", "tiling", "device", "comm"}
_MOST_PLANS = 64


@dataclass(frozen=True)
class _Source:
    function: Callable[..., Any]
    parameters: tuple[inspect.Parameter, ...]
    updates: list[str] | None
    red_black: bool


class Stencil:
    """A time step: one formula, or several in turn. Make one with `stencil` or `sequence`."""

    def __init__(self, sources: list[_Source]) -> None:
        self._sources = sources
        parameters = [each for source in sources for each in source.parameters]
        self._names = list(dict.fromkeys(each.name for each in parameters))
        self._defaults = {
            p.name: p.default for p in reversed(parameters) if p.default is not p.empty
        }
        self._title = " + ".join(source.function.__name__ for source in sources)
        self._scopes: list[Scope] = []
        self._stages: Stages = ()
        self._plans: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<stencil {self._title}({', '.join(self._names)})>"

    def run(
        self,
        *args: Any,
        steps: int = 1,
        boundary: str | Sequence[str] = "fixed",
        threads: int | None = None,
        tiling: Tiling | None = None,
        device: str | None = None,
        **named: Any,
    ) -> Any:
        """Take `steps` time steps. The arguments are the formula's, and are left unchanged.

        Returns the updated fields as new arrays, and then the reductions over the last step.
        A single result is returned bare. `boundary` is "fixed", "periodic" or "zero-gradient",
        or a tuple with one for each axis. `device` is "cpu", "cuda" or as in "cuda:1", and by
        default is where the arrays are.
        """
        stages = self._traced()
        values = self._bind(args, named)
        if device is not None and device != "cpu":
            return self._run_on_card(values, steps, boundary, tiling, device)
        arrays, scalars = [], []
        key: list[Any] = [
            steps,
            tuple(boundary) if type(boundary) is list else boundary,
            threads,
            tiling,
        ]
        for number, value in enumerate(values):
            if type(value) is not float and (type(value) is not np.ndarray or not value.ndim):
                if is_on_card(value):
                    return self._run_on_card(values, steps, boundary, tiling, device)
                value = values[number] = as_argument(self._names[number], value)
            if type(value) is float:
                scalars.append(value)
                key.append(None)
            else:
                arrays.append(value)
                key += value.shape, value.dtype
        plan = self._plans.get(tuple(key))
        if plan is None:
            given = {
                name: as_argument(name, v) for name, v in zip(self._names, values, strict=True)
            }
            problem = _problem(stages, given, boundary, steps)
            if steps == 0:
                return _bare([given[n].astype(problem.dtype, "C") for n in updated_names(stages)])
            plan = self._keep(tuple(key), Plan(problem, threads, tiling or Tiling()))
        return _bare(plan.run(arrays, scalars))

    def _run_on_card(
        self,
        values: list[Any],
        steps: int,
        boundary: str | Sequence[str],
        tiling: Tiling | None,
        device: str | None,
    ) -> Any:
        from perwatt.compute.stencil.cuda.plan import CardPlan
        from perwatt.compute.stencil.cuda.visit import Visit

        visit = Visit(dict(zip(self._names, values, strict=True)), device)
        card, given = visit.card, visit.arguments
        facts = [None if type(v) is float else (v.shape, v.dtype) for v in given.values()]
        key = (card, steps, tuple(boundary) if type(boundary) is list else boundary, tiling, *facts)
        with card.selected():
            if (plan := self._plans.get(key)) is None:
                problem = _problem(self._stages, given, boundary, steps)
                if steps == 0:
                    fields = [given[name] for name in updated_names(self._stages)]
                    return _bare(
                        visit.results([card.take(f, problem.dtype).copy() for f in fields])
                    )
                plan = self._keep(key, CardPlan(problem, card, tiling or Tiling()))
            arrays = [value for value in given.values() if type(value) is not float]
            scalars = [value for value in given.values() if type(value) is float]
            return _bare(visit.results(plan.run(arrays, scalars)))

    def _keep(self, key: Any, plan: Any) -> Any:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def work(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.float64,
        *,
        steps: int = 1,
        boundary: str | Sequence[str] = "fixed",
        scalars: Iterable[str] | None = None,
    ) -> Work:
        """What `run` would do on a grid of this shape, without allocating or compiling.

        `scalars` names the arguments that are numbers. By default they are those that the formula
        neither indexes nor updates.
        """
        stages = self._traced()
        if scalars is None:
            arrays = {
                *updated_names(stages),
                *(n for formula, _ in stages for n in formula.indexed),
            }
            scalars = [name for name in self._names if name not in arrays and arrays]
        scalars = list(scalars)
        fact = (tuple(map(int, shape)), np.dtype(dtype))
        shapes = {name: fact for name in self._names if name not in scalars}
        return work_of(describe(stages, shapes, scalars, boundary, steps))

    def _traced(self) -> Stages:
        """The formulas, traced again if a value that they take from outside may have changed."""
        for scope in self._scopes:
            if not scope.unchanged():
                break
        else:
            if self._scopes:
                return self._stages
        scopes = [Scope(source.function) for source in self._sources]
        stages = tuple(
            (trace(scope.formula, source.parameters, source.updates), source.red_black)
            for scope, source in zip(scopes, self._sources, strict=True)
        )
        if stages != self._stages:
            self._stages, self._plans = stages, {}
        self._scopes = scopes
        return stages

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        rest = self._names[len(args) :]
        if len(named) == len(rest) and len(args) <= len(self._names):
            try:
                return [*args, *map(named.__getitem__, rest)]
            except KeyError:
                pass
        given = self._defaults | named
        faults = [f"{name} is missing" for name in rest if name not in given]
        faults += [f"{name} is not expected, or given twice" for name in named if name not in rest]
        faults += ["there are too many arguments"] * (len(args) > len(self._names))
        if faults:
            raise InputError(
                f"{self._title} takes ({', '.join(self._names)}): {'; '.join(faults)}."
            )
        return [*args, *(given[name] for name in rest)]


def _problem(
    stages: Stages, given: dict[str, Any], boundary: str | Sequence[str], steps: int
) -> Problem:
    shapes = {name: (v.shape, v.dtype) for name, v in given.items() if type(v) is not float}
    return describe(stages, shapes, [name for name in given if name not in shapes], boundary, steps)


def _bare(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@overload
def stencil(
    formula: Callable[..., Any],
    /,
    *,
    updates: str | Sequence[str] | None = None,
    red_black: bool = False,
) -> Stencil: ...
@overload
def stencil(
    *, updates: str | Sequence[str] | None = None, red_black: bool = False
) -> Callable[[Callable[..., Any]], Stencil]: ...
def stencil(
    formula: Callable[..., Any] | None = None,
    /,
    *,
    updates: str | Sequence[str] | None = None,
    red_black: bool = False,
) -> Any:
    """Make a stencil of the formula for one point, in which `u[1, 0]` is a neighbour in `u`.

    The values that it returns replace its first parameters, or those named in `updates`. With
    `red_black`, a step updates the points whose indices add up to an even number, then the rest.
    """
    if formula is None:
        return functools.partial(stencil, updates=updates, red_black=red_black)
    if not inspect.isfunction(formula):
        raise InputError(f"A stencil is made from a Python function, not {type(formula).__name__}.")
    parameters = tuple(inspect.signature(formula).parameters.values())
    names = [each.name for each in parameters]
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise refusal(
                formula, f"each argument needs a name, which {each} does not give", first=True
            )
        if each.name in _OPTIONS:
            raise refusal(formula, f"'{each.name}' is reserved for run(). Rename it", first=True)
    targets = [updates] if isinstance(updates, str) else None if updates is None else list(updates)
    if targets is not None and len(set(targets) & set(names)) != len(targets):
        raise refusal(formula, f"updates={updates!r} must name parameters, each once", first=True)
    made = Stencil([_Source(formula, parameters, targets, red_black)])
    made.__doc__ = formula.__doc__
    return made


def sequence(*stencils: Stencil) -> Stencil:
    """A time step that applies each stencil in turn. Parameters of the same name are one field."""
    if not stencils or not all(isinstance(each, Stencil) for each in stencils):
        raise InputError("A sequence is made of one or more functions decorated with @pw.stencil.")
    return Stencil([source for each in stencils for source in each._sources])
