"""A stencil evaluated on whole NumPy arrays, one sweep at a time, as the docs define it."""

import inspect

import numpy as np


class Shifted:
    def __init__(self, array, boundaries, offsets):
        self.array, self.boundaries, self.offsets = array, boundaries, offsets

    def __getitem__(self, offset):
        offset = offset if isinstance(offset, tuple) else (offset,)
        self.offsets.append(offset)
        result = self.array
        for axis, (shift, kind) in enumerate(zip(offset, self.boundaries, strict=True)):
            mode = "wrap" if kind == "periodic" else "clip"
            result = result.take(np.arange(result.shape[axis]) + shift, axis, mode=mode)
        return result


def sweep(formula, fields, boundary, updates=None, colour=None):
    """Updates `fields`, and gives the formula's other values at the updated points."""
    names = list(inspect.signature(formula).parameters)
    shape = max((np.shape(value) for value in fields.values()), key=lambda s: (len(s), np.prod(s)))
    boundaries = (boundary,) * len(shape) if isinstance(boundary, str) else boundary
    offsets = [(0,) * len(shape)]
    values = formula(
        *(
            Shifted(np.broadcast_to(fields[name], shape), boundaries, offsets)
            if np.ndim(fields[name])
            else fields[name]
            for name in names
        )
    )
    values = values if isinstance(values, tuple) else (values,)
    index = np.indices(shape)
    active = np.ones(shape, bool) if colour is None else index.sum(0) % 2 == colour
    for axis, along in enumerate(zip(*offsets, strict=True)):
        if boundaries[axis] == "fixed":
            active &= (index[axis] + min(along) >= 0) & (index[axis] + max(along) < shape[axis])
    updates = names[: len(values)] if updates is None else updates
    for name, value in zip(updates, values, strict=False):
        fields[name] = np.where(active, value, fields[name]).astype(fields[name].dtype)
    return [np.broadcast_to(value, shape)[active] for value in values[len(updates) :]]


def evaluate(formula, *, steps=1, boundary="fixed", red_black=False, **fields):
    """The first field after `steps` steps."""
    for _ in range(steps):
        for colour in (0, 1) if red_black else (None,):
            sweep(formula, fields, boundary, colour=colour)
    return next(iter(fields.values()))
