"""Operators that make a tensor from sizes and a few values."""

import math

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import checked_axis, require, require_rank, require_same_type, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    FIXED_SIZE,
    INDEX,
    integer,
    moved,
    require_same_quantization,
    require_shape,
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


def range_shapes(node: Node) -> list[Shape]:
    require_same_type(moved(node), *node.inputs)
    for operand in node.inputs:
        require_rank(operand, 0)
    start, limit, delta = (operand.value.item() for operand in node.inputs)
    if not (delta > 0 and start <= limit) and not (delta < 0 and start >= limit):
        raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
    if isinstance(delta, int):
        return [(-((start - limit) // delta),)]
    with np.errstate(all="ignore"):
        steps = (np.float32(limit) - np.float32(start)) / np.float32(delta)
    require(np.isfinite(steps), f"steps of {delta} never lead from {start} to {limit}")
    return [(math.ceil(steps),)]


@family.op("RANGE", shapes=range_shapes, versions=2, inputs=3, types="FLOAT32 INT64 INT32")
def count_up(node: Node, start: np.ndarray, _: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """A running sum, so that floats gather the same rounding errors as in LiteRT."""
    steps = np.full(node.outputs[0].shape, delta)
    steps[:1] = start
    return steps.cumsum(dtype=steps.dtype)


def broadcast_args_shapes(node: Node) -> list[Shape]:
    require_same_type(moved(node), *node.inputs)
    for operand in node.inputs:
        require_rank(operand, 1)
    return [(max(operand.size for operand in node.inputs),)]


@family.op("BROADCAST_ARGS", shapes=broadcast_args_shapes, inputs=2, types=INDEX)
def broadcast_args(node: Node, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = (np.pad(x, (node.outputs[0].size - x.size, 0), constant_values=1) for x in (first, second))
    require(((a == b) | (a == 1) | (b == 1)).all(), f"shapes {first} and {second} do not broadcast")
    return np.where(a == 1, b, a)


def matrix_diag_shapes(node: Node) -> list[Shape]:
    diagonal = moved(node)
    require(diagonal.rank, f"{diagonal} must not be a scalar")
    return [(*diagonal.shape, diagonal.shape[-1])]


@family.op("MATRIX_DIAG", shapes=matrix_diag_shapes, types=FIXED_SIZE)
def matrix_diag(node: Node, diagonal: np.ndarray) -> np.ndarray:
    return matrix_set_diag(node, np.zeros(node.outputs[0].shape, diagonal.dtype), diagonal)


def matrix_set_diag_shapes(node: Node) -> list[Shape]:
    matrices = moved(node)
    require(matrices.rank >= 2, f"{matrices} must have rank 2 or more")
    require_shape(node.inputs[1], (*matrices.shape[:-2], min(matrices.shape[-2:])), matrices.type)
    return [matrices.shape]


@family.op("MATRIX_SET_DIAG", shapes=matrix_set_diag_shapes, inputs=2, types=FIXED_SIZE)
def matrix_set_diag(node: Node, matrices: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    result, along = matrices.copy(), np.arange(diagonal.shape[-1])
    result[..., along, along] = diagonal
    return result
