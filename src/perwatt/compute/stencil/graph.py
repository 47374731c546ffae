"""A formula as a graph of operations, in which equal subexpressions are one node."""

import operator
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Offset = tuple[int, ...]

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
LOGIC = frozenset({"and", "or", "xor", "not"})


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on `args`, or a leaf that `detail` describes.

    The leaves are `constant` (a float), `read` (a parameter's name and an offset, which is empty
    for the point itself), `scalar` (a name), `index` (an axis and a shift) and `parity` (true
    where the indices and a shift add up to an even number).
    """

    op: str
    args: tuple["Node", ...]
    detail: Any

    @property
    def boolean(self) -> bool:
        return self.op in COMPARISONS or self.op in LOGIC or self.op == "parity"


_nodes: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def node(op: str, *args: Node, detail: Any = None) -> Node:
    # The repr tells 0.0 from -0.0, and finds a NaN equal to itself.
    return _nodes.setdefault((op, args, repr(detail)), Node(op, args, detail))


def constant(value: float) -> Node:
    return node("constant", detail=float(value))


def read(name: str, offset: Offset = ()) -> Node:
    return node("read", detail=(name, offset if any(offset) else ()))


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots` once, operands first. Long sums need no deep recursion."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, ready = stack.pop()
        if ready:
            order[current] = None
        elif current not in order:
            stack.append((current, True))
            stack.extend((arg, False) for arg in reversed(current.args))
    return list(order)


def transform(roots: Iterable[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """`roots` with `rule` applied to every node, operands first."""
    roots = list(roots)
    new: dict[Node, Node] = {}
    for old in walk(roots):
        new[old] = rule(node(old.op, *(new[arg] for arg in old.args), detail=old.detail))
    return [new[root] for root in roots]


def reads(roots: Iterable[Node]) -> list[tuple[str, Offset]]:
    return [found.detail for found in walk(roots) if found.op == "read"]


def footprints(roots: Iterable[Node]) -> dict[Node, frozenset[Offset]]:
    """The offsets at which each node reads, for a formula in three dimensions."""
    found: dict[Node, frozenset[Offset]] = {}
    for each in walk(roots):
        own = [each.detail[1] or (0, 0, 0)] if each.op == "read" else []
        found[each] = frozenset(own).union(*(found[arg] for arg in each.args))
    return found


def translated(roots: Iterable[Node], shift: Offset) -> list[Node]:
    """The same formula, in three dimensions, for the point `shift` further on."""

    def move(old: Node) -> Node:
        if old.op == "read":
            name, offset = old.detail
            return read(name, tuple(map(operator.add, offset or (0, 0, 0), shift)))
        if old.op == "index":
            axis, moved = old.detail
            return node("index", detail=(axis, moved + shift[axis]))
        if old.op == "parity":
            return node("parity", detail=(old.detail + sum(shift)) % 2)
        return old

    return transform(roots, move)


def varying(roots: Iterable[Node]) -> set[Node]:
    """The nodes whose value differs from point to point."""
    found: set[Node] = set()
    for current in walk(roots):
        if current.op in ("read", "index", "parity") or not found.isdisjoint(current.args):
            found.add(current)
    return found


def listing(roots: Iterable[Node]) -> str:
    """Text that is equal for equal graphs, in any process."""
    roots = list(roots)
    numbers = {current: number for number, current in enumerate(walk(roots))}
    lines = [(each.op, [numbers[arg] for arg in each.args], each.detail) for each in numbers]
    return repr((lines, [numbers[root] for root in roots]))
