"""Regions as decorators."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from perwatt.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def name_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__qualname__", "region")


def decorated(function: F, visit: Callable[[], AbstractContextManager[Any]], region: object) -> F:
    """`function` with all its work inside `visit()`, and with the attribute `region`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with visit():
            return function(*args, **kwargs)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with visit():
            return await function(*args, **kwargs)

    def iterate(*args: Any, **kwargs: Any) -> Any:
        with visit():
            return (yield from function(*args, **kwargs))

    if inspect.isasyncgenfunction(function):
        raise InputError(
            f"Cannot decorate {name_of(function)}: put `with pw.measure(...)` inside it."
        )
    wrapper: Any = call
    if inspect.iscoroutinefunction(function):
        wrapper = wait
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate
    functools.update_wrapper(wrapper, function).region = region  # type: ignore[attr-defined]
    return cast(F, wrapper)
