"""Operators that read or write at the positions that a tensor of indices names."""

import math

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions.indexing import gather_axes
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    ARITHMETIC,
    FIXED_SIZE,
    INDEX,
    affine,
    moved,
    require_in_range,
    require_shape,
    require_single,
    sizes,
    with_size,
)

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
    if node.inputs[1].data is None:  # The shape rule has checked constant ones.
        require_in_range(indices, table.shape[axis])
    if not shared:
        return table.take(indices, axis)
    batches = math.prod(table.shape[:shared])
    rows = np.moveaxis(table.reshape(batches, *table.shape[shared:]), axis - shared + 1, 1)
    picked: np.ndarray = rows[
        np.arange(batches)[:, None], indices.reshape(batches, math.prod(indices.shape[shared:]))
    ]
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
    return np.asarray(table[None][addresses(indices, table.shape)], table.dtype)


def combine_rows(combine: np.ufunc, result: np.ndarray, rows: np.ndarray, updates: np.ndarray) -> None:
    """Merges each slice of `updates`, in order, into the slice of `result` that `rows` names."""
    if updates.size:  # NumPy's fast path for this takes only flat arrays.
        width = updates.size // rows.size
        targets = rows.reshape(-1, 1).astype(np.intp) * width + np.arange(width)
        combine.at(result.reshape(-1), targets.ravel(), updates.ravel())


def scatter_nd_shapes(node: Node) -> list[Shape]:
    require_type(node.inputs[0], INDEX)
    updates, shape = moved(node, 1), sizes(node.inputs[2])
    require_shape(updates, addressed_shape(node.inputs[0], shape))
    return [shape]


@family.op("SCATTER_ND", shapes=scatter_nd_shapes, inputs=3, types=ARITHMETIC, typed_input=1)
def scatter_nd(node: Node, indices: np.ndarray, updates: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Updates to one position add up, as steps from the output's zero point."""
    zero = np.array(affine(node.outputs[0])[1]).astype(updates.dtype)
    result, updates = np.full(node.outputs[0].shape, zero), updates - zero if zero else updates
    places = addresses(indices, result.shape)
    if updates.size:
        rows = np.ravel_multi_index(places, (1, *result.shape)[: len(places)])
        combine_rows(np.add, result, np.asarray(rows), updates)
    return result


def sparse_to_dense_shapes(node: Node) -> list[Shape]:
    indices, shape, values, default = node.inputs
    require_type(indices, INDEX)
    require_rank(indices, 0, 1, 2)
    require_single(default, moved(node, 2).type)
    count, rank = indices.shape if indices.rank == 2 else (indices.size, 1)
    require(values.shape in ((), (count,)), f"{values} must be a scalar, or hold one value for each index")
    require_shape(shape, (rank,))
    return [sizes(shape)]


@family.op(
    "SPARSE_TO_DENSE", shapes=sparse_to_dense_shapes, versions=3, inputs=4, types=FIXED_SIZE, typed_input=2
)
def sparse_to_dense(
    node: Node, indices: np.ndarray, _: np.ndarray, values: np.ndarray, default: np.ndarray
) -> np.ndarray:
    result = np.full(node.outputs[0].shape, default.reshape(()))
    result[None][addresses(indices if indices.ndim == 2 else indices.reshape(-1, 1), result.shape)] = values
    return result
