"""Operators that make a tensor from sizes and a few values."""

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import checked_axis, require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    FIXED_SIZE,
    INDEX,
    integer,
    moved,
    require_same_quantization,
    require_single,
    sizes,
)

family = Family()


def shape_shapes(node: Node) -> list[Shape]:
    require_type(node.outputs[0], INDEX)
    return [(node.inputs[0].rank,)]


@family.op("SHAPE", shapes=shape_shapes, types=ANY_VALUE, reads_data=False)
def shape(node: Node, x: np.ndarray) -> np.ndarray:
    return np.array(x.shape, node.outputs[0].dtype)


def rank_shapes(node: Node) -> list[Shape]:
    require_type(node.outputs[0], "INT32")
    return [()]


@family.op("RANK", shapes=rank_shapes, types=ANY_VALUE, reads_data=False)
def rank(node: Node, x: np.ndarray) -> np.ndarray:
    return np.array(x.ndim, np.int32)


@family.op("ZEROS_LIKE", shapes=lambda node: [moved(node).shape], types=FIXED_SIZE, reads_data=False)
def zeros_like(node: Node, x: np.ndarray) -> np.ndarray:
    return np.zeros(x.shape, x.dtype)


def fill_shapes(node: Node) -> list[Shape]:
    value = moved(node, 1)
    require_rank(value, 0)
    require_same_quantization(value, *node.outputs)
    return [sizes(node.inputs[0])]


@family.op("FILL", shapes=fill_shapes, versions=5, inputs=2, types=ANY_VALUE, typed_input=1)
def fill(node: Node, _: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.broadcast_to(value, node.outputs[0].shape)


def one_hot_shapes(node: Node) -> list[Shape]:
    indices, depth, on, off = node.inputs
    require_type(indices, INDEX)
    require_single(moved(node, 2))
    require_single(off, on.type)
    require(node.options["axis"] >= -1, f"axis {node.options['axis']} is out of range")
    axis = checked_axis(node.options["axis"], indices.rank + 1)
    return [(*indices.shape[:axis], integer(depth), *indices.shape[axis:])]


@family.op("ONE_HOT", shapes=one_hot_shapes, inputs=4, types=FIXED_SIZE, typed_input=2)
def one_hot(
    node: Node, indices: np.ndarray, depth: np.ndarray, on: np.ndarray, off: np.ndarray
) -> np.ndarray:
    """An index outside the depth is no error: the operator defines it to select nothing."""
    if not indices.size:
        return np.empty(node.outputs[0].shape, on.dtype)
    is_hot = indices[..., None] == np.arange(depth.item())
    return np.where(np.moveaxis(is_hot, -1, node.options["axis"]), on.reshape(()), off.reshape(()))
