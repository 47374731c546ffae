"""A run's arguments, checked and reduced to what decides its code and its tiles."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from perwatt.compute.stencil.graph import walk
from perwatt.compute.stencil.sweep import BOUNDARIES, FIXED, Sweep, in_three_dimensions, make_sweeps
from perwatt.compute.stencil.trace import Formula
from perwatt.compute.stencil.values import MAX_DIMENSIONS
from perwatt.errors import InputError

Shape = tuple[int, ...]
Stages = tuple[tuple[Formula, bool], ...]  # the formulas of a time step, and which are red-black

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


@dataclass(frozen=True)
class Problem:
    stages: Stages
    grid: Shape  # as the caller sees it
    dtype: np.dtype[Any]
    arrays: dict[str, Shape]  # in three dimensions; a coefficient has 1 where it is broadcast
    scalars: tuple[str, ...]
    boundaries: tuple[str, ...]  # in three dimensions
    steps: int

    @cached_property
    def shape(self) -> Shape:
        return in_three_dimensions(self.grid, 1)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        sweeps: list[Sweep] = []
        reductions = 0
        for formula, red_black in self.stages:
            sweeps += make_sweeps(formula, red_black, len(self.grid), self.scalars, reductions)
            reductions += len(formula.reductions)
        return sweeps

    @cached_property
    def reach(self) -> Shape:
        """The farthest that any sweep reads along each axis."""
        return tuple(max(max(sweep.margins[axis]) for sweep in self.sweeps) for axis in range(3))

    @property
    def reductions(self) -> list[str]:
        return [each.kind for formula, _ in self.stages for each in formula.reductions]


def updated_names(stages: Stages) -> list[str]:
    return list(dict.fromkeys(name for formula, _ in stages for name, _ in formula.updates))


def as_argument(name: str, value: Any) -> Any:
    """`value` as a plain array or a float."""
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{name} is a masked array. Pass its data and its mask as two arguments.")
    if isinstance(value, numbers.Real):
        return float(value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is neither a number nor an array of numbers: {error}") from None
    return checked_array(name, array, None if isinstance(value, np.ndarray) else type(value))


def checked_array(name: str, array: Any, made_from: type | None = None) -> Any:
    """An array of real numbers as it is, or as a float if it has no axes."""
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        found = made_from.__name__ if made_from else array.dtype
        raise InputError(f"{name} must hold real numbers of up to 64 bits, not {found}.")
    return array if array.ndim else float(array)


def is_on_card(value: Any) -> bool:
    """Whether `value` is any library's array in the memory of an NVIDIA GPU."""
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def describe(
    stages: Stages,
    arrays: dict[str, tuple[Shape, np.dtype[Any]]],
    scalars: Sequence[str],
    boundary: str | Sequence[str],
    steps: int,
) -> Problem:
    """The problem that arrays of these shapes and types pose."""
    updated = updated_names(stages)
    for name in updated:
        if name not in arrays:
            raise InputError(f"{name} is updated by the formula, so it must be an array.")
    if not arrays:
        raise InputError("At least one argument must be an array.")
    leaders = updated or [
        max(arrays, key=lambda name: (len(arrays[name][0]), np.prod(arrays[name][0])))
    ]
    grid = arrays[leaders[0]][0]
    _check_grid(stages, leaders[0], grid)
    shapes = {}
    for name, (shape, _) in arrays.items():
        padded = (1,) * (len(grid) - len(shape)) + shape
        fits = len(padded) == len(grid) and all(
            n in (1, m) for n, m in zip(padded, grid, strict=True)
        )
        if shape != grid and (name in updated or not fits):
            raise InputError(f"{name} has shape {shape}, but the grid, {leaders[0]}, has {grid}.")
        shapes[name] = in_three_dimensions((*padded[:-1], grid[-1]), 1)
    single = all(arrays[name][1].kind == "f" and arrays[name][1].itemsize <= 4 for name in leaders)
    dtype = np.dtype(np.float32 if single else np.float64)
    boundaries = _boundaries(boundary, len(grid))
    problem = Problem(stages, grid, dtype, shapes, tuple(scalars), boundaries, steps)
    if not isinstance(steps, numbers.Integral) or not 0 <= steps < 2**48:
        raise InputError(f"steps must be a whole number, 0 or more, not {steps!r}.")
    if steps == 0 and problem.reductions:
        raise InputError("A reduction is taken over the last step, so steps must be 1 or more.")
    return problem


def _check_grid(stages: Stages, name: str, grid: Shape) -> None:
    if not 1 <= len(grid) <= MAX_DIMENSIONS or min(grid) < 1:
        raise InputError(
            f"{name} has shape {grid}. A grid has 1 to {MAX_DIMENSIONS} axes, none of them empty."
        )
    for formula, _ in stages:
        if formula.dimensions not in (None, len(grid)):
            raise InputError(
                f"The formula reads in {formula.dimensions} dimensions, "
                f"but {name} has shape {grid}."
            )
        for each in walk(formula.roots):
            if each.op == "index" and each.detail[0] >= len(grid):
                raise InputError(
                    f"The formula uses index({each.detail[0]}), but {name} has shape {grid}."
                )


def _boundaries(boundary: str | Sequence[str], dimensions: int) -> tuple[str, ...]:
    kinds = tuple(boundary) if isinstance(boundary, tuple | list) else (boundary,) * dimensions
    if len(kinds) != dimensions or not all(kind in BOUNDARIES for kind in kinds):
        raise InputError(
            f"boundary={boundary!r} is not understood. "
            f"Give one of {', '.join(map(repr, BOUNDARIES))}, "
            f"or a tuple with one of them for each of the {dimensions} axes."
        )
    return in_three_dimensions(tuple(map(str, kinds)), FIXED)
