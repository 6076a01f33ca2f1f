"""The map form, which also serves every copy and fill."""

from delegant_jit.emit.elements import Point, pieces
from delegant_jit.emit.function import Function, Index
from delegant_jit.emit.functions import EXPANSIONS
from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import BYTES


def emit_map(f: Function, stage: Stage) -> None:
    *outer, length = stage.shape
    nodes = {node for store in stage.stores for node in store.expr.nodes()}
    lanes = f.target.lanes
    if any(view.strides[-1] not in (0, 1) for view in stage.views()) or len(stage.stores) > 1:
        widest = lanes
    else:
        # Several vectors at once hide latency, as long as they fit the registers.
        heavy = len(nodes) > 8 or any(
            node.op in EXPANSIONS or (node.op == "load" and node.args) for node in nodes
        )
        lanes = max(lanes, 4 * lanes // max(BYTES[node.dtype] for node in nodes))
        widest = lanes * (2 if heavy or lanes > f.target.lanes else 4)

    def row(index: list[Index]) -> None:
        def tile(start: Index, count: int) -> None:
            for offset, size in pieces(count, widest, lanes):
                Point(f, [*index, start + offset], len(outer), size).store(stage.stores)

        f.tiles(length, widest, tile)

    f.each(outer, row)
