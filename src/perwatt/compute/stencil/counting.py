"""The `Work` of a run, from its formulas as they were written."""

import math

from perwatt.compute.stencil.graph import Node, constant, node, transform, varying
from perwatt.compute.stencil.problem import Problem
from perwatt.runtime.libm import LIBRARY
from perwatt.work import Work

_FLOPS = {"add", "subtract", "multiply", "divide", "sqrt", *LIBRARY}


def work_of(problem: Problem) -> Work:
    """Each arithmetic operation or function is one flop.

    The bytes are those of a sweep that reads and writes each array once. Temporal blocking moves
    fewer between the processor and memory.
    """
    flops = moved = 0
    sweeps = iter(problem.sweeps)
    for formula, red_black in problem.stages:
        for sweep in (next(sweeps) for _ in range(1 + red_black)):
            elements = sum(
                math.prod(problem.arrays[name]) for name in (*sweep.reads, *sweep.writes)
            )
            moved += elements * problem.dtype.itemsize * problem.steps
        points = math.prod(map(len, sweep.interior(problem.shape, problem.boundaries)))
        usual = _count([value for _, value in formula.updates], problem.scalars)
        last = _count(formula.roots, problem.scalars)
        last += sum(each.kind == "sum" for each in formula.reductions)
        flops += points * (usual * problem.steps + last - usual)
    return Work({f"fp{8 * problem.dtype.itemsize}": flops}, moved)


def _count(roots: list[Node], scalars: tuple[str, ...]) -> int:
    def mark(old: Node) -> Node:
        is_scalar = old.op == "read" and old.detail[0] in scalars
        return node("scalar", detail=old.detail[0]) if is_scalar else old

    # Python's `sum` starts from a zero, which nobody counts.
    return sum(
        each.op in _FLOPS and not (each.op == "add" and constant(0) in each.args)
        for each in varying(transform(roots, mark))
    )
