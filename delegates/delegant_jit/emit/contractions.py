"""The contraction form: convolutions and matrix products, a register tile at a time."""

import math
from collections.abc import Callable

from delegant_jit.emit.elements import Point, arithmetic, cast, finish_row, pointer, position
from delegant_jit.emit.function import Carried, Function, Index, Vector, literal
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import BYTES, View
from delegant_jit.layout.tiles import most_rows, sweep_cycles
from delegant_jit.targets import L2_BYTES, Dot

Rows = list[list[Index]]


def emit_contraction(f: Function, stage: Stage) -> None:
    _Contraction(f, stage).emit()


def multiply_add(f: Function, dot: Dot, total: Vector, left: Vector, right: Vector, ordered: bool) -> Vector:
    if dot.intrinsic and dot.accumulates:
        return f.intrinsic(dot.intrinsic, [total, left, right])
    if dot.intrinsic:
        return arithmetic(f, "+", total, f.intrinsic(dot.intrinsic, [left, right], total.dtype, total.lanes))
    left, right = cast(f, left, dot.total), cast(f, right, dot.total)
    if dot.group == 1 and not ordered:
        return arithmetic(f, "fma", left, right, total)
    products = arithmetic(f, "*", left, right)
    for member in range(dot.group):
        total = arithmetic(f, "+", total, f.shuffle(products, range(member, products.lanes, dot.group)))
    return total


