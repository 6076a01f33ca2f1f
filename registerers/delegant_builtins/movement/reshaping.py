"""Operators that give the same values another shape, order or number of copies."""

import math

import numpy as np

from delegant import Node, Shape
from delegant.conventions.indexing import permutation
from delegant_builtins.checks import checked_axis, require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    INDEX,
    WHOLE_BYTES,
    integer,
    moved,
    require_same_quantization,
    require_shape,
    sizes,
)

family = Family()


def reshape_shapes(node: Node) -> list[Shape]:
    source, operand = moved(node), node.optional(1)
    if operand and operand.rank == 1 and operand.type == "INT32":
        wanted = sizes(operand)
    else:
        wanted = tuple(node.options["new_shape"])
        wanted = () if wanted == (0,) else wanted  # How old converters spelled a scalar.
    shape = wanted
    if wanted.count(-1) == 1:
        # Where both shapes have a 0, the other sizes still settle the unknown one.
        held = math.prod(filter(None, source.shape)) if 0 in wanted else source.size
        shape = tuple(held // -math.prod(filter(None, wanted)) if size == -1 else size for size in wanted)
    if min(shape, default=0) < 0 or math.prod(shape) != source.size:
        raise ValueError(f"{source} cannot take the shape {list(wanted)}")
    return [shape]


def squeeze_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    ones = {axis for axis, size in enumerate(source.shape) if size == 1}
    dropped = {checked_axis(axis, source.rank) for axis in node.options["squeeze_dims"]} or ones
    require(dropped <= ones, f"only axes of size 1 can be squeezed out of {source}")
    return [tuple(size for axis, size in enumerate(source.shape) if axis not in dropped)]


def expand_dims_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_same_quantization(source, *node.outputs)
    axis = checked_axis(integer(node.inputs[1]), source.rank + 1)
    return [(*source.shape[:axis], 1, *source.shape[axis:])]


@family.op("RESHAPE", shapes=reshape_shapes, inputs=range(1, 3), types=ANY_VALUE)
@family.op("SQUEEZE", shapes=squeeze_shapes, versions=2, types=ANY_VALUE)
@family.op("EXPAND_DIMS", shapes=expand_dims_shapes, inputs=2, types=ANY_VALUE)
def reshape(node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return x.reshape(node.outputs[0].shape)


def transpose_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_shape(node.inputs[1], (source.rank,), INDEX)
    return [tuple(source.shape[axis] for axis in permutation(node))]


@family.op("TRANSPOSE", shapes=transpose_shapes, versions=9, inputs=2, types=ANY_VALUE)
def transpose(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return x.transpose(permutation(node))


def reversed_axes(axes: np.ndarray, rank: int) -> tuple[int, ...]:
    found = tuple(checked_axis(axis, rank) for axis in axes.tolist())
    require(len(set(found)) == len(found), f"the axes {list(found)} name one axis twice")
    return found


def reverse_shapes(node: Node) -> list[Shape]:
    source, axes = moved(node), node.inputs[1]
    require_rank(axes, 1)
    require_type(axes, "INT32")
    if axes.data is not None:
        reversed_axes(axes.data, source.rank)
    return [source.shape]


@family.op("REVERSE_V2", shapes=reverse_shapes, versions=4, inputs=2, types=ANY_VALUE)
def reverse(node: Node, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.flip(x, reversed_axes(axes, x.ndim))


def tile_shapes(node: Node) -> list[Shape]:
    source, multiples = moved(node), node.inputs[1]
    require_type(multiples, INDEX)
    require(multiples.size == source.rank, f"{multiples} must hold one count for each axis of {source}")
    counts = multiples.value.ravel().tolist() if source.rank else []
    require(min(counts, default=0) >= 0, f"the counts {counts} may not be negative")
    return [tuple(size * count for size, count in zip(source.shape, counts, strict=True))]


@family.op("TILE", shapes=tile_shapes, versions=3, inputs=2, types=ANY_VALUE)
def tile(node: Node, x: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    if not node.outputs[0].size:
        return np.empty(node.outputs[0].shape, x.dtype)
    return np.tile(x, multiples.ravel().tolist())


def broadcast_to_shapes(node: Node) -> list[Shape]:
    source, shape = moved(node), sizes(node.inputs[1])
    fits = all(size in (1, wanted) for size, wanted in zip(source.shape[::-1], shape[::-1], strict=False))
    require(fits and source.rank <= len(shape), f"{source} cannot be broadcast to {list(shape)}")
    return [shape]


@family.op("BROADCAST_TO", shapes=broadcast_to_shapes, versions=range(2, 6), inputs=2, types=ANY_VALUE)
def broadcast_to(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, node.outputs[0].shape)


def bitcast_shapes(node: Node) -> list[Shape]:
    source, output = node.inputs[0], node.outputs[0]
    require_type(output, WHOLE_BYTES)
    before, after = source.dtype.itemsize, output.dtype.itemsize
    if before >= after:
        return [source.shape if before == after else (*source.shape, before // after)]
    require(source.shape[-1:] == (after // before,), f"the last size of {source} must be {after // before}")
    return [source.shape[:-1]]


@family.op("BITCAST", shapes=bitcast_shapes, types=WHOLE_BYTES)
def bitcast(node: Node, x: np.ndarray) -> np.ndarray:
    return x.ravel().view(node.outputs[0].dtype).reshape(node.outputs[0].shape)


def reverse_sequence_shapes(node: Node) -> list[Shape]:
    source, batch, time = moved(node), node.options["batch_dim"], node.options["seq_dim"]
    if batch == time or min(batch, time) < 0 or max(batch, time) >= source.rank:
        raise ValueError(f"{batch} and {time} must be two different axes of {source}")
    require_shape(node.inputs[1], (source.shape[batch],), INDEX)
    return [source.shape]


@family.op("REVERSE_SEQUENCE", shapes=reverse_sequence_shapes, inputs=2, types=ANY_VALUE)
def reverse_sequence(node: Node, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    axes = node.options["batch_dim"], node.options["seq_dim"]
    sequences = np.moveaxis(x, axes, (0, 1))
    steps, ends = np.arange(sequences.shape[1]), lengths[:, None]
    require(((ends >= 0) & (ends <= len(steps))).all(), f"a length is out of range for size {len(steps)}")
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return np.moveaxis(sequences[np.arange(len(ends))[:, None], sources], (0, 1), axes)
