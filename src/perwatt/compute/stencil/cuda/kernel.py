"""The text of the kernel for one pass.

Its arguments are the arrays written, those that give rims, those loaded, an array for each block's
reductions if there are any, then SIZES, and last the uniform values.
"""

import functools
import math
from collections.abc import Iterable

from perwatt.compute.stencil.cuda.passes import Pass, Point, Stage
from perwatt.compute.stencil.cuda.point import inputs, is_uniform, point_function, tuple_of
from perwatt.compute.stencil.cuda.window import Window
from perwatt.compute.stencil.graph import Node
from perwatt.compute.stencil.sweep import IDENTITY
from perwatt.runtime.cuda.source import Source

SIZES = ("nz", "ny", "nx", "planes", "tiles_y", "tiles_x")
_COMBINE = {"sum": "{} + {}", "min": "minimum({}, {})", "max": "maximum({}, {})"}


def uniforms(work: Pass) -> list[Node]:
    given = (each for sweep in work.sweeps for each in inputs(sweep.formula.roots))
    return list(dict.fromkeys(filter(is_uniform, given)))


@functools.lru_cache(maxsize=256)
def kernel_source(work: Pass) -> Source:
    return _Kernel(work).source()


class _Kernel:
    def __init__(self, work: Pass) -> None:
        self.work, self.window = work, Window(work)
        self.before, self.loop = self.window.before, self.window.loop
        self.uniforms = {each: f"u{number}" for number, each in enumerate(uniforms(work))}
        self.formulas = list(dict.fromkeys(stage.sweep.formula for stage in work.stages))
        self.kinds = [each.kind for each in work.sweeps[0].formula.reductions]
        self.made: list[dict[str, dict[Point, str]]] = []

    def source(self) -> Source:
        work = self.work
        counts = {"out": work.writes, "rim": work.own_rims, "in": work.loads}
        parameters = {
            **{f"{role}{n}": f"{work.real}*" for role in counts for n in range(len(counts[role]))},
            **({"totals": "float64*"} if self.kinds else {}),
            **dict.fromkeys(SIZES, "int64"),
            **dict.fromkeys(self.uniforms.values(), work.real),
        }
        lines = []
        for number, formula in enumerate(self.formulas):
            lines += point_function(f"point{number}", formula.roots)
        lines += [f"def kernel({', '.join(parameters)}):", *_indented(self.body()), ""]
        offset = "int64" if work.huge else "int32"
        kinds, threads = tuple(parameters.values()), math.prod(work.threads)
        return Source("\n".join(lines), kinds, work.real, offset, threads, work.shared_bytes)

    def body(self) -> list[str]:
        work, window = self.work, self.window
        feeds = [(n, *item) for n, stage in enumerate(work.stages) for item in stage.feeds.items()]
        for number, name, feed in feeds:
            if feed.maker is None:
                window.load(number, name, feed)
        if work.starved:
            window.prefetch(work.loads[0])
        if work.slots:
            self.before.lines.append("board = shared()")
            for number, name, feed in feeds:
                window.publish(number, name, feed)
            self.loop.lines.append("cuda.syncthreads()")
        for number, stage in enumerate(work.stages):
            self.compute(number, stage)

        # Numba takes long over each variable that is assigned twice, so there is only one.
        first, following = (tuple_of(pair[at] for pair in window.carried.values()) for at in (0, 1))
        unpack = [f"{tuple_of(window.carried)} = carried"] if window.carried else []
        return [
            *self.position(),
            *self.before.lines,
            f"carried = {first}",
            f"for z in range(z_first, z_stop + {work.stages[-1].lag}):",
            *_indented([*unpack, *self.loop.lines, f"carried = {following}"]),
            *([*unpack, *self.reduce_block()] if self.kinds else []),
        ]

    def position(self) -> list[str]:
        work = self.work
        (rows, lanes), width, (tile_y, tile_x) = work.patch, work.threads[1], work.tile
        return [
            "thread, block = cuda.threadIdx.x, cuda.blockIdx.x",
            f"down = quotient(thread, {width})",
            f"in_tile_y = down * {rows} - {work.halo[1][0]}",
            f"in_tile_x = (thread - down * {width}) * {lanes} - {work.halo[2][0]}",
            "strip = quotient(block, tiles_x)",
            "slab = quotient(strip, tiles_y)",
            f"x = (block - strip * tiles_x) * {tile_x} + in_tile_x",
            f"y = (strip - slab * tiles_y) * {tile_y} + in_tile_y",
            "z_start = slab * planes",
            "z_stop = min(z_start + planes, nz)",
            f"z_first = z_start - {work.halo[0][0]}",
        ]

    def compute(self, number: int, stage: Stage) -> None:
        work, formula = self.work, stage.sweep.formula
        for name, feed in stage.feeds.items():
            if feed.maker is not None:
                self.window.receive(number, name, feed, self.made[feed.maker][name])
        given = inputs(formula.roots)
        results = {
            p: [f"r{number}_{p[0]}_{p[1]}_{n}" for n in range(len(formula.roots))]
            for p in work.points
        }
        for point, names in results.items():
            arguments = tuple_of(self.argument(number, each, point) for each in given)
            call = f"point{self.formulas.index(formula)}({arguments})"
            self.loop.lines.append(f"{tuple_of(names)} = {call}")
        self.made.append({})
        for at, name in enumerate(stage.sweep.writes):
            new = {point: names[at] for point, names in results.items()}
            self.made[number][name] = self.with_rim(number, name, new)
        for name in stage.sweep.writes:
            if not any(name in later.sweep.writes for later in work.stages[number + 1 :]):
                self.store(stage, name, self.made[number][name])
        for at, kind in enumerate(self.kinds):
            total, identity = f"total{at}", repr(IDENTITY[kind])
            for point, names in results.items():
                counts = self.loop.name(
                    f"{self.inside(stage, point)} & {self.kept(stage, point[0])}"
                )
                value = f"fp64(where({counts}, {names[at - len(self.kinds)]}, real({identity})))"
                total = self.loop.name(_COMBINE[kind].format(total, value))
            self.window.carried[f"total{at}"] = identity, total

    def argument(self, number: int, given: Node, point: Point) -> str:
        window, (y, x) = self.window, point
        if is_uniform(given):
            return self.uniforms[given]
        if given.op == "read":
            dz, dy, dx = given.detail[1] or (0, 0, 0)
            return window.value(number, given.detail[0], (y + dy, x + dx), dz)
        shifts = (-self.work.stages[number].lag, y, x)
        if given.op == "index":
            axis, shift = given.detail
            return f"real({window.coordinate(axis, shifts[axis])} + {shift})"
        indices = " + ".join(window.coordinate(*pair) for pair in enumerate(shifts))
        return f"(({indices} + {given.detail}) & 1) == 0"

    def inside(self, stage: Stage, point: Point) -> str:
        """Whether the point is updated, as opposed to lying in the rim."""
        axes = zip("zyx", (-stage.lag, *point), self.work.rim(stage.sweep), strict=True)
        tests = [
            self.window.within(f"{axis} + {shift - below}", f"n{axis} - {below + above}")
            for axis, shift, (below, above) in axes
            if below or above
        ]
        return self.loop.name(" & ".join(tests) or "True")

    def kept(self, stage: Stage, row: int) -> str:
        """Whether this row of the patch is in the grid, and this block's to store."""
        within, (tile_y, tile_x) = self.window.within, self.work.tile
        tests = [within(f"y + {row}", "ny"), within("x", "nx")]
        if self.work.fused:
            tests += [within(f"in_tile_y + {row}", str(tile_y)), within("in_tile_x", str(tile_x))]
        kept = [self.before.name(" & ".join(tests))]
        if self.work.fused:
            kept.append(within(f"z - z_start - {stage.lag}", "z_stop - z_start"))
        return self.loop.name(" & ".join(kept))

    def with_rim(self, number: int, name: str, new: dict[Point, str]) -> dict[Point, str]:
        work, stage = self.work, self.work.stages[number]
        if not any(map(any, work.rim(stage.sweep))):
            return new
        old = {point: self.window.value(number, name, point, 0) for point in new}
        if name in work.own_rims:
            old = {point: f"{value}_old" for point, value in new.items()}
            for row, points in self.rows():
                ends = " & ".join(self.inside(stage, points[at]) for at in (0, -1))
                address = self.window.address(name, 0, (row, 0), len(points))
                rim = f"load{len(points)}(rim{work.own_rims.index(name)}, {address})"
                olds, news = (tuple_of(each[point] for point in points) for each in (old, new))
                self.loop.lines.append(f"{olds} = {news} if {ends} else {rim}")
        return {
            p: self.loop.name(f"where({self.inside(stage, p)}, {new[p]}, {old[p]})") for p in new
        }

    def store(self, stage: Stage, name: str, values: dict[Point, str]) -> None:
        for row, points in self.rows():
            address = self.window.address(name, -stage.lag, (row, 0), len(points))
            array, vector = (
                f"out{self.work.writes.index(name)}",
                tuple_of(values[p] for p in points),
            )
            kept = self.kept(stage, row)
            self.loop.lines.append(f"if {kept}: store{len(points)}({array}, {address}, {vector})")

    def rows(self) -> list[tuple[int, list[Point]]]:
        rows, lanes = self.work.patch
        return [(row, [(row, lane) for lane in range(lanes)]) for row in range(rows)]

    def reduce_block(self) -> list[str]:
        """A tree in shared memory, whose order is the same in every run."""
        threads, lines = math.prod(self.work.threads), ["tree = shared_fp64()"]
        for at, kind in enumerate(self.kinds):
            combined = _COMBINE[kind].format("tree[thread]", f"tree[thread + half{at}]")
            lines += [
                f"tree[thread] = total{at}",
                f"for level{at} in range({(threads - 1).bit_length() - 1}, -1, -1):",
                "    cuda.syncthreads()",
                f"    half{at} = 1 << level{at}",
                f"    if thread < min(half{at}, {threads} - half{at}): tree[thread] = {combined}",
                f"if thread == 0: store1(totals, block * {len(self.kinds)}, {at}, (tree[0],))",
                "cuda.syncthreads()",
            ]
        return lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
