"""The contraction form: convolutions and matrix products, a register tile at a time."""

import math
from collections.abc import Callable, Sequence

from delegant_jit.emit.elements import Point, arithmetic, cast, finish_row, folded, pointer, position
from delegant_jit.emit.function import Carried, Function, Index, Vector, literal
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import BYTES, View, dense_strides
from delegant_jit.layout.tiles import most_rows, sweep_cycles
from delegant_jit.targets import L1_BYTES, L2_BYTES, Dot

Rows = list[list[Index]]
_BUSY_CELLS = 8  # Accumulators enough to keep the multipliers busy.


def emit_contraction(f: Function, stage: Stage) -> None:
    _Contraction(f, stage).emit()


def multiply_add(
    f: Function, dot: Dot, totals: Sequence[Vector], left: Vector, rights: Sequence[Vector], ordered: bool
) -> list[Vector]:
    pairs = list(zip(totals, rights, strict=True))
    if dot.intrinsic and dot.accumulates:
        # Only the last operand can be one lane of a register, so activations go there if their type may.
        order = -1 if dot.left == dot.right else 1
        return [f.intrinsic(dot.intrinsic, [total, *[left, right][::order]]) for total, right in pairs]
    if dot.intrinsic:
        products = [f.intrinsic(dot.intrinsic, [left, right], t.dtype, t.lanes) for t, right in pairs]
        return [arithmetic(f, "+", *pair) for pair in zip(totals, products, strict=True)]

    def plain(total: Vector, right: Vector) -> Vector:
        wide = cast(f, left, dot.total), cast(f, right, dot.total)
        if dot.group == 1 and not ordered:
            return arithmetic(f, "fma", *wide, total)
        products = arithmetic(f, "*", *wide)
        for member in range(dot.group):
            total = arithmetic(f, "+", total, f.shuffle(products, range(member, products.lanes, dot.group)))
        return total

    return [plain(*pair) for pair in pairs]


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
        weights = math.prod(stage.extent) * self.dot.group * stage.fold * stage.panel
        self.panel_bytes = weights * BYTES[self.right.buffer.dtype]
        # A block of panels stays in cache while every row passes it.
        room = (
            L1_BYTES
            if math.prod(self.row_shape) * math.prod(stage.extent) * 4 < L2_BYTES // 2
            else L2_BYTES // 4
        )
        self.block = max(1, min(room // self.panel_bytes, -(-stage.shape[-1] // stage.panel)))

    def emit(self) -> None:
        f, stage = self.f, self.stage
        columns, panel = stage.shape[-1], stage.panel
        block, whole = self.block * panel, columns - columns % panel

        def matrix(batch: list[Index]) -> None:
            def sweep(first: Index, count: int, width: int) -> None:
                def panels(rows: Rows) -> None:
                    placed = [[*batch, *row] for row in rows]
                    f.tiles(count, width, lambda column, size: self.tile(placed, first + column, size))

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
        f, stage, lanes = self.f, self.stage, self.lanes
        vectors, zero = -(-width // lanes), literal(0, self.dot.total, lanes)
        starts = [
            self.start(row, column + v * lanes, min(lanes, width - v * lanes)) or zero
            for row in rows
            for v in range(vectors)
        ]
        totals = self.sums(rows, column, starts if stage.fold == 1 else [zero] * len(rows))
        if stage.fold > 1:
            totals += totals[-1:] * (-len(rows) % stage.fold)
            joint = [
                folded(f, "+", totals[r : r + stage.fold], lanes) for r in range(0, len(rows), stage.fold)
            ]
            own = [
                range(r % stage.fold * stage.panel, (r % stage.fold + 1) * stage.panel)
                for r in range(len(rows))
            ]
            totals = [f.shuffle(joint[r // stage.fold], picks) for r, picks in enumerate(own)]
            if stage.start:
                firsts = (f.shuffle(start, range(stage.panel)) for start in starts)
                totals = [arithmetic(f, "+", *pair) for pair in zip(totals, firsts, strict=True)]
        for r, row in enumerate(rows):
            finish_row(f, stage.stores, [*row, column], totals[r * vectors : (r + 1) * vectors], width)

    def sums(self, rows: Rows, column: Index, starts: Carried) -> Carried:
        """Runs along the reduction. Unrolling more would have LLVM reorder the sums, and then spill them."""
        f, stage, dot, rank = self.f, self.stage, self.dot, len(self.stage.shape)
        cells, vectors, (*taps, depth) = len(starts), len(starts) // len(rows), stage.extent
        right = f.address(
            pointer(self.right), position(self.right, [*rows[0], column]), self.right.buffer.dtype
        )
        left_steps, right_steps = (
            view._replace(offset=0, strides=view.strides[rank:]) for view in (self.left, self.right)
        )
        # A small tile keeps several sums apart, so that each need not wait for the last to finish.
        is_ordered, unrolled = stage.combine == "ordered", max(1, min(_BUSY_CELLS // cells, depth))
        chains = unrolled if dot.accumulates and not is_ordered and depth >= 4 * unrolled else 1
        # Only where the activations of neighbouring steps lie side by side, one to a lane.
        together = f.target.steps_per_load if left_steps.strides[-1] == dot.group and stage.fold == 1 else 1
        unrolled = -(-unrolled // together) * together

        def steps(index: list[Index], first: Index, count: int, totals: Carried) -> Carried:
            totals = list(totals)
            self.prefetch(right, rows, [*index, first])
            for k in range(count):
                loaded = together if k < count - count % together else 1
                lane, at = k % loaded, position(right_steps, [*index, first + k])
                weights = [self.weights(right, at + v * self.vector_step) for v in range(vectors)]
                for r, row in enumerate(rows):
                    origin, i = position(self.left, row), k % chains * cells + r * vectors
                    left = self.activations(
                        f.address(pointer(self.left), Index(0, origin.terms), dot.left),
                        position(left_steps, [*index, first + (k - lane)]) + origin.constant,
                        lane,
                        loaded,
                    )
                    totals[i : i + vectors] = multiply_add(
                        f, dot, totals[i : i + vectors], left, weights, is_ordered
                    )
            return totals

        def sweep(index: list[Index], totals: Carried) -> Carried:
            totals = f.loop(
                depth // unrolled, lambda k, carried: steps(index, k * unrolled, unrolled, carried), totals
            )
            return steps(index, Index(depth - depth % unrolled), depth % unrolled, totals)

        totals = f.nest(taps, sweep, starts + [literal(0, dot.total, self.lanes)] * (cells * (chains - 1)))
        for chain in range(1, chains):
            totals[:cells] = [arithmetic(f, "+", totals[i], totals[chain * cells + i]) for i in range(cells)]
        return totals[:cells]

    def prefetch(self, panel: str, rows: Rows, index: list[Index]) -> None:
        """The first tile would wait for all of a block's weights, so every tile fetches its part of the next.

        Constants lie in the order of their use, so after the last block comes the next stage's first.
        """
        count, steps = math.prod(self.row_shape), math.prod(self.stage.extent)
        if not (
            self.stage.streams
            and len(rows) < count
            and (by := -(-self.panel_bytes * len(rows) // count // steps)) > 1
        ):
            return
        ahead = Index(self.block * self.panel_bytes)
        for at, stride in zip(rows[0][self.batch_rank :], dense_strides(self.row_shape), strict=True):
            ahead += at * (stride * self.panel_bytes // count)
        for at, stride in zip(index, dense_strides(self.stage.extent), strict=True):
            ahead += at * (stride * by)
        self.f.prefetch(self.f.address(panel, ahead, "i8"))

    def start(self, row: list[Index], column: Index, count: int) -> Vector | None:
        point = Point(self.f, [*row, column], len(row), count)
        point.lanes = self.lanes
        return point.full(self.stage.start) if self.stage.start else None

    def weights(self, panel: str, at: Index) -> Vector:
        """Weights that are read only once are stored narrow, to save bandwidth, and widened here."""
        f, stored = self.f, self.right.buffer.dtype
        loaded = f.load(f.address(panel, at, stored), stored, self.vector_step)
        if self.grouped:
            return f.convert("bitcast", loaded, self.dot.right, self.lanes * self.dot.group)
        return cast(f, loaded, self.dot.right)

    def activations(self, row: str, at: Index, step: int, steps: int) -> Vector:
        f, dot, fold = self.f, self.dot, self.stage.fold
        words = f.load(f.address(row, at, dot.left), dot.left if dot.group == 1 else "i32", fold * steps)
        spread = f.shuffle(words, [step + lane % fold for lane in range(self.lanes)])
        return spread if dot.group == 1 else f.convert("bitcast", spread, dot.left, self.lanes * dot.group)