class _Contraction:
    def __init__(self, f: Function, stage: Stage) -> None:
        assert stage.dot
        self.f, self.stage, self.dot, self.lanes = f, stage, stage.dot, f.target.lanes
        self.left: View = stage.operands[0].detail
        self.right: View = stage.operands[1].detail
        # Weights that are packed while the model runs come as one i32 for each group.
        self.grouped = self.right.buffer.dtype == "i32"
        self.vector_step = self.lanes * (1 if self.grouped else self.dot.group)
        # Axes along which the weights change come first, and the rest are the rows of one matrix.
        self.batch_rank = sum(stride != 0 for stride in self.right.strides[: len(stage.shape) - 1])
        self.row_shape = stage.shape[self.batch_rank : -1]

    def emit(self) -> None:
        f, stage = self.f, self.stage
        columns, panel = stage.shape[-1], stage.panel
        panel_bytes = math.prod(stage.extent) * self.dot.group * panel * BYTES[self.right.buffer.dtype]
        # A block of panels stays in cache while every row passes it.
        block = max(1, L2_BYTES // 4 // panel_bytes) * panel
        whole = columns - columns % panel

        def matrix(batch: list[Index]) -> None:
            def sweep(first: Index, count: int, width: int) -> None:
                def panels(rows: Rows) -> None:
                    f.tiles(
                        count,
                        width,
                        lambda column, size: self.tile([[*batch, *r] for r in rows], first + column, size),
                    )

                self.row_tiles(-(-width // self.lanes), panels)

            together = block >= columns and whole and 2 * (columns - whole) >= panel
            f.tiles(
                columns if together else whole,
                columns if together else block,
                lambda first, count: sweep(first, count, panel),
            )
            if whole < columns and not together:
                sweep(Index(whole), columns - whole, columns - whole)

        f.each(stage.shape[: self.batch_rank], matrix)

    def row_tiles(self, vectors: int, body: Callable[[Rows], None]) -> None:
        """Tiles either stay within the innermost axis, or run on from one line of it into the next."""
        f, shape = self.f, self.row_shape or (1,)
        *outer, line = shape
        total, most = math.prod(shape), most_rows(vectors, self.dot, f.target)
        steps = math.prod(self.stage.extent)

        def cycles(choice: tuple[int, bool]) -> float:
            rows, runs_on = choice
            if runs_on:  # Each row then costs a division, and a register for its address.
                return sweep_cycles(total, rows, vectors, self.dot) + total * (2 / steps + (rows > 8))
            return total // line * sweep_cycles(line, rows, vectors, self.dot)

        rows, runs_on = min(
            ((rows, runs_on) for runs_on in (False, True) for rows in range(most, 0, -1)), key=cycles
        )
        if not self.row_shape:
            body([[]])
        elif runs_on:
            f.tiles(total, rows, lambda first, n: body([f.unflatten(first + i, shape) for i in range(n)]))
        else:
            f.each(
                outer,
                lambda at: f.tiles(line, rows, lambda first, n: body([[*at, first + i] for i in range(n)])),
            )

    def tile(self, rows: Rows, column: Index, width: int) -> None:
        f, stage, dot, lanes = self.f, self.stage, self.dot, self.lanes
        vectors, rank = -(-width // lanes), len(stage.shape)
        right = f.address(
            pointer(self.right), position(self.right, [*rows[0], column]), self.right.buffer.dtype
        )
        left_steps, right_steps = (
            view._replace(offset=0, strides=view.strides[rank:]) for view in (self.left, self.right)
        )
        # A small tile keeps several sums apart, so that each need not wait for the last to finish.
        cells = len(rows) * vectors
        *taps, depth = stage.extent
        chains = max(1, min(8 // cells, depth // 4)) if dot.accumulates and stage.combine != "ordered" else 1

        def step(index: list[Index], totals: Carried, chain: int) -> None:
            weights = [
                self.weights(right, position(right_steps, index) + v * self.vector_step)
                for v in range(vectors)
            ]
            for r, row in enumerate(rows):
                at = position(self.left, row)
                left = self.activations(
                    f.address(pointer(self.left), Index(0, at.terms), dot.left),
                    position(left_steps, index) + at.constant,
                )
                for v, weight in enumerate(weights):
                    i = chain * cells + r * vectors + v
                    totals[i] = multiply_add(f, dot, totals[i], left, weight, stage.combine == "ordered")

        unrolled = chains * max(1, (depth if depth * cells <= 64 else 32 // cells) // chains)

        def steps(index: list[Index], first: Index, count: int, totals: Carried) -> Carried:
            totals = list(totals)
            for k in range(count):
                step([*index, first + k], totals, k % chains)
            return totals

        def sweep(index: list[Index], totals: Carried) -> Carried:
            totals = f.loop(
                depth // unrolled, lambda k, carried: steps(index, k * unrolled, unrolled, carried), totals
            )
            return steps(index, Index(depth - depth % unrolled), depth % unrolled, totals)

        zero = literal(0, dot.total, lanes)
        starts = [
            self.start(row, column + v * lanes, min(lanes, width - v * lanes)) or zero
            for row in rows
            for v in range(vectors)
        ]
        totals = f.nest(taps, sweep, starts + [zero] * (cells * (chains - 1)))
        for chain in range(1, chains):
            totals[:cells] = [arithmetic(f, "+", totals[i], totals[chain * cells + i]) for i in range(cells)]
        for r, row in enumerate(rows):
            finish_row(f, stage.stores, [*row, column], totals[r * vectors : (r + 1) * vectors], width)

    def start(self, row: list[Index], column: Index, count: int) -> Vector | None:
        point = Point(self.f, [*row, column], len(row), count)
        point.lanes = self.lanes
        return self.stage.start and point.full(self.stage.start)

    def weights(self, panel: str, at: Index) -> Vector:
        """Weights that are read only once are stored narrow, to save bandwidth, and widened here."""
        f, stored = self.f, self.right.buffer.dtype
        loaded = f.load(f.address(panel, at, stored), stored, self.vector_step)
        if self.grouped:
            return f.convert("bitcast", loaded, self.dot.right, self.lanes * self.dot.group)
        return cast(f, loaded, self.dot.right)

    def activations(self, row: str, at: Index) -> Vector:
        f, dot = self.f, self.dot
        address = f.address(row, at, dot.left)
        if dot.group == 1:
            return f.splat(f.load(address, dot.left, 1), self.lanes)
        return f.convert(
            "bitcast", f.splat(f.load(address, "i32", 1), self.lanes), dot.left, self.lanes * dot.group
        )
