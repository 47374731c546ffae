"""The names that a formula takes from outside itself: globals, closures and helper functions."""

import builtins
import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perwatt.compute.stencil.operations import Unsupported
from perwatt.compute.stencil.values import Value, apply
from perwatt.runtime.libm import LIBRARY

_STABLE_PACKAGES = {"builtins", "functools", "itertools", "math", "numpy", "operator", "perwatt"}
_IMMUTABLE = (int, float, str, range, type(None), np.generic, np.ufunc)
_NUMPY_NAMES = {c_name: name for name, c_name in LIBRARY.items()}


def _math_function(plain: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        if not any(isinstance(arg, Value) for arg in args):
            return plain(*args)
        name = plain.__name__
        if name == "hypot":
            return functools.reduce(np.hypot, args[1:], abs(args[0]))
        if name == "log" and len(args) == 2:
            return np.log(args[0]) / np.log(args[1])
        if name == "remainder":
            raise Unsupported("math.remainder is not available. Use % or math.fmod")
        plain(*[0.5 + (name == "acosh")] * len(args))  # refuses a wrong number of arguments
        return apply(_NUMPY_NAMES.get(name, name), *args)

    return function


def _extreme(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if options or not any(isinstance(item, Value) for item in items):
            return plain(items, **options)
        return functools.reduce(functools.partial(apply, name), items)

    return function


# These insist on plain floats, or branch once per argument, so a formula gets stand-ins.
_MATH = {
    name: _math_function(member) if callable(member) else member
    for name, member in vars(math).items()
    if not name.startswith("_") and name != "prod"
}
_STAND_INS = {
    id(math): types.SimpleNamespace(prod=math.prod, **_MATH),
    id(builtins.min): _extreme(min, "minimum"),
    id(builtins.max): _extreme(max, "maximum"),
    **{id(getattr(math, name)): member for name, member in _MATH.items()},
}


class Scope:
    """A formula made ready for tracing, and a watch on the values that the trace depends on."""

    def __init__(self, formula: Callable[..., Any]) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._mutable = False
        self._copies: dict[types.FunctionType, types.FunctionType] = {}
        self.formula: Callable[..., Any] = self._adopt(formula)

    def unchanged(self) -> bool:
        """Whether a new trace is sure to give the same graph."""
        for space, name, value in self._globals:
            if space.get(name) is not value:
                return False
        for cell, value in self._cells:
            if cell.cell_contents is not value:
                return False
        return not self._mutable

    def _adopt(self, value: Any) -> Any:
        if id(value) in _STAND_INS:
            return _STAND_INS[id(value)]
        if _is_stable(value):
            return value
        if isinstance(value, types.FunctionType):
            return self._copies.get(value) or self._copy(value)
        self._mutable = True
        return value

    def _copy(self, function: types.FunctionType) -> types.FunctionType:
        space = dict(function.__globals__)
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = self._copies[function] = types.FunctionType(function.__code__, space, closure=cells)
        copy.__defaults__ = tuple(map(self._adopt, function.__defaults__ or ()))
        keywords = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: self._adopt(value) for name, value in keywords.items()}
        for name in _names(function.__code__):
            if name in function.__globals__:
                value = function.__globals__[name]
                self._globals.append((function.__globals__, name, value))
                space[name] = self._adopt(value)
            elif name in ("min", "max"):
                space[name] = self._adopt(getattr(builtins, name))
        for own, original in zip(cells, function.__closure__ or (), strict=True):
            self._cells.append((original, original.cell_contents))
            own.cell_contents = self._adopt(original.cell_contents)
        return copy


def _is_stable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_stable, value))
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _STABLE_PACKAGES
    home = getattr(value, "__module__", None) or ""
    library_function = callable(value) and home.partition(".")[0] in _STABLE_PACKAGES
    return isinstance(value, _IMMUTABLE) or (library_function and _holds_no_state(value))


def _holds_no_state(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        return function.__module__ == Value.__module__  # pw.where and its siblings
    return not isinstance(function, functools.partial | types.MethodType)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
