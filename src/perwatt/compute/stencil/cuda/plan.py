"""A run on a card made ready: its kernels, and the order of their launches."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from perwatt.compute.stencil.cuda.blocks import Blocks
from perwatt.compute.stencil.cuda.kernel import kernel_source, uniforms
from perwatt.compute.stencil.cuda.passes import Pass
from perwatt.compute.stencil.cuda.point import evaluate
from perwatt.compute.stencil.graph import Node, walk
from perwatt.compute.stencil.problem import Problem
from perwatt.compute.stencil.schedule import Level, make_schedule
from perwatt.compute.stencil.sweep import COMBINE
from perwatt.compute.stencil.tiling import Tiling
from perwatt.runtime.cuda.card import Card, Launch


class _Call(NamedTuple):
    work: Pass
    launch: Launch
    blocks: int
    sizes: tuple[np.int64, ...]
    uniforms: list[Node]


class CardPlan:
    """Fused passes take as many steps as they can. Single sweeps take the rest, and reduce."""

    def __init__(self, problem: Problem, card: Card, wish: Tiling) -> None:
        self._problem, self._card = problem, card
        self._blocks = Blocks(problem, card, wish)
        self._calls: dict[Pass, _Call] = {}
        steps, sweeps = problem.steps, self._blocks.sweeps
        fusible = steps - bool(problem.reductions)
        self._passes = 0
        if fused := self._blocks.fused(fusible):
            self._fused, depth = self._call(fused), len(fused.sweeps) // len(sweeps)
            self._passes = fusible // depth
            steps -= self._passes * depth
        self._schedule = make_schedule(sweeps, list(problem.arrays), steps, []) if steps else None
        if schedule := self._schedule:
            parts = (schedule.start, schedule.cycle, schedule.last)
            self._levels = [list(map(self._level, part)) for part in parts]
        self._uniforms = walk(each for call in self._calls.values() for each in call.uniforms)

    def run(self, arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        """The new fields, which stay on the card, and then the reductions."""
        problem = self._problem
        exact = evaluate(self._uniforms, dict(zip(problem.scalars, scalars, strict=True)))
        with np.errstate(over="ignore"):
            values = {each: problem.dtype.type(v) for each, v in exact.items()}
        fields = dict(zip(problem.arrays, map(self._take, arrays), strict=True))
        if self._passes:
            fields |= self._run_fused(fields, values)
        if not self._schedule:
            return [fields[name] for name in self._fused.work.writes]
        return self._run_levels(list(fields.values()), values)

    def _take(self, array: Any) -> Any:
        taken, width = self._card.take(array, self._problem.dtype), self._problem.grid[-1]
        return taken if taken.shape[-1] == width else taken.repeat(width, -1)

    def _new_field(self) -> Any:
        return self._card.empty(self._problem.grid, self._problem.dtype)

    def _run_fused(self, given: dict[str, Any], values: dict[Node, Any]) -> dict[str, Any]:
        """Blocks read each other's halos, so two sets of arrays take turns."""
        call, work = self._fused, self._fused.work
        sets = [{n: self._new_field() for n in work.writes} for _ in range(min(self._passes, 2))]
        rest, source = _scalar_arguments(call, values), given
        for target in itertools.islice(itertools.cycle(sets), self._passes):
            call.launch(call.blocks, (*target.values(), *map(source.get, work.loads), *rest))
            source = given | target
        return target

    def _run_levels(self, held: list[Any], values: dict[Node, Any]) -> list[Any]:
        schedule, card = self._schedule, self._card
        assert schedule
        held += [self._new_field() for _ in range(len(held), schedule.buffer_count)]
        reducing: list[tuple[Pass, Any]] = []

        def prepared(call: _Call, buffers: list[int]) -> tuple[_Call, tuple[Any, ...]]:
            arrays = [held[number] for number in buffers]
            if count := len(call.work.sweeps[0].formula.reductions):
                arrays.append(card.empty((call.blocks, count), np.float64))
                reducing.append((call.work, arrays[-1]))
            return call, (*arrays, *_scalar_arguments(call, values))

        start, cycle, last = ([prepared(*level) for level in part] for part in self._levels)
        repeated = itertools.islice(itertools.cycle(cycle), schedule.levels - len(start + last))
        for call, arguments in itertools.chain(start, repeated, last):
            call.launch(call.blocks, arguments)
        return [held[number] for number in schedule.results.values()] + self._reduced(reducing)

    def _reduced(self, reducing: list[tuple[Pass, Any]]) -> list[float]:
        kinds = self._problem.reductions
        by_block: list[list[Any]] = [[] for _ in kinds]
        for work, totals in reducing:
            columns = self._card.to_host(totals).T
            for number, column in enumerate(columns, work.sweeps[0].first_reduction):
                by_block[number].append(column)
        pairs = zip(kinds, by_block, strict=True)
        return [float(getattr(np, COMBINE[k]).reduce(np.concatenate(parts))) for k, parts in pairs]

    def _level(self, level: Level) -> tuple[_Call, list[int]]:
        """The kernel for a level, and the buffers that it takes."""
        sweep = level.sweep
        assert sweep
        count = len(sweep.writes)
        rims = dict(zip(sweep.writes, level.buffers[count:], strict=False))
        reads = dict(zip(sweep.reads, level.buffers[2 * count :], strict=True))
        own = tuple(name for name, buffer in rims.items() if reads.get(name) != buffer)
        work = self._blocks.single(sweep, own)
        buffers = [*level.buffers[:count], *(rims[n] for n in own), *(reads[n] for n in work.loads)]
        return self._call(work), buffers

    def _call(self, work: Pass) -> _Call:
        if work not in self._calls:
            blocks, sizes = self._blocks.sizes(work)
            launch = self._card.kernel(kernel_source(work))
            self._calls[work] = _Call(
                work, launch, blocks, tuple(map(np.int64, sizes)), uniforms(work)
            )
        return self._calls[work]


def _scalar_arguments(call: _Call, values: dict[Node, Any]) -> tuple[Any, ...]:
    return (*call.sizes, *(values[each] for each in call.uniforms))
