"""Non-maximum suppression: keeps the best boxes, and drops or marks down those that overlap them."""

import heapq

import numpy as np

from delegant import Node, Shape
from delegant.conventions.detection import Ranked, overlaps
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family

family = Family()


def _shapes(node: Node) -> list[Shape]:
    boxes, scores, limit, *settings = node.inputs
    require_type(scores, "FLOAT32")
    require_rank(scores, 1)
    require(boxes.shape == (scores.size, 4), f"{boxes} must have 4 values for each of {scores.size} scores")
    for tensor in (limit, *settings):
        require_type(tensor, "INT32" if tensor is limit else "FLOAT32")
        require_rank(tensor, 0)
    types = ["INT32", "FLOAT32", "INT32"] if len(settings) == 3 else ["INT32", "INT32"]
    require([output.type for output in node.outputs] == types, f"its outputs must be {', '.join(types)}")
    require(limit.value >= 0, f"the most boxes to select, {limit.value}, must not be negative")
    return [(int(limit.value),)] * (len(types) - 1) + [()]


@family.op("NON_MAX_SUPPRESSION_V4", shapes=_shapes, inputs=5, types="FLOAT32")
def hard_suppression(node: Node, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
    return soft_suppression(node, *inputs)[::2]


@family.op("NON_MAX_SUPPRESSION_V5", shapes=_shapes, inputs=6, types="FLOAT32")
def soft_suppression(
    node: Node,
    boxes: np.ndarray,
    scores: np.ndarray,
    limit: np.ndarray,
    too_much_overlap: np.ndarray,
    too_low: np.ndarray,
    sigma: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    softness = 0.0 if sigma is None else float(sigma)
    require(not softness < 0, f"sigma {softness} must not be negative")
    (candidates,) = np.nonzero(scores > too_low)
    first, second = boxes[candidates].T.reshape(2, 2, -1)
    corners = np.concatenate((np.minimum(first, second), np.maximum(first, second)))
    queue: list[Ranked] = []
    for index, score in enumerate(scores[candidates].tolist()):
        heapq.heappush(queue, Ranked(-score, index))

    selected: list[int] = []
    selected_scores = np.zeros(int(limit), np.float32)
    is_dropped, rivals_seen = np.zeros(len(candidates), bool), [0] * len(candidates)
    while queue and len(selected) < min(len(selected_scores), len(candidates)):
        entry = heapq.heappop(queue)
        if is_dropped[index := entry.index]:
            continue
        score = -entry
        if softness > 0 and (rivals := selected[rivals_seen[index] :]):
            shared = overlaps(corners[:, [index]], corners[:, rivals[::-1]])[0]
            factors = np.exp(np.float32(-0.5 / softness) * shared * shared)
            score = float(np.cumprod(np.append(np.float32(score), factors))[-1])
        rivals_seen[index] = len(selected)
        if score == -entry:
            selected_scores[len(selected)] = score
            selected.append(index)
            is_dropped |= overlaps(corners[:, [index]], corners)[0] >= too_much_overlap
        # As in LiteRT, even a selected box queues again, until its overlap with itself drops it.
        if score > too_low:
            heapq.heappush(queue, Ranked(-score, index))

    indices = np.zeros(int(limit), np.int32)
    indices[: len(selected)] = candidates[selected]
    return indices, selected_scores, np.array(len(selected), np.int32)
