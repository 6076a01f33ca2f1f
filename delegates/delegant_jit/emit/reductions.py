"""The reduce form: depthwise convolutions, pools and reductions."""

import math
from collections.abc import Sequence

import numpy as np

from delegant_jit.emit.elements import Point, arithmetic, finish_row, folded, pieces, vector_lanes
from delegant_jit.emit.function import Carried, Function, Index, Vector, literal
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import DTYPES
from delegant_jit.targets import L1_BYTES, L2_BYTES

_MOST_UNROLLED_TAPS = 9
_LONGEST_RUN = 32  # A long sum of floats is taken as short ones, which are added up at double precision.


def emit_reduce(f: Function, stage: Stage) -> None:
    views = [view for operand in stage.operands for view in operand.views()]
    rank, lanes = len(stage.shape), f.target.lanes

    def cost(axis: int, size: int) -> float:
        """Cycles for each element, with vectors along that axis."""
        strided = sum(view.strides[axis] not in (0, 1) for view in views)
        return math.ceil(size / lanes) / size + strided

    across = cost(rank - 1, stage.shape[-1])
    along = cost(-1, stage.extent[-1]) + 0.5 / math.prod(stage.extent)
    if across <= along or stage.combine == "ordered":
        _Columns(f, stage).emit()
    else:
        _Rows(f, stage).emit()


class _Reduction:
    def __init__(self, f: Function, stage: Stage) -> None:
        self.f, self.stage, self.lanes = f, stage, f.target.lanes
        self.op = "+" if stage.combine == "ordered" else stage.combine
        self.dtype = stage.operands[0].dtype

    def identity(self, lanes: int) -> Vector:
        if self.op in "+*":
            return literal(self.op == "*", self.dtype, lanes)
        limits = None if self.dtype == "f32" else np.iinfo(DTYPES[self.dtype])
        low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        return literal(low if self.op == "max" else high, self.dtype, lanes)

    def combined(self, point: Point, total: Vector) -> Vector:
        values = [point.full(operand) for operand in self.stage.operands]
        return arithmetic(self.f, "fma" if len(values) == 2 else self.op, *values, total)


