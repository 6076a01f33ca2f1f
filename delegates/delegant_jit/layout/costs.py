"""Rough cycle counts, for deciding which stages run together and on how many threads."""

import math
from collections.abc import Sequence

from delegant_jit.ir.expressions import CURVES, Expr, nodes_of
from delegant_jit.ir.stages import Control, Item, Phase, Stage
from delegant_jit.ir.views import BYTES
from delegant_jit.targets import L2_BYTES, Target

CALL = 30
# These two are for cores that share no cache, where guessing low would make threads slower than none.
BARRIER = 2000
CROSSING_PER_BYTE = 0.7  # To read what another core wrote, and for that core to get the memory back.
L2_PER_BYTE, L3_PER_BYTE = 1 / 32, 1 / 14


def _operation_cycles(exprs: Sequence[Expr]) -> float:
    nodes = [node for node in nodes_of(exprs) if node.op != "constant"]
    lookups = [node.args[0].dtype for node in nodes if node.op == "load" and node.args]
    costly = sum(node.op in CURVES for node in nodes) + lookups.count("i32")
    return len(nodes) / 2 + 6 * costly + 2 * len(lookups)


def stage_cycles(stage: Stage, target: Target) -> float:
    """With its activations in cache."""
    vectors, depth = math.prod(stage.shape) / target.lanes, math.prod(stage.extent)
    epilogue = _operation_cycles([store.expr for store in stage.stores]) + len(stage.stores) / 2
    if stage.dot:
        weights = stage.operands[1].detail.buffer
        reading = (
            min(weights.size, stage.shape[-1] * depth * stage.dot.group) * BYTES[weights.dtype] * L3_PER_BYTE
        )
        products = vectors * depth * (0.5 if stage.dot.accumulates else 0.65)
        return CALL + max(products, reading) + vectors * epilogue
    return CALL + vectors * (depth * _operation_cycles(stage.operands) * 0.7 + epilogue)


def missed_share(working_bytes: float) -> float:
    """How much of a working set falls out of the core's own cache before it is used again."""
    return min(max(working_bytes / L2_BYTES - 0.6, 0), 1)


def cycles(items: Sequence[Item], target: Target) -> float:
    """For a loop whose length only the input knows, one round."""

    def of(item: Item) -> float:
        if isinstance(item, Control):
            return max(item.rounds, 1) * sum(cycles(block, target) for block in item.blocks)
        if isinstance(item, Phase):
            return sum(cycles(task, target) for task in item.tasks)
        return stage_cycles(item, target)

    return sum(map(of, items))
