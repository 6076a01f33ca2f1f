"""The map form, which also serves every copy and fill."""

from delegant_jit.emit.elements import Point, pieces
from delegant_jit.emit.function import Function, Index, Vector
from delegant_jit.ir.expressions import CURVES, Expr
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import BYTES

_MOST_SIDE = 8  # Of a transposed tile.


def emit_map(f: Function, stage: Stage) -> None:
    nodes = stage.nodes()
    loads = [node for node in nodes if node.op == "load" and not node.args]
    strided = [node for node in loads if node.detail.strides[-1] not in (-1, 0, 1)]
    for axis, size in enumerate(stage.shape[:-1]):
        crosswise = [node for node in strided if node.detail.strides[axis] == 1]
        if crosswise and size >= 4 <= stage.shape[-1] and len(stage.stores) == 1:
            _emit_transposing(f, stage, axis, crosswise)
            return
    _emit_rows(f, stage, nodes)


def _emit_rows(f: Function, stage: Stage, nodes: list[Expr]) -> None:
    *outer, length = stage.shape
    lanes = widest = f.target.lanes
    if any(node.op == "load" and node.args and node.args[0].dtype != "i32" for node in nodes):
        lanes = widest = 4 * lanes
    elif len(stage.stores) == 1 and all(view.strides[-1] in (0, 1) for view in stage.views()):
        # Several vectors at once hide latency, as long as they fit the registers.
        is_wide = len(nodes) > 8 or any(node.op == "load" and node.args for node in nodes)
        is_long = any(node.op in CURVES for node in nodes)
        lanes = max(lanes, 4 * lanes // max(BYTES[node.dtype] for node in nodes))
        widest = lanes * (2 if (is_wide and not is_long) or lanes > f.target.lanes else 4)

    def row(index: list[Index]) -> None:
        def tile(start: Index, count: int) -> None:
            for offset, size in pieces(count, widest, lanes):
                Point(f, [*index, start + offset], len(outer), size).store(stage.stores)

        f.tiles(length, widest, tile)

    f.each(outer, row)


def _emit_transposing(f: Function, stage: Stage, axis: int, crosswise: list[Expr]) -> None:
    """In square tiles, so that what lies along `axis` in memory is loaded by the vector too."""
    last = len(stage.shape) - 1
    side = min(f.target.lanes, _MOST_SIDE, 1 << min(stage.shape[axis], stage.shape[last]).bit_length() - 1)

    def tile(others: list[Index], row: Index, rows: int, column: Index, columns: int) -> None:
        def index(down: int, across: int) -> list[Index]:
            return [*others[:axis], row + down, *others[axis:], column + across]

        lines = [Point(f, index(0, min(c, columns - 1)), axis, side) for c in range(side)]
        turned = {node: _transposed(f, [line.evaluate(node) for line in lines]) for node in crosswise}
        for r in range(rows):
            point = Point(f, index(r, 0), last, columns)
            point.lanes, point.done = side, {node: vectors[r] for node, vectors in turned.items()}
            point.store(stage.stores)

    def matrix(others: list[Index]) -> None:
        def strip(row: Index, rows: int) -> None:
            f.tiles(stage.shape[last], side, lambda column, columns: tile(others, row, rows, column, columns))

        f.tiles(stage.shape[axis], side, strip)

    f.each([size for other, size in enumerate(stage.shape[:-1]) if other != axis], matrix)


def _transposed(f: Function, rows: list[Vector]) -> list[Vector]:
    """Each round swaps one bit of a row's number with the same bit of a lane's."""
    side, bit = len(rows), 1
    while bit < side:
        upper = [(lane ^ bit) + side if lane & bit else lane for lane in range(side)]
        lower = [lane + side if lane & bit else lane ^ bit for lane in range(side)]
        rows = [f.shuffle(rows[r & ~bit], lower if r & bit else upper, rows[r | bit]) for r in range(side)]
        bit *= 2
    return rows
