"""Operators that read or write at the positions that a tensor of indices names."""

import math

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions.indexing import gather_axes
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import ANY_VALUE, INDEX, moved, require_in_range, with_size

family = Family()


def gather_shapes(node: Node) -> list[Shape]:
    table, indices = moved(node), node.inputs[1]
    require_type(indices, f"{INDEX} INT16")
    axis, shared = gather_axes(node)
    if indices.data is not None:
        require_in_range(indices.data, table.shape[axis])
    return [with_size(table.shape, axis, *indices.shape[shared:])]


@family.op("GATHER", shapes=gather_shapes, versions=8, inputs=2, types=ANY_VALUE)
def gather(node: Node, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis, shared = gather_axes(node)
    require_in_range(indices, table.shape[axis])
    if not shared:
        return table.take(indices, axis)
    batches = math.prod(table.shape[:shared])
    rows = np.moveaxis(table.reshape(batches, *table.shape[shared:]), axis - shared + 1, 1)
    picked = rows[np.arange(batches)[:, None], indices.reshape(batches, math.prod(indices.shape[shared:]))]
    return np.moveaxis(picked, 1, axis - shared + 1).reshape(node.outputs[0].shape)


def addressed_shape(indices: Tensor, shape: Shape) -> Shape:
    """The shape of all the slices that `indices` names, with one position along its last axis."""
    require(indices.rank and indices.shape[-1] <= len(shape), f"{indices} cannot index shape {list(shape)}")
    if indices.data is not None:
        require_in_range(indices.data, shape[: indices.shape[-1]])
    return indices.shape[:-1] + shape[indices.shape[-1] :]


def addresses(indices: np.ndarray, shape: Shape) -> tuple[np.ndarray, ...]:
    """A NumPy index for those slices in `array[None]`, whose extra axis lets a position be empty."""
    require_in_range(indices, shape[: indices.shape[-1]])
    return np.zeros(indices.shape[:-1], np.intp), *np.moveaxis(indices, -1, 0)


def gather_nd_shapes(node: Node) -> list[Shape]:
    require_type(node.inputs[1], f"{INDEX} INT16")
    return [addressed_shape(node.inputs[1], moved(node).shape)]


@family.op("GATHER_ND", shapes=gather_nd_shapes, versions=6, inputs=2, types=ANY_VALUE)
def gather_nd(node: Node, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return table[None][addresses(indices, table.shape)]
