"""Operators that combine the rows that carry the same segment number."""

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.gathering import combine_rows
from delegant_builtins.movement.operands import integer, moved, require_in_range, require_shape

TYPES = "FLOAT32 INT32"

family = Family()


def segment_sum_shapes(node: Node) -> list[Shape]:
    data, ids = moved(node), node.inputs[1]
    require(data.rank, f"{data} must not be a scalar")
    require_shape(ids, data.shape[:1], "INT32")
    steps = np.diff(ids.value, prepend=-1)
    require(steps[:1].all() and np.isin(steps, (0, 1)).all(), "segments must count up from 0 without gaps")
    return [(int(steps.sum()), *data.shape[1:])]


def unsorted_shapes(node: Node) -> list[Shape]:
    data, ids = moved(node), node.inputs[1]
    require_type(ids, "INT32")
    require(ids.shape == data.shape[: ids.rank], f"the shape of {data} must begin with that of {ids}")
    return [(integer(node.inputs[2], "INT32"), *data.shape[ids.rank :])]


@family.op("SEGMENT_SUM", shapes=segment_sum_shapes, inputs=2, types=TYPES)
@family.op("UNSORTED_SEGMENT_SUM", shapes=unsorted_shapes, inputs=3, types=TYPES)
@family.op("UNSORTED_SEGMENT_PROD", shapes=unsorted_shapes, inputs=3, types=TYPES)
@family.op("UNSORTED_SEGMENT_MAX", shapes=unsorted_shapes, inputs=3, types=TYPES)
@family.op("UNSORTED_SEGMENT_MIN", shapes=unsorted_shapes, inputs=3, types=TYPES)
def combine_segments(node: Node, data: np.ndarray, ids: np.ndarray, *_: np.ndarray) -> np.ndarray:
    """A negative number drops its row. As in LiteRT, a maximum or minimum passes over NaN."""
    limits = np.finfo(np.float32) if data.dtype.kind == "f" else np.iinfo(np.int32)
    combiners: dict[str, tuple[np.ufunc, float | np.floating]] = {
        "SUM": (np.add, 0),
        "PROD": (np.multiply, 1),
        "MAX": (np.fmax, limits.min),
        "MIN": (np.fmin, limits.max),
    }
    combine, neutral = combiners[node.op.rpartition("_")[2]]
    result, kept = np.full(node.outputs[0].shape, neutral, data.dtype), ids >= 0
    require_in_range(ids[kept], len(result))
    combine_rows(combine, result, ids[kept], data[kept])
    return result
