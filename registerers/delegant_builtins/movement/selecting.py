"""Operators that choose by value."""

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import require, require_rank, require_same_type, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import ANY_VALUE, INDEX, integer, moved, require_shape

SORTABLE = "FLOAT32 INT64 INT32 INT16 INT8 UINT8"

family = Family()


def select_shapes(node: Node) -> list[Shape]:
    condition, chosen, other = node.inputs
    require_type(condition, "BOOL")
    require_same_type(moved(node, 1), other)
    if all(tensor.size == 1 for tensor in (*node.inputs, *node.outputs)):
        return [node.outputs[0].shape]  # Converters mix scalars with single values, and LiteRT lets them.
    if node.op == "SELECT_V2":
        return [np.broadcast_shapes(condition.shape, chosen.shape, other.shape)]
    require_shape(other, chosen.shape)
    require(condition.shape in (chosen.shape, chosen.shape[:1], ()), f"{condition} does not fit {chosen}")
    return [chosen.shape]


@family.op("SELECT", shapes=select_shapes, versions=4, inputs=3, types=ANY_VALUE, typed_input=1)
@family.op("SELECT_V2", shapes=select_shapes, versions=2, inputs=3, types=ANY_VALUE, typed_input=1)
def select(node: Node, condition: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    if node.op == "SELECT":  # A vector chooses whole rows.
        condition = condition.reshape(condition.shape + (1,) * (chosen.ndim - condition.ndim))
    return np.where(condition, chosen, other).reshape(node.outputs[0].shape)


def where_shapes(node: Node) -> list[Shape | None]:
    require_type(node.outputs[0], "INT64")
    return [None]


@family.op("WHERE", shapes=where_shapes, versions=2, types="BOOL FLOAT32 INT64 INT32 INT8 UINT32 UINT8")
def where(node: Node, condition: np.ndarray) -> np.ndarray:
    return np.argwhere(condition).astype(np.int64)


def top_k_shapes(node: Node) -> list[Shape]:
    source = node.inputs[0]
    require(source.rank, f"{source} must not be a scalar")
    require(len(node.outputs) == 2, "it must have 2 outputs")
    values, indices = node.outputs
    require_same_type(source, values)
    require_type(indices, "INT32 INT16")
    length, k = source.shape[-1], max(integer(node.inputs[1], "INT32 INT16"), 0)
    require(k <= length, f"k is {k}, and a row has only {length} values")
    require(length <= np.iinfo(indices.dtype).max, f"{indices} cannot number {length} values")
    return [(*source.shape[:-1], k)] * 2


@family.op("TOPK_V2", shapes=top_k_shapes, versions=3, inputs=2, types=SORTABLE)
def top_k(node: Node, x: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of equal values the earlier wins, and NaN comes last."""
    shape, length = node.outputs[0].shape, x.shape[-1]
    if 0 in shape:
        return np.empty(shape, x.dtype), np.empty(shape, node.outputs[1].dtype)
    keys = (-x if x.dtype.kind == "f" else ~x).reshape(-1, length)  # Negating an integer can overflow.
    # Sorting whole rows is many times slower than sorting only what is no worse than each row's k-th.
    worst = np.partition(keys, shape[-1] - 1)[:, shape[-1] - 1, None]
    rows, columns = np.divmod(np.flatnonzero(~(keys > worst)), length)
    ranked = columns[np.lexsort((keys[rows, columns], rows))]
    order = ranked[rows.searchsorted(np.arange(len(keys)))[:, None] + np.arange(shape[-1])].reshape(shape)
    return np.take_along_axis(x, order, -1), order.astype(node.outputs[1].dtype)


def unique_shapes(node: Node) -> list[Shape | None]:
    require(len(node.outputs) == 2, "it must have 2 outputs")
    require_rank(node.inputs[0], 1)
    require_same_type(node.inputs[0], node.outputs[0])
    require_type(node.outputs[1], INDEX)
    return [None, node.inputs[0].shape]


@family.op("UNIQUE", shapes=unique_shapes, types=SORTABLE)
def unique(node: Node, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values come in the order of their first appearance. Each NaN is a value of its own."""
    _, firsts, groups = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    return x[np.sort(firsts)], firsts.argsort().argsort()[groups].astype(node.outputs[1].dtype)


def bucketize_shapes(node: Node) -> list[Shape]:
    require_type(node.outputs[0], "INT32")
    boundaries = list(node.options["boundaries"])
    require(boundaries == sorted(boundaries), "its boundaries must be sorted")
    return [node.inputs[0].shape]


@family.op("BUCKETIZE", shapes=bucketize_shapes, types="FLOAT32 FLOAT64 INT64 INT32")
def bucketize(node: Node, x: np.ndarray) -> np.ndarray:
    compared = x if x.dtype.kind == "f" else x.astype(np.float32)  # As C compares an integer with a float.
    return np.array(node.options["boundaries"], np.float32).searchsorted(compared, "right").astype(np.int32)
