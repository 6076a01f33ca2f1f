"""Rough cycle counts, for deciding what is worth sharing among threads."""

import math
from collections.abc import Sequence

from delegant_jit.ir.stages import Control, Item, Phase, Stage
from delegant_jit.ir.views import BYTES
from delegant_jit.targets import Target

_CALL = 20
_CURVES = ("exp", "log", "tanh", "logistic", "gelu", "tanh_gelu")


def stage_cycles(stage: Stage, target: Target) -> float:
    def operations(exprs: Sequence[object]) -> float:
        nodes = {node for expr in exprs for node in expr.nodes()}  # type: ignore[attr-defined]
        return (
            sum(
                16 if node.op in _CURVES or (node.op == "load" and node.args) else node.op != "constant"
                for node in nodes
            )
            / 2
        )

    vectors, depth = math.prod(stage.shape) / target.lanes, math.prod(stage.extent)
    epilogue = operations([store.expr for store in stage.stores]) + len(stage.stores)
    if stage.form == "contract":
        weights = stage.operands[1].detail.buffer
        # Weights arrive from the outer caches at about 16 bytes a cycle.
        reading = min(weights.size, stage.shape[-1] * depth * 4) * BYTES[weights.dtype] / 16
        return _CALL + max(vectors * depth / 2, reading) + vectors * epilogue
    return _CALL + vectors * (depth * operations(stage.operands) * 0.7 + epilogue)


def cycles(items: Sequence[Item], target: Target) -> float:
    """For a loop whose length only the input knows, one round."""

    def of(item: Item) -> float:
        if isinstance(item, Control):
            return max(item.count, 1) * sum(cycles(block, target) for block in item.blocks)
        return (
            sum(cycles(task, target) for task in item.tasks)
            if isinstance(item, Phase)
            else stage_cycles(item, target)
        )

    return sum(map(of, items))