class _Columns(_Reduction):
    """Each lane has a result of its own. Neighbouring windows share the columns that they overlap in."""

    def emit(self) -> None:
        f, stage = self.f, self.stage
        if len(stage.shape) == 1:
            stage = self.stage = stage.remapped(
                lambda view: view.with_strides((0, *view.strides)), (1, *stage.shape)
            )
        *outer, height, width = stage.shape
        budget = f.target.registers // 2 if len(stage.operands) == 2 else 8
        narrow = stage.stores[0].view.buffer.dtype not in ("f32", "i32")
        vectors = min(-(-width // self.lanes), max(2 if narrow else 1, budget // height))
        vectors -= narrow and vectors > 2 and vectors % 2  # Narrow results are packed in pairs.
        rows = _even_share(height, budget // vectors)

        step = vectors * self.lanes

        def band(first: Index, columns: int, index: list[Index]) -> None:
            def strip(row: Index, count: int) -> None:
                f.tiles(
                    columns, step, lambda column, size: self.tile(index, row, count, first + column, size)
                )

            f.tiles(height, rows, strip)

        f.tiles(
            width,
            self.block(step),
            lambda first, columns: f.each(outer, lambda index: band(first, columns, index)),
        )

    def block(self, step: int) -> int:
        """How many columns to finish at a time, so that a window's lines are still in cache for the next."""
        stage, (*outer, height, width) = self.stage, self.stage.shape
        source = next(iter(stage.operands[0].views()), None)
        if not (source and outer and len(stage.extent) > 1):
            return width
        strides = source.strides[len(outer)], *source.strides[len(stage.shape) :]
        reach = sum((size - 1) * abs(by) for size, by in zip((height, *stage.extent), strides, strict=True))
        column_bytes = 4 * (reach // width + 1)
        room = L1_BYTES * 5 // 8 if 16 * column_bytes < L1_BYTES * 5 // 8 else L2_BYTES // 4
        return min(max(room // column_bytes // step, 1) * step, width)

    def tile(self, outer: list[Index], row: Index, rows: int, column: Index, width: int) -> None:
        f, stage, axis = self.f, self.stage, len(self.stage.shape) - 1
        columns = pieces(width, self.lanes, self.lanes)
        cells = [(r, start, size) for start, size in columns for r in range(rows)]

        def point(cell: tuple[int, int, int], taps: Sequence[Index] = ()) -> Point:
            found = Point(f, [*outer, row + cell[0], column + cell[1], *taps], axis, cell[2])
            found.lanes = vector_lanes(columns[0][1])
            return found

        unrolled = stage.extent[-1] if stage.extent[-1] <= _MOST_UNROLLED_TAPS else 1
        looped = stage.extent if unrolled == 1 else stage.extent[:-1]
        source = next(iter(stage.operands[0].views()), None)
        row_step, tap_step = (abs(source.strides[axis - 1]), abs(source.strides[-1])) if source else (0, 0)
        # In the order of the input, so that each vector is loaded once and then dies.
        work = [(i, tap) for i in range(len(cells)) for tap in range(unrolled)]
        work.sort(key=lambda job: (cells[job[0]][1], cells[job[0]][0] * row_step + job[1] * tap_step))

        def accumulate(taps: list[Index], totals: Carried) -> Carried:
            for i, tap in work:
                totals[i] = self.combined(
                    point(cells[i], taps if unrolled == 1 else [*taps, Index(tap)]), totals[i]
                )
            return totals

        starts = [point(c).full(stage.start) if stage.start else self.identity(point(c).lanes) for c in cells]

        def run(taps: list[Index], first: Index, count: int, totals: Carried) -> Carried:
            zeros = [self.identity(total.lanes) for total in totals]
            partial = f.loop(count, lambda i, carried: accumulate([*taps, first + i], list(carried)), zeros)
            return [
                f.binary("fadd", a, f.convert("fpext", b, "f64"))
                for a, b in zip(totals, partial, strict=True)
            ]

        def runs(taps: list[Index], totals: Carried) -> Carried:
            whole, rest = divmod(looped[-1], _LONGEST_RUN)
            totals = f.loop(
                whole, lambda i, carried: run(taps, i * _LONGEST_RUN, _LONGEST_RUN, carried), totals
            )
            return run(taps, Index(looped[-1] - rest), rest, totals) if rest else totals

        if stage.combine == "+" and self.dtype == "f32" and math.prod(looped) > 2 * _LONGEST_RUN:
            doubles = f.nest(looped[:-1], runs, [f.convert("fpext", start, "f64") for start in starts])
            totals = [f.convert("fptrunc", total, "f32") for total in doubles]
        else:
            totals = f.nest(looped, lambda taps, carried: accumulate(taps, list(carried)), starts)
        for r in range(rows):
            finish_row(f, stage.stores, [*outer, row + r, column], totals[r::rows], width)


class _Rows(_Reduction):
    """Vectors run along the reduction. Several results are then folded together, one to a lane."""

    def emit(self) -> None:
        *outer, count = self.stage.shape
        together = min(self.lanes, 8 if self.stage.extent[-1] <= 16 * self.lanes else 4)
        self.f.each(
            outer, lambda index: self.f.tiles(count, together, lambda start, n: self.tile(index, start, n))
        )

    def tile(self, outer: list[Index], start: Index, count: int) -> None:
        f, stage = self.f, self.stage
        *looped, length = stage.extent
        axis = len(stage.shape) + len(looped)
        # Independent accumulators, so that a long sum does not wait for itself.
        lanes = min(vector_lanes(length), self.lanes)
        chains = max(1, min(4 // count, length // lanes // 2))

        def add(taps: list[Index], at: Index, size: int, totals: Carried) -> Carried:
            totals = list(totals)
            for chain, (offset, valid) in enumerate(pieces(size, lanes, lanes)):
                for row in range(count):
                    point, i = (
                        Point(f, [*outer, start + row, *taps, at + offset], axis, valid),
                        row * chains + chain,
                    )
                    point.lanes = lanes
                    kept = [lane if lane < valid else lanes + lane for lane in range(lanes)]
                    totals[i] = f.shuffle(self.combined(point, totals[i]), kept, totals[i])
            return totals

        def sweep(taps: list[Index], totals: Carried) -> Carried:
            step = chains * lanes
            totals = f.loop(length // step, lambda i, carried: add(taps, i * step, step, carried), totals)
            return add(taps, Index(length - length % step), length % step, totals)

        totals = f.nest(looped, sweep, [self.identity(lanes)] * (count * chains))
        rows = totals[::chains]
        for chain in range(1, chains):
            rows = [arithmetic(f, self.op, a, b) for a, b in zip(rows, totals[chain::chains], strict=True)]
        total = folded(f, self.op, rows + rows[-1:] * (vector_lanes(count) - count), vector_lanes(count))
        if stage.start:
            total = arithmetic(
                f, self.op, total, Point(f, [*outer, start], len(outer), count).full(stage.start)
            )
        finish_row(f, stage.stores, [*outer, start], [total], count)


def _even_share(count: int, most: int) -> int:
    """The tile size, up to `most`, that covers `count` in the fewest and most equal tiles."""
    return math.ceil(count / math.ceil(count / most))
