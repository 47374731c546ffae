"""The formula for one point as a device function, and the values that the host works out for it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from perwatt.compute.stencil.graph import LOGIC, Node, varying, walk
from perwatt.runtime.cuda.source import on_host

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "not {}",
}
_LONGEST_TUPLE = 28  # Python builds a longer one element by element, which Numba is slow to undo


def tuple_of(items: Iterable[str]) -> str:
    """Text that builds a tuple, or unpacks one that was built from as many items."""
    items = list(items)
    if len(items) > _LONGEST_TUPLE:
        starts = range(0, len(items), _LONGEST_TUPLE)
        return tuple_of(tuple_of(items[start : start + _LONGEST_TUPLE]) for start in starts)
    return f"({''.join(f'{item}, ' for item in items)})"


def inputs(roots: Sequence[Node]) -> list[Node]:
    """What the function is given: the leaves that vary, and uniform values but for constants."""
    moving = varying(roots)
    used = {*roots, *(arg for each in moving for arg in each.args)}
    return [
        each
        for each in walk(roots)
        if (not each.args if each in moving else each in used and each.op != "constant")
    ]


def is_uniform(given: Node) -> bool:
    return given.op not in ("read", "index", "parity")


def point_function(name: str, roots: Sequence[Node]) -> list[str]:
    """The lines of a function from a tuple of `inputs` to a tuple of `roots`."""
    given, moving = inputs(roots), varying(roots)
    text = {each: f"t{number}" for number, each in enumerate(walk(roots))}
    body = [f"{tuple_of(map(text.__getitem__, given))} = given"] if given else []
    for each in walk(roots):
        operands = [text[arg] for arg in each.args]
        if each.op == "constant":
            text[each] = f"real({each.detail!r})"
        elif each in moving and operands:
            form = _OPERATORS.get(each.op, f"{each.op}({', '.join(['{}'] * len(operands))})")
            body.append(f"{text[each]} = {form.format(*operands)}")
        elif each.boolean and is_uniform(each):
            text[each] = f"({text[each]} != real(0))"
    body.append(f"return {tuple_of(text[root] for root in roots)}")
    return ["@device", f"def {name}(given):", *(f"    {line}" for line in body), ""]


def evaluate(order: Sequence[Node], scalars: Mapping[str, float]) -> dict[Node, Any]:
    """The values, in fp64, of nodes that are the same at every point and come operands first."""
    values: dict[Node, Any] = {}
    for each in order:
        if each.args:
            name = f"logical_{each.op}" if each.op in LOGIC else each.op
            values[each] = on_host(name, *(values[arg] for arg in each.args))[()]
        else:
            values[each] = np.float64(scalars[each.detail] if each.op == "scalar" else each.detail)
    return values
