"""Changes to a formula that save work and alter its result only by rounding.

What feeds a comparison or a rounding function stays as written, since one bit there can change
the answer by any amount. The compiler is given no further freedom, so the result does not depend
on tiles, threads or vector width.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce

from perwatt.compute.stencil.graph import (
    COMPARISONS,
    Node,
    Offset,
    constant,
    footprints,
    node,
    varying,
    walk,
)
from perwatt.compute.stencil.sliding import kept_values, with_slides

_DISCONTINUOUS = COMPARISONS | {"floor", "ceil", "trunc", "rint", "fmod"}


def optimise(roots: list[Node]) -> list[Node]:
    """Multiply by reciprocals, regroup sums, and fuse products with additions."""
    ways = (_fuse(_regroup(each)) for each in (roots, _distribute(roots)))
    return min(ways, key=_vector_operations)


def _vector_operations(roots: list[Node]) -> int:
    slid = with_slides(roots, lanes=16)
    return sum(bool(each.args) for each in varying(slid)) + len(kept_values(slid, lanes=16))


def _survey(roots: list[Node]) -> tuple[set[Node], set[Node]]:
    """The nodes that may be changed, and those of them that have a single user."""
    order = walk(roots)
    free = varying(roots) - set(walk(each for each in order if each.op in _DISCONTINUOUS))
    uses = Counter([*roots, *(arg for each in order for arg in each.args)])
    return free, {each for each in free if uses[each] == 1}


def _distribute(roots: list[Node]) -> list[Node]:
    """`w * (a + b)` as `w * a + w * b`, within a sum, where a and b differ in their x offset."""
    free, single = _survey(roots)
    moving, footprint = varying(roots), footprints(roots)
    addends = {arg for each in free if each.op == "add" for arg in each.args}
    new: dict[Node, Node] = {}
    for old in walk(roots):
        new[old] = node(old.op, *(new[arg] for arg in old.args), detail=old.detail)
        if old.op != "multiply" or old not in addends or old not in single:
            continue
        weight, total = sorted(old.args, key=moving.__contains__)
        if weight in moving or total.op != "add" or total not in single:
            continue
        groups = defaultdict(list)
        for term in _terms(total, single):
            groups[frozenset(offset[2] for offset in footprint[term])].append(new[term])
        new[old] = _total(node("multiply", weight, _total(group)) for group in groups.values())
    return [new[root] for root in roots]


def _terms(total: Node, single: set[Node]) -> list[Node]:
    """The terms of a sum, and of the sums within it that nothing else uses."""
    terms, stack = [], list(reversed(total.args))
    while stack:
        term = stack.pop()
        if term.op == "add" and term in single:
            stack.extend(reversed(term.args))
        elif term is not constant(0):
            terms.append(term)
    return terms


def _regroup(roots: list[Node]) -> list[Node]:
    free, single = _survey(roots)
    moving, footprint = varying(roots), footprints(roots)
    sums = {each for each in free if each.op == "add"}
    inner = {arg for each in sums for arg in each.args if arg in sums and arg in single}
    new: dict[Node, Node] = {}
    for old in walk(roots):
        if old in inner:
            continue
        if old in sums:
            terms = [(footprint[term], new[term]) for term in _terms(old, single)]
            new[old] = _grouped(terms, axes=(2, 0, 1))
        elif old.op == "divide" and old in free and old.args[1] not in moving:
            reciprocal = node("divide", constant(1), old.args[1])
            new[old] = node("multiply", new[old.args[0]], reciprocal)
        else:
            new[old] = node(old.op, *(new[arg] for arg in old.args), detail=old.detail)
    return [new[root] for root in roots]


def _grouped(terms: list[tuple[frozenset[Offset], Node]], axes: tuple[int, ...]) -> Node:
    """The sum of `terms`, by their offset along each of `axes` in turn.

    Neighbouring points then have partial sums in common, which the kernel computes once.
    """
    if not axes:
        return _total(term for _, term in sorted(terms, key=lambda pair: sorted(pair[0])))
    groups = defaultdict(list)
    rest = []
    for footprint, term in terms:
        if len(along := {offset[axes[0]] for offset in footprint}) == 1:
            groups[along.pop()].append((footprint, term))
        else:
            rest.append(term)
    outside_in = sorted(groups, key=lambda offset: (-abs(offset), offset))
    return _total([*(_grouped(groups[offset], axes[1:]) for offset in outside_in), *rest])


def _total(terms: Iterable[Node]) -> Node:
    # Products go last, where each fuses with its addition.
    ordered = sorted(terms, key=lambda term: term.op == "multiply")
    return reduce(lambda total, term: node("add", total, term), ordered)


def _fuse(roots: list[Node]) -> list[Node]:
    free, single = _survey(roots)
    new: dict[Node, Node] = {}
    for old in walk(roots):
        args = [new[arg] for arg in old.args]
        new[old] = node(old.op, *args, detail=old.detail)
        # A difference of two products stays exactly zero where they are equal.
        products = [at for at, arg in enumerate(old.args) if arg.op == "multiply"]
        if old not in free or old.op not in ("add", "subtract") or not products:
            continue
        at = products[-1]
        if old.args[at] in single and (old.op == "add" or len(products) == 1):
            operands = [*args[at].args, args[1 - at]]
            if old.op == "subtract":
                operands[0 if at else 2] = node("negative", operands[0 if at else 2])
            new[old] = node("multiply_add", *operands)
    return [new[root] for root in roots]
